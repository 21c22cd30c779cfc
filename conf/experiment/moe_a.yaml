# @package _global_
# Betkowska et al., MoE A: one system for each topology that a class selects from the full grid, and no gate.
defaults:
  - override /task: classify

classifier:
  hmm:
    features: [frames]
    kinds: [A, B, C, D]
    states: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    mixtures: [1, 2, 4, 8, 16, 32, 64]
    most_systems: null
  kernel:
    summaries: []
  mixture:
    direct: false
