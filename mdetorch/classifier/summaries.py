"""The registry of summaries: modules that map spectrograms [clip, band, frame] to vectors [clip, feature]."""

from collections.abc import Callable

import torch
from torch import nn

from mdetorch.classifier.statistics import Cepstra, Covariance, Onsets, Quantiles
from mdetorch.classifier.textures import Modulation, Patches

# Each factory takes the number of bands.
SUMMARIES: dict[str, Callable[[int], nn.Module]] = {
    "cepstra": Cepstra,
    "quantiles": lambda band_count: Quantiles(),
    "onsets": lambda band_count: Onsets(),
    "covariance": lambda band_count: Covariance(),
    "modulation": Modulation,
    "fine_patches": lambda band_count: Patches(cell_size=(1, 1), stride=2, exponent=0.0, variance_floor=2.0),
    "loud_patches": lambda band_count: Patches(cell_size=(1, 1), stride=2, exponent=0.1, variance_floor=0.2),
    "wide_patches": lambda band_count: Patches(cell_size=(2, 4), stride=1, exponent=0.0, variance_floor=2.0),
}


def count_features(summary: nn.Module, band_count: int) -> int:
    """Return the size of the vectors that `summary` produces."""
    return summary(torch.zeros(1, band_count, 1)).shape[1]
