"""Random scalars and curves from torch's global generator, and the decibel unit that augmentation uses."""

import math

import torch
from torch import Tensor, nn

LOG_POWER_PER_DB = math.log(10) / 10  # multiplies decibels to give the natural logarithm of a power ratio


def sample_uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def sample_integer(low: int, high: int) -> int:
    """Sample uniformly from `low` to `high`, both included."""
    return int(torch.randint(low, high + 1, ()))


def sample_power_gain(low_db: float, high_db: float) -> float:
    """Sample a linear power ratio that is uniform in decibels."""
    return math.exp(LOG_POWER_PER_DB * sample_uniform(low_db, high_db))


def sample_curves(count: int, length: int, knot_count: int) -> Tensor:
    """Sample piecewise linear curves [count, 1, length] through evenly spaced standard normal knots."""
    return nn.functional.interpolate(torch.randn(count, 1, knot_count), length, mode="linear", align_corners=True)
