"""The path from samples to features, shared by training and inference.

It has two stages. `extract_frames` is stateless, so training stores its output on disk. `track_floor` carries the
noise floor from step to step.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.block_statistics import BlockStatistics, BlockStatisticsExtractor
from mdetorch.features.config import ExtractorConfig
from mdetorch.features.envelope import SUBFRAME_COUNT, LogEnvelope
from mdetorch.features.fast_paths import CPU_CACHE_VALUES, is_capturing
from mdetorch.features.filterbank import LogFilterbank, average_channels
from mdetorch.features.frame_ops import upsample_frames
from mdetorch.features.noise_floor import AVERAGED_FRAMES, BlockMinimum, NoiseFloor
from mdetorch.features.silence import DigitalSilenceMask
from mdetorch.features.stream_state import History, StreamState


class LocalFeatures(NamedTuple):
    """Features that depend only on their own samples.

    Attributes:
        frames: [batch, `frame_rows`, frame]: the log bands, then any envelope, with dropouts muted.
        block_table: [batch, `block_rows`, block]. `FeatureExtractor.unpack_blocks` names its rows.
        in_range_mask: [batch, 1, frame], which is 0 past the end of a recording.
    """

    frames: Tensor
    block_table: Tensor
    in_range_mask: Tensor


class BlockFeatures(NamedTuple):
    """The newest blocks' statistics, and the noise floor up to each of them. Every tensor is [batch, rows, block]."""

    statistics: BlockStatistics
    floor_spectrum: Tensor
    floor_flux: Tensor
    floor_support: Tensor  # the number of blocks that the floor is based on
    in_range_mask: Tensor


class Features(NamedTuple):
    """The input of a scorer. All but `blocks` are [batch, rows, frame], and lag the input by `FeatureExtractor.lag`.

    Attributes:
        log_bands: Log band power, with short dropouts imputed.
        floor: The noise floor of each band, or zeros if the extractor tracks none.
        envelope: The log envelope relative to its own floor. It has no rows if the extractor computes none.
        valid_mask: 1 for a frame that is in range and free of dropouts.
        imputed_mask: 1 for a frame that is valid or was imputed.
        blocks: Block-rate features, without lag, if the extractor computes them.
    """

    log_bands: Tensor
    floor: Tensor
    envelope: Tensor
    valid_mask: Tensor
    imputed_mask: Tensor
    blocks: BlockFeatures | None = None


