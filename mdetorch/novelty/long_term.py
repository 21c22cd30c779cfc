"""Novelty of windows of several seconds, which reveals machine faults."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import BlockFeatures, StreamState
from mdetorch.features.block_statistics import BlockStatistics
from mdetorch.features.frame_ops import shift_frames, slice_at_lag, sum_windows
from mdetorch.features.stream_state import History
from mdetorch.novelty.config import LongTermConfig, NoveltyConfig
from mdetorch.novelty.descriptors import DescriptorExtractor, Descriptors, compute_level
from mdetorch.novelty.memory_bank import MIN_NOVELTY, BankGroup, MemoryBanks


class WindowDescriptors(NamedTuple):
    """For each block, the descriptors of the window that is centred on it.

    `floor_level` [batch, block, 1] is the level of the noise floor. `in_range_mask` is [batch, block].
    """

    window: Descriptors
    subwindow: Descriptors
    floor: Descriptors
    level: Descriptors
    floor_level: Tensor
    in_range_mask: Tensor


class LongTermNovelty(nn.Module):
    """Scores each block by the window of `radius` blocks on either side. The output lags by `lag` blocks.

    `row_counts` has the size of each block statistic. `min_lag` is the lag of the known-class mask, in blocks.
    """

    def __init__(self, row_counts: Mapping[str, int], config: NoveltyConfig, min_lag: int, has_classes: bool) -> None:
        super().__init__()
        self.config: LongTermConfig = config.long_term
        self.has_classes = has_classes
        radius = self.config.radius
        band_count = row_counts["peaks"]
        self.lag = max(min_lag, radius, config.floor.future_blocks)
        self.descriptors = DescriptorExtractor(band_count, self.config)

        texture_sizes = {name: row_counts[name] for name in ("peaks", "deviation", "crest", "flatness", "modulation")}
        texture_sizes["bursts"] = band_count
        floor_sizes = {"floor_shape": band_count, "floor_contrast": band_count, "floor_flux": row_counts["flux"]}
        self.window_banks = MemoryBanks(texture_sizes)
        self.subwindow_banks = MemoryBanks(texture_sizes)
        self.floor_banks = MemoryBanks(floor_sizes)
        self.level_banks = MemoryBanks({"level": 1})

        self.block_delay = History(self.lag - radius)
        self.floor_delay = History(self.lag - config.floor.future_blocks)
        self.centre_delay = History(radius)
        self.subwindow_history = History(radius + 1, time_dim=1)
        self.texture_history = History(self.config.hold_blocks + 2 * radius)

    def get_bank_groups(self) -> dict[BankGroup, MemoryBanks]:
        return {
            BankGroup.WINDOW: self.window_banks,
            BankGroup.SUBWINDOW: self.subwindow_banks,
            BankGroup.FLOOR: self.floor_banks,
            BankGroup.LEVEL: self.level_banks,
        }

    def describe_windows(self, blocks: BlockFeatures, state: StreamState) -> WindowDescriptors:
        """Return descriptors for as many blocks as `blocks` has, from `lag` blocks earlier."""
        in_range_mask, *rows = self.block_delay.delay_all([blocks.in_range_mask, *blocks.statistics], state)
        statistics = BlockStatistics(*rows)
        window, subwindow = self.descriptors.describe_texture(statistics, state)
        floor_spectrum, floor_flux, floor_support = self.floor_delay.delay_all(
            [blocks.floor_spectrum, blocks.floor_flux, blocks.floor_support], state
        )
        return WindowDescriptors(
            window=window,
            subwindow=subwindow,
            floor=self.descriptors.describe_floor(floor_spectrum, floor_flux, floor_support),
            level=self.descriptors.describe_level(statistics.minimum, in_range_mask, state),
            floor_level=compute_level(floor_spectrum).mT,
            in_range_mask=self.centre_delay.delay(in_range_mask, state)[:, 0],
        )

    def forward(self, blocks: BlockFeatures, known_class_mask: Tensor, state: StreamState) -> Tensor:
        """Return novelty [batch, block]. `known_class_mask` [batch, block] is 1 where a known class is active."""
        radius = self.config.radius
        block_count = known_class_mask.shape[1]
        windows = self.describe_windows(blocks, state)
        texture = self._score_texture(windows, state)

        # A recording may start just after a known sound, so blocks out of range count as known.
        known_class_mask = torch.where(windows.in_range_mask > 0, known_class_mask, float(self.has_classes))
        history = self.texture_history.prepend(torch.stack([texture, known_class_mask], 1), state)
        texture_history, known_history = history.unbind(1)

        # Known sounds mask the texture. Among them an alarm is held, and the noise floor is scored instead.
        is_masked = sum_windows(nn.functional.pad(known_history, [radius, 0]), radius + 1) > 0
        texture = slice_at_lag(self._hold_alarms(texture_history, is_masked), 0, block_count)
        follows_known = slice_at_lag(sum_windows(known_history, self.config.hold_blocks + 1), 0, block_count) > 0
        uses_floor = follows_known | ~self.window_banks.get_bank("peaks").is_fitted
        floor = self.floor_banks(windows.floor.points, windows.floor.support).amax(0)
        floor = torch.where(uses_floor, floor, MIN_NOVELTY)

        # A long known sound raises the median level, so during one the floor's level must be novel too.
        levels = torch.stack([windows.level.points["level"], windows.floor_level])
        level, floor_level = self.level_banks["level"](levels, windows.level.support).unbind(0)
        level = torch.where(known_class_mask > 0, torch.minimum(level, floor_level), level)
        return torch.stack([texture, floor, level]).amax(0)

    def _score_texture(self, windows: WindowDescriptors, state: StreamState) -> Tensor:
        """Cap a window's novelty by its least novel subwindow, so that a short sound does not spread over it."""
        window = self._combine_scores(self.window_banks(windows.window.points, windows.window.support))
        subwindow = self._combine_scores(self.subwindow_banks(windows.subwindow.points, None))
        # After this shift, 0 (an empty subwindow, or the start of a stream) imposes no cap.
        shifted = (subwindow + MIN_NOVELTY) * (windows.subwindow.support > 0)
        history = self.subwindow_history.prepend(shifted, state)
        cap = history.unfold(1, self.config.radius + 2, 1).amin(2) - MIN_NOVELTY
        return torch.minimum(window, cap + self.config.max_excess)

    def _hold_alarms(self, texture: Tensor, is_masked: Tensor) -> Tensor:
        """Apply hysteresis. An alarm continues through masked blocks only if it lasted more than `radius` blocks."""
        radius = self.config.radius
        unmasked = torch.where(is_masked, -1e3, texture)
        sustained = nn.functional.pad(unmasked, [radius, 0], value=-1e3).unfold(1, radius + 1, 1).amin(2)
        release = torch.where(is_masked, 1e3, texture + self.config.hysteresis)
        alarms = apply_hysteresis(torch.stack([unmasked, sustained]), release, self.config.hold_blocks)
        any_alarm, sustained_alarm = alarms.unbind(0)
        return torch.where(is_masked, sustained_alarm, any_alarm)

    def _combine_scores(self, novelty: Tensor) -> Tensor:
        """Take a soft maximum over descriptors, since a fault can be strong in one or weak in all."""
        sharpness = self.config.sharpness
        log_mean = (sharpness * novelty).logsumexp(0) - math.log(len(self.window_banks))
        return self.config.gain / sharpness * log_mean


def apply_hysteresis(trigger: Tensor, release: Tensor, max_blocks: int) -> Tensor:
    """Apply hysteresis along the last axis, for all thresholds at once.

    The result exceeds a threshold if `trigger` did within the last `max_blocks` (a power of two), and `release` has in
    every block since.
    """
    shift = 1
    while shift < max_blocks:  # each iteration doubles the span
        trigger = torch.maximum(trigger, torch.minimum(shift_frames(trigger, shift, -1e3), release))
        release = torch.minimum(release, shift_frames(release, shift, -1e3))
        shift *= 2
    return trigger
