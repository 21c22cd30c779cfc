"""A disk cache of the training audio's features, so that the features of long audio need not fit in memory."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn

from mdetorch.errors import UserError
from mdetorch.features import FeatureExtractor, LocalFeatures, NoiseFloor, StreamState, subtract_floor
from mdetorch.features.block_statistics import BlockStatistics
from mdetorch.io.corpus import Recording
from mdetorch.messages import create_progress_bar
from mdetorch.training.monitor.data.row_file import RowFile
from mdetorch.training.monitor.data.waveforms import read_resampled_blocks

ROWS_PER_FRAME = 2  # a row at each hop and one at each half hop
READ_BLOCK_SECONDS = 30
SEGMENT_FRAMES = 4096  # the approximate maximum length of a segment, without its context
MAX_FLOOR_VALUES = 100_000  # bands times blocks in one call of the noise floor, which bounds its memory
FOLD_COUNT = 5  # per recording, if there are too few recordings for each to be a fold
MIN_RECORDING_FOLDS = 3


@dataclass(frozen=True, eq=False)
class CachedSegment:
    """Consecutive frames of one recording, with context on both sides.

    Attributes:
        rows: [frame] the cache row of each frame, without the context.
        features: The output of `extractor.extract_frames`, with the context, for a batch of one.
        frame_count: The number of frames in `features` that are in range. The rest pads it to whole blocks.
        start, stop: The range of the frames of `rows` in `features`.
    """

    extractor: FeatureExtractor
    recording_index: int
    rows: Tensor
    features: LocalFeatures
    frame_count: int
    start: int
    stop: int

    @property
    def block_count(self) -> int:
        return self.features.block_table.shape[2]

    def pad_features(self, lag: int) -> LocalFeatures:
        """Return `features` with enough out-of-range blocks appended to flush a stage that lags by `lag` frames."""
        step_frames = self.extractor.step_frames
        return self.extractor.pad_frames(self.features, math.ceil(lag / step_frames) * step_frames)


class _FeatureChunk(NamedTuple):
    """Cache `rows` [row, feature], and the `block_table` [1, statistic, block] of their blocks."""

    rows: Tensor
    block_table: Tensor


class _BlockSummary(NamedTuple):
    """The noise `floor` [band, block], and a mask [block] of the blocks that contain digital silence."""

    floor: Tensor
    silence_mask: Tensor


class FeatureCache:
    """The output of `extractor.extract_frames` for all `recordings`, concatenated, each padded to whole blocks.

    There are two rows per frame, so that a crop can start between frames or run at another speed. `extractor` must
    compute a noise floor and block statistics. The cache is a context manager, which deletes its temporary files in
    `directory` on exit. Each of `groups` is a range of `recordings` that are consecutive pieces of one recording, and
    is divided into folds as that recording would be.

    Attributes:
        recording_rows: The rows of each recording, without its padding.
        row_seconds: The time between two rows.
        first_time: The time of a recording's first row, which is the center of its first window.
        block_floor: [band, block] the noise floor, as log power.
        silent_block_mask: [block] whether a block contains digital silence.
        fold_starts: The first row of each cross-validation fold.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        extractor: FeatureExtractor,
        channel: int | None,
        directory: Path,
        groups: Sequence[range] = (),
    ) -> None:
        if extractor.noise_floor is None or extractor.block_statistics is None:
            raise ValueError("FeatureCache requires an extractor whose config has both `floor` and `texture`.")
        self.extractor = extractor
        self.noise_floor: NoiseFloor = extractor.noise_floor
        self.filterbank = extractor.filterbank
        self.band_count = extractor.band_count
        self.hop_seconds = self.filterbank.hop / self.filterbank.sample_rate
        self.row_seconds = self.hop_seconds / ROWS_PER_FRAME
        self.first_time = self.filterbank.window / 2 / self.filterbank.sample_rate
        self.rows_per_block = ROWS_PER_FRAME * extractor.step_frames
        self.recording_rows: list[range] = []

        with ExitStack() as files:
            self._frame_file = RowFile(files.enter_context(tempfile.TemporaryFile(dir=directory)), extractor.frame_rows)
            self._block_file = RowFile(files.enter_context(tempfile.TemporaryFile(dir=directory)), extractor.block_rows)
            progress_bar = create_progress_bar(recordings, "reading", unit="file")
            summaries = [self._append_recording(recording, channel) for recording in progress_bar]
            if not self.row_count:
                window_ms = 1000 * self.filterbank.window / self.filterbank.sample_rate
                raise UserError(f"Every recording is shorter than one window ({window_ms:.0f} ms).")
            self._files = files.pop_all()
        self.block_floor = torch.cat([summary.floor for summary in summaries], 1)
        self.silent_block_mask = torch.cat([summary.silence_mask for summary in summaries])
        self.fold_starts = self._compute_fold_starts(groups)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._files.close()

    @property
    def row_count(self) -> int:
        return self._frame_file.row_count

    def read_rows(self, start: int, count: int) -> Tensor:
        """Read log band powers [count, band] from row `start`. Row indices wrap around at both ends of the cache."""
        return self._frame_file.read_rows(start, count)[:, : self.band_count]

    def get_floor(self, rows: Tensor) -> Tensor:
        """Return the log noise floor [..., band] at `rows` [...]."""
        return self.block_floor.T[rows % self.row_count // self.rows_per_block]

    def read_features(self, rows: Tensor, relative_to_floor: bool) -> Tensor:
        """Read a network's input [feature, frame] at ascending `rows`: log band powers, or their `subtract_floor`."""
        log_bands = self.read_rows(int(rows[0]), int(rows[-1] - rows[0]) + 1)[rows - rows[0]].T
        return subtract_floor(log_bands, self.get_floor(rows).T) if relative_to_floor else log_bands

    def iterate_segments(
        self, left_context: int = 0, right_context: int = 0, split_rows: Tensor | None = None
    ) -> Iterator[CachedSegment]:
        """Yield all frames in order, with at least `left_context` and `right_context` frames where a recording has any.

        A new segment starts at the block that contains each of `split_rows`.
        """
        block_size = self.rows_per_block
        left_rows = math.ceil(left_context / self.extractor.step_frames) * block_size
        right_rows = math.ceil(right_context / self.extractor.step_frames) * block_size
        segment_rows = (ROWS_PER_FRAME * SEGMENT_FRAMES // block_size + 1) * block_size
        split_starts = torch.zeros(0, dtype=torch.long) if split_rows is None else split_rows // block_size * block_size
        for recording_index, rows in enumerate(self.recording_rows):
            inner_starts = split_starts[(split_starts > rows.start) & (split_starts < rows.stop)].tolist()
            for start, stop in pairwise(sorted({*rows[::segment_rows], *inner_starts, rows.stop})):
                context_rows = range(max(rows.start, start - left_rows), min(rows.stop, stop + right_rows))
                yield CachedSegment(
                    extractor=self.extractor,
                    recording_index=recording_index,
                    rows=torch.arange(start, stop, ROWS_PER_FRAME),
                    features=self._read_local_features(context_rows),
                    frame_count=len(context_rows) // ROWS_PER_FRAME,
                    start=(start - context_rows.start) // ROWS_PER_FRAME,
                    stop=(stop - context_rows.start) // ROWS_PER_FRAME,
                )

    def get_frame_times(self, segment: CachedSegment) -> Tensor:
        """Return the time of each of `segment.rows`, in seconds from the start of its recording."""
        first_row = self.recording_rows[segment.recording_index].start
        return self.first_time + (segment.rows - first_row).double() * self.row_seconds

    def _read_local_features(self, rows: range) -> LocalFeatures:
        """Read the whole-hop frames and the blocks of `rows`, which start at a block boundary."""
        block_count = math.ceil(len(rows) / self.rows_per_block)
        block_table = self._block_file.read_rows(rows.start // self.rows_per_block, block_count).T[None]
        frames = self._frame_file.read_rows(rows.start, len(rows))[::ROWS_PER_FRAME].T[None]
        padding = [0, block_count * self.extractor.step_frames - frames.shape[2]]
        return LocalFeatures(
            frames=nn.functional.pad(frames, padding),
            block_table=block_table,
            in_range_mask=nn.functional.pad(torch.ones(1, 1, frames.shape[2]), padding),
        )

    def _compute_fold_starts(self, groups: Sequence[range]) -> Tensor:
        """Divide the rows into folds, within which rows are too correlated to validate each other."""
        group_rows = [
            range(self.recording_rows[group[0]].start, self.recording_rows[group[-1]].stop) for group in groups
        ]
        recording_rows = [rows for rows in group_rows or self.recording_rows if rows]
        fold_count = 1 if len(recording_rows) >= MIN_RECORDING_FOLDS else FOLD_COUNT
        return torch.tensor(
            [rows.start + len(rows) * index // fold_count for rows in recording_rows for index in range(fold_count)]
        )

    def _append_recording(self, recording: Recording, channel: int | None) -> _BlockSummary:
        first_row = self.row_count
        minima = []
        present_masks = []
        silence_masks = []
        for chunk in self._extract_chunks(recording, channel):
            self._frame_file.append_rows(chunk.rows)
            self._block_file.append_rows(chunk.block_table[0].T)
            statistics = cast(BlockStatistics, self.extractor.unpack_blocks(chunk.block_table))
            # Copies, since a view would keep the whole table in memory.
            minima.append(statistics.minimum.clone())
            present_masks.append(statistics.present_mask.clone())
            silence_masks.append(statistics.valid_mask.flatten() == 0)
        self.recording_rows.append(range(first_row, self.row_count))
        if not minima:
            return _BlockSummary(torch.zeros(self.band_count, 0), torch.zeros(0, dtype=torch.bool))

        silence_mask = torch.cat(silence_masks)
        padding_count = -self.row_count % self.rows_per_block
        if padding_count:
            last_row = self._frame_file.read_rows(self.row_count - 1, 1)
            self._frame_file.append_rows(last_row.expand(padding_count, -1))
            silence_mask[-1] = False  # the last block is invalid because it is incomplete
        return _BlockSummary(self._compute_floor(torch.cat(minima, 2), torch.cat(present_masks, 2)), silence_mask)

    def _compute_floor(self, minimum: Tensor, present_mask: Tensor) -> Tensor:
        """Return the floor [band, block] that inference tracks for one recording's block `minimum` [1, band, block].

        A block without any valid block in its window gets its own minimum.
        """
        lookahead = self.noise_floor.config.lookahead_blocks
        present_mask = nn.functional.pad(present_mask, [0, lookahead])
        floors = []
        for band_minimum in minimum.split(1 + MAX_FLOOR_VALUES // minimum.shape[2], 1):
            floor = self.noise_floor(
                nn.functional.pad(band_minimum, [0, lookahead]), present_mask, StreamState.create()
            )
            floors.append(torch.where(floor.support[..., lookahead:] > 0, floor.values[..., lookahead:], band_minimum))
        return torch.cat(floors, 1)[0]

    def _extract_chunks(self, recording: Recording, channel: int | None) -> Iterator[_FeatureChunk]:
        """Yield the features of `recording` in order. Only the last chunk may end in an incomplete block."""
        filterbank = self.filterbank
        audio_blocks = read_resampled_blocks(recording, filterbank.sample_rate, channel, READ_BLOCK_SECONDS)
        remainder = torch.zeros(1, 0)
        for audio_block, next_block in pairwise(chain(audio_blocks, [None])):
            new_samples = torch.from_numpy(audio_block)
            samples = torch.cat([remainder.expand(len(new_samples), -1), new_samples], 1)
            if next_block is None:
                frame_count = filterbank.count_frames(samples.shape[1])
            else:
                frame_count = filterbank.count_frames(samples.shape[1] - filterbank.hop // 2)
                frame_count -= frame_count % self.extractor.step_frames
            remainder = samples[:, frame_count * filterbank.hop :]
            if frame_count:
                yield self._extract_chunk(samples, frame_count)

    def _extract_chunk(self, samples: Tensor, frame_count: int) -> _FeatureChunk:
        """Extract the first `frame_count` frames of `samples` [channel, sample], interleaved with their half hops."""
        filterbank = self.filterbank
        padded_count = frame_count + -frame_count % self.extractor.step_frames
        padded_samples = nn.functional.pad(samples, [0, filterbank.count_samples(padded_count) - samples.shape[1]])
        in_range_mask = (torch.arange(padded_count) < frame_count).float()
        features = self.extractor.extract_frames(padded_samples[None], in_range_mask[None, None])
        frames = features.frames[0, :, :frame_count]

        # A recording may end before its last half-hop frame does. That row repeats the frame before it.
        half_hop_frames = frames.clone()
        shifted_samples = samples[:, filterbank.hop // 2 :][:, : filterbank.count_samples(frame_count)]
        shifted_count = filterbank.count_frames(shifted_samples.shape[1])
        if shifted_count:
            half_hop_frames[:, :shifted_count] = self.extractor.compute_frames(shifted_samples[None])[0]
        rows = torch.stack([frames.T, half_hop_frames.T], 1).flatten(0, 1)
        return _FeatureChunk(rows, features.block_table)
