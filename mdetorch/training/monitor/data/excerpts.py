"""Short waveform excerpts of the normal training audio."""

from collections.abc import Iterator, Sequence

import numpy as np

from mdetorch.events import IGNORE, IRREGULAR
from mdetorch.intervals import IntervalSet
from mdetorch.io.audio import read_audio
from mdetorch.io.corpus import Recording


def read_normal_excerpts(
    recordings: Sequence[Recording], seconds: float, max_count: int, sample_rate: int, channel: int | None
) -> Iterator[np.ndarray]:
    """Read up to `max_count` excerpts [channel, sample], evenly spaced over the time that is normal.

    Normal time is labelled neither `ignore` nor `irregular`. Excerpts are shorter than `seconds` only if all normal
    intervals are.
    """
    normal_intervals = [(recording, interval) for recording in recordings for interval in _get_normal_time(recording)]
    if not normal_intervals:
        return
    durations = [interval.stop - interval.start for _, interval in normal_intervals]
    seconds = min(seconds, max(durations))
    # Each interval is divided into slots of one excerpt, and the slots are numbered across all intervals.
    slot_counts = [int(duration / seconds + 1e-9) for duration in durations]
    slot_stops = np.cumsum(slot_counts)
    excerpt_count = min(max_count, sum(slot_counts))
    for slot in ((np.arange(excerpt_count) + 0.5) * slot_stops[-1] / excerpt_count).astype(int):
        interval_index = int(slot_stops.searchsorted(slot, "right"))
        recording, interval = normal_intervals[interval_index]
        first_slot = slot_stops[interval_index] - slot_counts[interval_index]
        start = interval.start + (slot - first_slot) * seconds
        yield read_audio(recording.path, sample_rate, channel, start, start + seconds)


def _get_normal_time(recording: Recording) -> IntervalSet:
    excluded_time = IntervalSet.from_pairs(event for event in recording.events if event.label in (IGNORE, IRREGULAR))
    return excluded_time.complement(0.0, recording.duration)
