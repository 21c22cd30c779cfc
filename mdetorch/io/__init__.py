"""Reading and writing audio, label files, data sets, model files and job logs."""
