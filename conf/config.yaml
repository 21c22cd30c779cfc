# Hydra composes these files, and RunConfig in mdetorch/training/config.py validates the result.
defaults:
  - _self_
  - features: auto
  - task: monitor
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: ???     # set by task/*.yaml
seed: 0
init: null    # the model to fine-tune
freeze: []    # parts of that model whose parameters are not trained
logger: csv   # or tensorboard, which is written in addition to the CSV

data:
  labels: null          # a directory of label files, or one table, if the labels are not beside the audio
  channel: null         # zero-based; null uses all channels
  case_sensitive: null  # null: "Pump" equals "pump", but "A" together with "a" is an error
  label_column: null    # a table's label column, by name or one-based number
  default_label: null   # the class of events that have no label text
  tier: null            # a tier, layer or sheet, by name or one-based number; or all
  time_unit: null       # s, ms, min, samples or played; null takes it from the format or the column name
  encoding: null        # of label files that are not Unicode, such as cp1252
  use_detections: false # accept the unreviewed output of `mdetorch detect` and other detectors as labels

features: {}  # set by features/*.yaml

# Any argument of Lightning's Trainer. These apply to every training stage.
trainer:
  accelerator: cpu
  devices: 1

# The task fills one of these sections.
monitor: null
classifier: null

# mdetorch creates the run directory itself, so that Hydra never writes into a finished run.
hydra:
  output_subdir: null
  run:
    dir: .
