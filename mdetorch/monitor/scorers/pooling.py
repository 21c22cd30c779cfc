"""Sharing evidence among the frames of an event."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.frame_ops import apply_max_filter, shift_frames
from mdetorch.novelty.config import OpenSetDecisionConfig


class PooledFrames(NamedTuple):
    """Weighted `means` [rows, batch, frame], and the sum of their weights [batch, frame], as a number of frames."""

    means: Tensor
    frame_count: Tensor


def pool_within_events(
    values: Tensor, activity: Tensor, boundary: Tensor, config: OpenSetDecisionConfig
) -> PooledFrames:
    """Average `values` [rows, batch, frame] over the event that each frame belongs to.

    `activity` and `boundary` are probabilities [batch, frame]. A neighbour's weight decays with every pause, and every
    boundary between two adjacent sounds, that lies in between.
    """
    interior = -apply_max_filter(-activity, config.boundary_frames // 2)
    decay = (-boundary * interior - config.pause_weight * (1 - activity).square()).exp()
    weighted = torch.cat([values, torch.ones_like(activity)[None]]) * activity.clamp_min(1e-6)

    # A prefix scan over the past, and over the future with time reversed. Each iteration doubles the span.
    sums = torch.stack([weighted, weighted.flip(2)])
    decay = torch.stack([decay, decay.flip(1)])[:, None]
    shift = 1
    while shift < config.pooling_frames:
        if shift == config.pooling_lookahead:
            past_decay, future_decay = decay.unbind(0)
            decay = torch.stack([past_decay, torch.zeros_like(future_decay)])
        sums = sums + decay * shift_frames(sums, shift)
        decay = (decay * shift_frames(decay, shift)).clamp_min(1e-12)
        shift *= 2
    past_sums, future_sums = sums.unbind(0)
    value_sums, weight_sums = (past_sums + future_sums.flip(2) - weighted).split([values.shape[0], 1])
    return PooledFrames(value_sums / weight_sums, weight_sums[0])


def close_gaps(before: Tensor, after: Tensor, max_frames: int) -> Tensor:
    """Fill each gap of up to `max_frames` with the lower of `before` at its start and `after` at its end.

    Both are [batch, frame]. If they are equal, this is morphological closing.
    """
    frame_count = before.shape[1]
    width = max_frames + 1
    earlier = nn.functional.pad(before, [width, 0], value=-1e3).unfold(1, width, 1).narrow(1, 1, frame_count)
    later = nn.functional.pad(after, [0, width], value=-1e3).unfold(1, width, 1).narrow(1, 0, frame_count)
    steps = torch.arange(width, device=before.device)
    is_short_enough = max_frames - steps[:, None] + steps <= width  # frames to the start plus frames to the end
    ends = torch.minimum(later.movedim(2, 0), torch.where(is_short_enough, torch.inf, -1e3)[:, :, None, None]).amax(1)
    return torch.minimum(earlier.movedim(2, 0), ends).amax(0)


def smooth_frames(values: Tensor, mask: Tensor, radius: int) -> Tensor:
    """Return the mean of the unmasked `values` [batch, frame] within `radius` of each frame."""
    sums, counts = nn.functional.avg_pool1d(torch.stack([values * mask, mask], 1), 2 * radius + 1, 1, radius).unbind(1)
    return sums / counts.clamp_min(1e-6)


def compute_vote_lead(log_votes: Tensor) -> Tensor:
    """Subtract from each row of `log_votes` [class, batch, frame] the best other row. The first row wins a tie."""
    log_votes = log_votes - 1e-4 * torch.arange(log_votes.shape[0], device=log_votes.device)[:, None, None]
    best, second_best = nn.functional.pad(log_votes, [0, 0, 0, 0, 2, 0], value=-14.0).topk(2, 0).values.unbind(0)
    return log_votes - torch.where(log_votes >= best, second_best, best)
