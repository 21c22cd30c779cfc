"""Batched processing of many clips. Only clips of equal length share a batch, so no padding is needed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

FRAMES_PER_BATCH = 2_000  # about as many as fit in the CPU cache
MAX_BUFFERED_FRAMES = 100_000
MAX_BUFFERED_CLIPS = 1_000


def map_batches[T](function: Callable[[list[Tensor]], Iterable[T]], spectrograms: Iterable[Tensor]) -> Iterator[T]:
    """Yield one result per spectrogram [band, frame], in input order and without gradients.

    `function` takes a list of batches [clip, band, frame], and returns one result for each of their clips.
    """
    for buffer in _buffer_spectrograms(spectrograms):
        indices_by_length = defaultdict(list)
        for index, spectrogram in enumerate(buffer):
            indices_by_length[spectrogram.shape[1]].append(index)
        batches: list[Tensor] = []
        batch_order = []
        for frame_count, indices in indices_by_length.items():
            batch_size = max(1, FRAMES_PER_BATCH // frame_count)
            batches += torch.stack([buffer[index] for index in indices]).split(batch_size)
            batch_order += indices
        with torch.no_grad():
            results = dict(zip(batch_order, function(batches), strict=True))
        for index in range(len(buffer)):
            yield results[index]


def map_clips(function: Callable[[Tensor], Tensor], spectrograms: Iterable[Tensor]) -> list[Tensor]:
    """Like `map_batches`, for a `function` that maps a single batch [clip, band, frame] to [clip, ...]."""

    def apply_to_each(batches: list[Tensor]) -> list[Tensor]:
        return [result for batch in batches for result in function(batch)]

    return list(map_batches(apply_to_each, spectrograms))


def _buffer_spectrograms(spectrograms: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    buffer = []
    frame_count = 0
    for spectrogram in spectrograms:
        buffer.append(spectrogram)
        frame_count += spectrogram.shape[1]
        if frame_count >= MAX_BUFFERED_FRAMES or len(buffer) == MAX_BUFFERED_CLIPS:
            yield buffer
            buffer = []
            frame_count = 0
    if buffer:
        yield buffer