class FeatureExtractor(nn.Module):
    """Filter bank, dropout mask, block statistics and noise floor. It takes multiples of `step_frames` frames.

    `filterbank` lets two extractors share one that was loaded from a model file.
    """

    def __init__(self, config: ExtractorConfig, filterbank: LogFilterbank | None = None) -> None:
        super().__init__()
        bands = config.filterbank
        self.config = config
        self.band_count = bands.count
        self.frame_rows = bands.count + (SUBFRAME_COUNT if config.has_envelope else 0)
        self.filterbank = filterbank or LogFilterbank(bands)
        self.envelope = LogEnvelope(bands) if config.has_envelope else None
        self.silence_mask = DigitalSilenceMask(config)
        self.noise_floor = NoiseFloor(bands, config.floor) if config.floor else None
        self.block_statistics = None
        if self.noise_floor is None:
            self.step_frames = math.ceil(config.step_seconds / bands.hop_seconds)
            self.lag = 0
        else:
            self.step_frames = self.noise_floor.block_frames
            self.lag = self.noise_floor.config.lookahead_blocks * self.step_frames
            if config.texture is not None:
                self.block_statistics = BlockStatisticsExtractor(bands, self.noise_floor, config.texture)
        self.frame_delay = History(self.lag)
        self.mask_delay = History(self.lag)

    @property
    def block_rows(self) -> int:
        """The number of rows of `LocalFeatures.block_table`."""
        if self.block_statistics is not None:
            return sum(self.block_statistics.row_counts.values())
        return 0 if self.noise_floor is None else self.band_count + 1

    def forward(self, samples: Tensor, state: StreamState, padding_frames: int = 0) -> Features:
        """Process whole steps of `samples` [batch, channel, sample], and then `padding_frames` out-of-range frames."""
        frame_count = (samples.shape[2] - self.filterbank.window) // self.filterbank.hop + 1
        frame_indices = state.frame_count[:, None] + torch.arange(frame_count)
        in_range_mask = (frame_indices < self.count_received_frames(state)[:, None])[:, None].to(samples)
        local = self.extract_frames(samples, in_range_mask)
        if padding_frames:
            local = self.pad_frames(local, padding_frames)
        state.frame_count = state.frame_count + local.frames.shape[2]
        return self.track_floor(local, state)

    def count_received_frames(self, state: StreamState) -> Tensor:
        """Return the number of complete frames [batch] in the samples received so far."""
        return (state.sample_count - self.filterbank.window + self.filterbank.hop).clamp_min(0) // self.filterbank.hop

    def extract_frames(self, samples: Tensor, in_range_mask: Tensor) -> LocalFeatures:
        """Run the stateless stage on `samples` [batch, channel, sample], in tiles whose spectra fit the CPU cache."""
        step_values = samples.shape[1] * self.step_frames * self.filterbank.hop
        if is_capturing():
            return self._extract_tile(samples, in_range_mask)
        tile_frames = max(1, CPU_CACHE_VALUES // step_values) * self.step_frames
        if in_range_mask.numel() <= tile_frames:
            return self._extract_tile(samples, in_range_mask)
        tile_streams = max(1, tile_frames // in_range_mask.shape[2])
        groups = []
        for group_samples, mask in zip(samples.split(tile_streams), in_range_mask.split(tile_streams), strict=True):
            tiles = []
            for start in range(0, mask.shape[2], tile_frames):
                stop = start + tile_frames
                tile_samples = group_samples[:, :, start * self.filterbank.hop : self.filterbank.count_samples(stop)]
                tiles.append(self._extract_tile(tile_samples, mask[:, :, start:stop]))
            groups.append(_concatenate(tiles, dim=2))
        return _concatenate(groups, dim=0)

    def compute_frames(self, samples: Tensor) -> Tensor:
        """Return only `LocalFeatures.frames` for `samples` [batch, channel, sample], which need not be whole steps."""
        samples = samples.transpose(0, 1)
        return self._mix_channels(samples, self.filterbank(samples[None]))

    def pad_frames(self, local: LocalFeatures, frame_count: int) -> LocalFeatures:
        """Append `frame_count` out-of-range frames, a multiple of `step_frames`, to `local`."""
        return LocalFeatures(
            nn.functional.pad(local.frames, [0, frame_count]),
            nn.functional.pad(local.block_table, [0, frame_count // self.step_frames]),
            nn.functional.pad(local.in_range_mask, [0, frame_count]),
        )

    def unpack_blocks(self, block_table: Tensor) -> BlockStatistics | BlockMinimum:
        """Name the rows of `LocalFeatures.block_table`."""
        if self.block_statistics is None:
            return BlockMinimum(*block_table.split([self.band_count, 1], 1))
        return BlockStatistics(*block_table.split(list(self.block_statistics.row_counts.values()), 1))

    def track_floor(self, local: LocalFeatures, state: StreamState) -> Features:
        """Run the stateful stage: update the noise floor, impute dropouts, and delay the frames to match the floor."""
        frames, block_table, in_range_mask = local
        if self.noise_floor is None:
            return Features(frames, torch.zeros_like(frames), frames[:, :0], in_range_mask, in_range_mask)

        blocks = self.unpack_blocks(block_table)
        valid_mask = self.silence_mask.compute_valid_mask(frames, in_range_mask)
        levels = {"spectrum": blocks.minimum}
        if isinstance(blocks, BlockStatistics):
            levels["flux"] = blocks.flux
        if self.envelope is not None:
            mean_envelope = frames[:, self.band_count :].mean(1, True)
            levels["envelope"] = self.noise_floor.compute_block_minimum(mean_envelope, valid_mask).minimum
        quantile = self.noise_floor(torch.cat(list(levels.values()), 1), blocks.present_mask, state)
        floors = dict(zip(levels, quantile.values.split([rows.shape[1] for rows in levels.values()], 1), strict=True))

        frames, imputed_mask = self.silence_mask.impute_frames(frames, valid_mask, state)
        frames = self.frame_delay.delay(frames, state)
        valid_mask, imputed_mask = self.mask_delay.delay_all([valid_mask, imputed_mask * in_range_mask], state)
        has_floor = upsample_frames(quantile.support.clamp_max(1.0), self.step_frames)
        envelope = frames[:, self.band_count :]
        if self.envelope is not None:
            envelope = envelope - upsample_frames(floors["envelope"], self.step_frames)

        block_features = None
        if isinstance(blocks, BlockStatistics):
            # A block is in range once it has enough frames for a minimum.
            block_mask = in_range_mask.unflatten(2, [-1, self.step_frames])[..., AVERAGED_FRAMES - 1]
            block_features = BlockFeatures(blocks, floors["spectrum"], floors["flux"], quantile.support, block_mask)
        return Features(
            log_bands=frames[:, : self.band_count],
            floor=upsample_frames(floors["spectrum"], self.step_frames),
            envelope=envelope,
            valid_mask=valid_mask * has_floor,
            imputed_mask=imputed_mask * has_floor,
            blocks=block_features,
        )

    def _extract_tile(self, samples: Tensor, in_range_mask: Tensor) -> LocalFeatures:
        samples = samples.transpose(0, 1)
        channel_bands = self.filterbank(samples[None])
        frames = self._mix_channels(samples, channel_bands)
        if self.noise_floor is None:
            return LocalFeatures(frames, frames[:, :0, :: self.step_frames], in_range_mask)
        valid_mask = self.silence_mask.compute_valid_mask(frames, in_range_mask)
        if self.block_statistics is None:
            blocks: tuple[Tensor, ...] = self.noise_floor.compute_block_minimum(frames, valid_mask)
        else:
            channel_minimum = self.noise_floor.compute_block_minimum(channel_bands, valid_mask)
            blocks = self.block_statistics(samples, channel_bands, channel_minimum, valid_mask)
        return LocalFeatures(frames, torch.cat(list(blocks), 1), in_range_mask)

    def _mix_channels(self, samples: Tensor, channel_bands: Tensor) -> Tensor:
        """Add any envelope to `channel_bands` [channel, batch, band, frame], average the channels and mute dropouts."""
        rows = channel_bands
        if self.envelope is not None:
            rows = torch.cat([rows, self.envelope(samples[None])], 2)
        return self.silence_mask.mute_dropouts(samples, average_channels(rows))


def _concatenate(parts: list[LocalFeatures], dim: int) -> LocalFeatures:
    return LocalFeatures(*(torch.cat(tensors, dim) for tensors in zip(*parts, strict=True)))
