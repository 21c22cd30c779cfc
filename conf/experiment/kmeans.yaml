# @package _global_
# Watanabe et al., Table 1, first column: segmental k-means and the minimum-error thresholds alone.
defaults:
  - mde_dmd

monitor:
  epochs: 0
