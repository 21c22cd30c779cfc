"""Sub-frame refinement of event boundaries, for labels that follow an amplitude threshold."""

import torch
from torch import Tensor, nn

from mdetorch.features.envelope import SUBFRAME_COUNT

BOUNDARY_RADIUS = 3  # the frames on either side that `BoundaryRefiner` reads
DISABLED_LEVEL = 1e3  # a level that no envelope reaches


class BoundaryRefiner(nn.Module):
    """Moves each boundary by up to about a frame, to where the envelope crosses a level above its floor.

    `levels` and `delays` (in frames) have one entry for onsets and one for offsets. Training leaves a level at
    `DISABLED_LEVEL` unless the labels follow such a rule, and the detectors' boundaries are then kept.
    """

    levels: Tensor
    delays: Tensor

    def __init__(self, slope: float) -> None:
        super().__init__()
        self.slope = slope
        self.register_buffer("levels", torch.full((2,), DISABLED_LEVEL))
        self.register_buffer("delays", torch.zeros(2))

    def forward(self, activity_logit: Tensor, envelope: Tensor) -> Tensor:
        """Adjust `activity_logit` [..., frame], given `envelope` [4, ..., frame]. Offsets are onsets in reverse."""
        if not torch.compiler.is_exporting() and bool(self.levels.min() >= DISABLED_LEVEL):
            return activity_logit
        onset_level, offset_level = self.levels.unbind(0)
        onset_delay, offset_delay = self.delays.unbind(0)
        activity_logit = self._move_onsets(activity_logit, find_crossings(envelope, onset_level, onset_delay))
        reversed_crossings = find_crossings(envelope.flip([0, -1]), offset_level, offset_delay)
        return self._move_onsets(activity_logit.flip(-1), reversed_crossings).flip(-1)

    def _move_onsets(self, activity_logit: Tensor, crossings: Tensor) -> Tensor:
        padded = nn.functional.pad(activity_logit, [1, 2])
        is_near_onset = (crossings > 0) & (padded[..., :-3] < 0) & (padded[..., 3:] > 0)
        crossings = torch.where(is_near_onset, crossings, 0.0)
        # Only the first of several nearby crossings counts, so that a dip does not restart the event.
        padded = nn.functional.pad(crossings, [2, 0])
        crossings = torch.where(padded[..., :-2] + padded[..., 1:-1] > 0, 0.0, crossings)
        previous = nn.functional.pad(crossings, [1, 0])[..., :-1]
        activity_logit = torch.where(previous > 0, self.slope * (1 - previous), activity_logit)
        return torch.where(crossings > 0, -self.slope * crossings, activity_logit)


def find_crossings(envelope: Tensor, level: Tensor, delay: Tensor) -> Tensor:
    """Return the fraction of a hop after each frame at which `envelope` first rises through `level`, or else 0."""
    subframes = nn.functional.pad(envelope.movedim(0, -1).flatten(-2), [0, 2 * SUBFRAME_COUNT])
    excess = torch.logaddexp(subframes[..., 1:-3], subframes[..., 2:-2]) - level  # index k: k subframes after frame 0
    left = excess[..., :-4]
    right = excess[..., 1:-3]
    fractions = torch.where((left <= 0) & (right > 0), left / (left - right).clamp_max(-1e-6), float(SUBFRAME_COUNT))
    positions = fractions.unflatten(-1, [-1, SUBFRAME_COUNT]) + torch.arange(SUBFRAME_COUNT, device=envelope.device)
    first = (positions / SUBFRAME_COUNT).amin(-1)
    return torch.where(first < 1, (first + delay).clamp(0.01, 0.99), 0.0)
