"""Losses and errors of detectors. `margin`, the boolean target `present` and each result are [batch, class, frame]."""

import torch
from torch import Tensor, nn


def mde_loss(margin: Tensor, present: Tensor, miss_slope: float, alarm_slope: float) -> Tensor:
    """Return a smooth count of misses and false alarms (Watanabe et al., eq. 3). Both slopes must be positive."""
    return torch.sigmoid(-margin * torch.where(present, miss_slope, -alarm_slope))


def logistic_loss(margin: Tensor, present: Tensor) -> Tensor:
    """Return the warm-up loss. Unlike `mde_loss`, its gradient does not vanish for a large error."""
    return nn.functional.softplus(torch.where(present, -margin, margin))


def detection_errors(margin: Tensor, present: Tensor) -> Tensor:
    """Return 1 for each miss or false alarm. The mean over frames is the detection error rate (eq. 5)."""
    return ((margin > 0) != present).float()
