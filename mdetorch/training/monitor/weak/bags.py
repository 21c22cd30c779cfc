"""The data set for multiple-instance learning: contrast and label states of each frame, stored on disk."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import IO, NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.events import BACKGROUND, IGNORE, Event
from mdetorch.features import FilterbankConfig, LogFilterbank
from mdetorch.io.corpus import Recording
from mdetorch.messages import create_progress_bar
from mdetorch.training.monitor.data.row_file import RowFile
from mdetorch.training.monitor.weak.contrast import MAX_EXCERPT_SAMPLES, ContrastReader

# What the labels say of one class in one frame. A mixture of two frames has the maximum of their states.
ABSENT = 0
IGNORED = 1
POSSIBLE = 2  # inside a weak label
PRESENT = 3  # inside a timed event

MAX_CHUNK_FRAMES = 320
ALL_CLASSES = -1  # as a class index


class Chunk(NamedTuple):
    """Frames `start` to `stop` of a recording. No weak label begins or ends inside a chunk."""

    recording_index: int
    start: int
    stop: int


class Bag(NamedTuple):
    """A weak label: at least one of the chunks contains the class."""

    class_index: int
    chunk_indices: range


class ChunkData(NamedTuple):
    """`contrast` [band, frame] and label `states` [class, frame]."""

    contrast: Tensor
    states: Tensor


class BagDataset:
    """Stores the frames of `recordings` in `file`, divided into `chunks`, with one of `bags` for each weak label.

    The noise floor of the contrast is estimated over excerpts of up to `floor_seconds`.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        classes: list[str],
        filterbank_config: FilterbankConfig,
        floor_seconds: float,
        channel: int | None,
        file: IO[bytes],
    ) -> None:
        self.classes = classes
        self.band_count = filterbank_config.count
        self.hop_seconds = filterbank_config.hop / filterbank_config.sample_rate
        self.row_file = RowFile(file, self.band_count + len(classes))
        self.recording_rows: list[range] = []
        self.chunks: list[Chunk] = []
        self.bags: list[Bag] = []

        filterbank = LogFilterbank(filterbank_config)
        max_excerpt_frames = min(math.ceil(floor_seconds / self.hop_seconds), MAX_EXCERPT_SAMPLES // filterbank.hop)
        for recording_index, recording in enumerate(create_progress_bar(recordings, "reading", unit="file")):
            frame_count = math.ceil(recording.duration / self.hop_seconds)
            self.recording_rows.append(range(self.row_file.row_count, self.row_file.row_count + frame_count))
            annotations = self._build_annotations(recording)
            reader = ContrastReader(recording, filterbank.sample_rate, channel)
            for start, stop in _split_evenly(0, frame_count, max_excerpt_frames):
                contrast = reader.read_contrast(filterbank, start * self.hop_seconds, stop - start)
                self.row_file.append_rows(torch.cat([contrast, self._compute_states(annotations, start, stop)], 1))
            self._add_chunks_and_bags(recording_index, recording, frame_count)

    def read_chunk(self, chunk: Chunk, context_frames: int = 0) -> ChunkData:
        """Read a chunk. Only its contrast has `context_frames` more on each side, zero outside the recording."""
        recording_rows = self.recording_rows[chunk.recording_index]
        padded_start = chunk.start - context_frames
        padded_stop = chunk.stop + context_frames
        start = max(0, padded_start)
        stop = min(len(recording_rows), padded_stop)
        values = self.row_file.read_rows(recording_rows.start + start, stop - start).T
        values = nn.functional.pad(values, [start - padded_start, padded_stop - stop])
        contrast, states = values.split([self.band_count, len(self.classes)])
        return ChunkData(contrast, states.narrow(1, context_frames, chunk.stop - chunk.start))

    def _get_frame_bounds(self, event: Event) -> tuple[int, int]:
        """Return the start and stop of the frames that `event` overlaps, which are at least one."""
        start = int(event.onset / self.hop_seconds)
        return start, max(start + 1, math.ceil(event.offset / self.hop_seconds - 1e-6))

    def _build_annotations(self, recording: Recording) -> Tensor:
        """Return rows of start frame, stop frame, class index and state. A later row overrides an earlier one."""
        class_indices = {label: index for index, label in enumerate(self.classes)}
        annotations = []
        for weak_label in recording.weak_labels:
            annotations.append((*self._get_frame_bounds(weak_label), class_indices[weak_label.label], POSSIBLE))
        for label, state in [(BACKGROUND, ABSENT), (IGNORE, IGNORED)]:
            for event in recording.events:
                if event.label == label:
                    annotations.append((*self._get_frame_bounds(event), ALL_CLASSES, state))
        for event in recording.events:
            if event.label in class_indices:
                annotations.append((*self._get_frame_bounds(event), class_indices[event.label], PRESENT))
        return torch.tensor(annotations, dtype=torch.long).view(-1, 4)

    def _compute_states(self, annotations: Tensor, start: int, stop: int) -> Tensor:
        """Return the states [frame, class] of frames `start` to `stop`."""
        states = torch.full([stop - start, len(self.classes)], float(ABSENT))
        onsets, offsets, _, _ = annotations.T
        for onset, offset, class_index, state in annotations[(onsets < stop) & (offsets > start)].tolist():
            columns = slice(None) if class_index == ALL_CLASSES else class_index
            states[max(0, onset - start) : offset - start, columns] = state
        return states

    def _add_chunks_and_bags(self, recording_index: int, recording: Recording, frame_count: int) -> None:
        label_bounds = []
        for weak_label in recording.weak_labels:
            start = min(round(weak_label.onset / self.hop_seconds), frame_count - 1)
            stop = min(round(weak_label.offset / self.hop_seconds), frame_count)
            label_bounds.append((start, max(stop, start + 1)))
        chunk_index_by_frame = {}
        for start, stop in pairwise(sorted({0, frame_count}.union(*label_bounds))):
            chunk_index_by_frame[start] = len(self.chunks)
            self.chunks += [Chunk(recording_index, *bounds) for bounds in _split_evenly(start, stop, MAX_CHUNK_FRAMES)]
        chunk_index_by_frame[frame_count] = len(self.chunks)
        for (start, stop), weak_label in zip(label_bounds, recording.weak_labels, strict=True):
            chunk_indices = range(chunk_index_by_frame[start], chunk_index_by_frame[stop])
            self.bags.append(Bag(self.classes.index(weak_label.label), chunk_indices))


def _split_evenly(start: int, stop: int, max_length: int) -> list[tuple[int, int]]:
    """Return the start and stop of the fewest nearly equal parts of at most `max_length`."""
    part_count = math.ceil((stop - start) / max_length)
    if not part_count:
        return []
    return list(pairwise(start + (stop - start) * index // part_count for index in range(part_count + 1)))
