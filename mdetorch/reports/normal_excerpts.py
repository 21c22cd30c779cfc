"""Excerpts of normal audio, which reports play beside anomalous events.

A run directory stores excerpts of its training audio. A model file stores no audio.
"""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mdetorch.evaluation.tracks import TICKS_PER_SECOND, EventTracks
from mdetorch.events import IRREGULAR
from mdetorch.explanation.profiles import EXCERPT_SECONDS, find_nearest
from mdetorch.io.atomic import write_bytes
from mdetorch.io.audio import read_audio
from mdetorch.io.model_file import EXCERPTS_NAME

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MAX_STORED_EXCERPTS = 32
MAX_UNFLAGGED_EXCERPTS = 16


class NormalExcerpt(NamedTuple):
    """`samples` [channel, sample] at the monitor's sample rate, and a description of their `source`."""

    samples: np.ndarray
    source: str


def write_normal_excerpts(run_directory: Path, excerpts: Sequence[np.ndarray], monitor: Monitor) -> None:
    """Store up to `MAX_STORED_EXCERPTS` of `excerpts` [channel, sample] in `run_directory`, for `monitor` to use.

    The file has each excerpt's loudest channel as int16 `samples` [excerpt, sample], their quantization `steps`
    [excerpt, 1], and the `fingerprints` of the monitor's training files, which tie the file to that monitor.
    """
    stride = max(1, math.ceil(len(excerpts) / MAX_STORED_EXCERPTS))
    waveforms = [excerpt[excerpt.std(1).argmax()] for excerpt in excerpts[::stride] if excerpt.size]
    length = min(map(len, waveforms), default=1)
    samples = np.array([waveform[:length] for waveform in waveforms]).reshape(-1, length)
    steps = np.abs(samples).max(1, keepdims=True).clip(min=1e-9) / np.iinfo(np.int16).max
    quantized = (samples / steps).round().astype(np.int16)
    buffer = io.BytesIO()
    np.savez(buffer, samples=quantized, steps=steps, fingerprints=_get_fingerprints(monitor))
    write_bytes(run_directory / EXCERPTS_NAME, buffer.getvalue())
    monitor.normal_reference.directory = run_directory


class NormalExcerptPool:
    """The excerpts in the monitor's run directory or, without those, excerpts of `tracks` that were not flagged."""

    def __init__(self, monitor: Monitor, tracks: EventTracks, channel: int | None) -> None:
        self.reference = monitor.normal_reference
        self.profiler = self.reference.profiler
        self.excerpts = _read_stored_excerpts(monitor) or _read_unflagged_excerpts(tracks, monitor.sample_rate, channel)
        profiles = [self.profiler.compute_profile(excerpt.samples) for excerpt in self.excerpts]
        self.vectors = np.array([profile.to_vector() for profile in profiles])

    def find_nearest(self, samples: np.ndarray) -> NormalExcerpt | None:
        """Return the excerpt whose spectrum is nearest to that of `samples` [channel, sample].

        An empty pool synthesizes noise from the model's nearest profile, or returns None if the model stores none.
        """
        profile = self.profiler.compute_profile(samples)
        if self.excerpts:
            return self.excerpts[find_nearest(profile, self.vectors)]
        reference_vectors = self.reference.get_vectors()
        if not len(reference_vectors):
            return None
        nearest_profile = self.profiler.unpack_vectors(reference_vectors[find_nearest(profile, reference_vectors)])
        return NormalExcerpt(
            self.profiler.synthesize_noise(nearest_profile), "noise with the training audio's spectrum"
        )


def _get_fingerprints(monitor: Monitor) -> np.ndarray:
    """Return all training-file fingerprints. A migrated model has only those that its format 2 run stored."""
    files = monitor.training_files
    return np.concatenate([files.format_2_fingerprints.cpu().numpy(), files.fingerprints.cpu().numpy()])


def _read_stored_excerpts(monitor: Monitor) -> list[NormalExcerpt]:
    directory = monitor.normal_reference.directory
    if directory is None or not (directory / EXCERPTS_NAME).is_file():
        return []
    with np.load(directory / EXCERPTS_NAME) as file:
        if not np.array_equal(file["fingerprints"], _get_fingerprints(monitor)):
            return []  # the file belongs to another model
        return [NormalExcerpt(waveform[None], "training audio") for waveform in file["samples"] * file["steps"]]


def _read_unflagged_excerpts(tracks: EventTracks, sample_rate: int, channel: int | None) -> list[NormalExcerpt]:
    """Divide the evaluated time that was not flagged into slots of one excerpt, and read evenly spaced slots."""
    unflagged = tracks.evaluated - tracks.detected[IRREGULAR].intervals
    slot_ticks = round(EXCERPT_SECONDS * TICKS_PER_SECOND)
    slot_counts = (unflagged.stops - unflagged.starts) // slot_ticks
    slot_ends = np.cumsum(slot_counts)
    excerpt_count = min(MAX_UNFLAGGED_EXCERPTS, slot_counts.sum())
    excerpts = []
    for excerpt_index in range(excerpt_count):
        slot_index = (excerpt_index + 0.5) * slot_counts.sum() // excerpt_count
        interval_index = slot_ends.searchsorted(slot_index, "right")
        first_slot_index = slot_ends[interval_index] - slot_counts[interval_index]
        tick = unflagged.starts[interval_index] + (slot_index - first_slot_index) * slot_ticks
        recording_index = tracks.starts.searchsorted(tick, "right") - 1
        recording = tracks.recordings[recording_index]
        start = (tick - tracks.starts[recording_index]) / TICKS_PER_SECOND
        samples = read_audio(recording.path, sample_rate, channel, start, start + EXCERPT_SECONDS)
        excerpts.append(NormalExcerpt(samples, f"{recording.name} at {start:.0f} s"))
    return excerpts
