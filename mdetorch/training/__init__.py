"""Training runs: from a data set and a config to a run directory that holds a model."""
