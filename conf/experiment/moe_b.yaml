# @package _global_
# Betkowska et al., MoE B: the systems of MoE A, with a gate that selects a group of classes for its experts to classify.
defaults:
  - moe_a

classifier:
  mixture:
    gate: hard
