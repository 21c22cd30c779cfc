# @package _global_
# Watanabe et al., Table 1, last column: MDE training of kernels, thresholds and DMD matrices.
defaults:
  - override /task: monitor

monitor:
  rule: paper
  warm_up_steps: 0
  epochs: 200
  mde_share: 1.0
  encoder: null
  detector:
    before: null
    after: null
    gamma: 0.0
  loss:
    miss_slope: 6.0
    alarm_slope: 6.0
  optimiser:
    name: gpd
    rate: 0.3  # must be lower with name=adam, or with one frame per step: see docs/method.md
    scales:
      kernels: 30.0
      metrics: 1.0
      thresholds: 1.0
  batch:
    crops: 8
    frames: 128
