# @package _global_
# Detects labelled target classes in an open soundscape. There is no anomaly detection.
defaults:
  - override /task: monitor

monitor:
  rule: survey
  longest_delay: 4.0
  augment:
    stretch: 0.25
    shift: 0.015  # a non-target call may differ from a target's only in pitch
    unknown: 0.5  # most sounds of an open soundscape are absent from the training data
    on_top: 0.0
    overlap: 0.34
    distance_db: 12.0
    hard: 0.25
