"""The stationary background under the events, tracked as it drifts."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.config import FilterbankConfig, NoiseFloorConfig
from mdetorch.features.fast_paths import select_smallest
from mdetorch.features.stream_state import History, StreamState

AVERAGED_FRAMES = 4  # a block's minimum is taken over means of this many frames


class RunningQuantile(NamedTuple):
    """`values` [batch, rows, block], and `support` [batch, 1, block]: the number of blocks that each is based on."""

    values: Tensor
    support: Tensor


class BlockMinimum(NamedTuple):
    """`minimum` [..., rows, block], and `present_mask` [batch, 1, block]: 1 if the block has enough valid frames."""

    minimum: Tensor
    present_mask: Tensor


class NoiseFloor(nn.Module):
    """A low running quantile of each band's block minima. Unlike a running minimum, it is robust to a single dip."""

    def __init__(self, bands: FilterbankConfig, config: NoiseFloorConfig) -> None:
        super().__init__()
        self.config = config
        groups_per_block = max(1, round(config.block_seconds / bands.hop_seconds / AVERAGED_FRAMES))
        self.block_frames = AVERAGED_FRAMES * groups_per_block
        self.window_blocks = config.past_blocks + config.future_blocks + 1
        self.silent_level = math.log(bands.min_power)
        self.history = History(self.window_blocks - 1)

    def forward(self, minimum: Tensor, present_mask: Tensor, state: StreamState) -> RunningQuantile:
        """Return the floor over the window that ends at each block of `minimum` [batch, rows, block]."""
        minimum, present_mask = self.history.prepend_all([minimum, present_mask], state)
        return compute_running_quantile(minimum, present_mask, self.window_blocks, self.config.quantile)

    def compute_block_minimum(self, frames: Tensor, valid_mask: Tensor) -> BlockMinimum:
        """Return each row's lowest mean over four consecutive valid frames, in each block of `frames`."""
        shape = [-1, self.block_frames // AVERAGED_FRAMES, AVERAGED_FRAMES]
        group_mask = valid_mask.unflatten(2, shape).amin(4)
        weights = frames.new_full([AVERAGED_FRAMES], 1 / AVERAGED_FRAMES)
        means = frames.unflatten(-1, shape) @ weights  # faster than `mean`
        present_mask = group_mask.amax(3)
        minimum = (means + 1e9 * (1 - group_mask)).amin(-1)
        return BlockMinimum(torch.where(present_mask > 0, minimum, self.silent_level), present_mask)


def compute_running_quantile(values: Tensor, present_mask: Tensor, width: int, quantile: float) -> RunningQuantile:
    """Return the `quantile` of the present `values` [batch, rows, block] in each window of `width` blocks.

    The estimate is unbiased for any number of present blocks, and is 0 if there are none.
    """
    windows = torch.where(present_mask > 0, values, 1e9).unfold(2, width, 1)
    support = present_mask.unfold(2, width, 1).sum(3)
    rank_count = min(width, math.ceil(quantile * (width + 1)))
    rank = torch.minimum(((support + 1) * quantile - 1).clamp_min(0.0), support - 1)
    weights = (1 - (torch.arange(rank_count, device=values.device) - rank[..., None]).abs()).clamp_min(0.0)
    return RunningQuantile((select_smallest(windows, rank_count) * weights).sum(3), support)


def subtract_floor(log_bands: Tensor, floor: Tensor) -> Tensor:
    """Return gain-invariant network inputs [..., 2 * bands + 1, frames] from `log_bands` and their `floor`.

    The rows are each band relative to its own floor, each band relative to the floor's mean, and one row of tonality:
    the largest rise of any band over its neighbours, which is independent of pitch.
    """
    log_bands = log_bands.mT  # the encoder is fastest with the bands last in memory
    floor = floor.mT
    above_floor = log_bands - floor
    padded = nn.functional.pad(above_floor.clamp_min(0), [2, 2])
    tonality = (padded[..., 2:-2] - torch.maximum(padded[..., :-4], padded[..., 4:])).amax(-1, keepdim=True)
    return torch.cat([above_floor, log_bands - floor.mean(-1, keepdim=True), 4 * tonality], -1).mT


def estimate_static_floor(frames: Tensor, quantile: float, group_size: int = 1) -> Tensor:
    """Estimate one noise floor [band] for all of `frames` [frame, band], as a low `quantile` of each band.

    With `group_size` above 1, the quantile is over the means of that many consecutive frames. Linear power needs this:
    its single frames vary so much that their low quantile lies far below their mean.
    """
    if group_size > 1:
        frames = torch.stack([group.mean(0) for group in frames.split(group_size)])
    return frames.quantile(quantile, 0)
