# @package _global_
# Watanabe et al., Table 1, middle column: the DMD matrices are fixed at the identity.
defaults:
  - mde_dmd

monitor:
  optimiser:
    scales:
      metrics: 0.0
