"""Running models on audio files and arrays.

- `audio` runs a monitor on one recording, and `triggered` on one that has skipped intervals.
- `batching` processes short files in batches.
- `files` processes consecutive files as one recording, and `boundaries` handles events that span several of them.
- `workers` distributes the work with joblib, and `fingerprints` identifies finished work so that a job can resume.
- `detection` and `formatting` implement `mdetorch.batch.Batch`; `summary` and `summary_job` compute statistics.
- `calibration` sets the anomaly threshold on normal audio.
- `clips` loads audio for a classifier.
"""
