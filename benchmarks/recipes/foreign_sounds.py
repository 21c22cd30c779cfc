"""Mixing real sounds from `office.SOURCE` and ESC-10 into soundscapes, as `irregular` events."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import signal

from benchmarks.recipes import esc, office
from benchmarks.recipes.common import SAMPLE_RATE, Clones, trim_silence
from benchmarks.recordings import IRREGULAR, Event

SOURCES = (office.SOURCE, esc.ESC10_SOURCE)
MAX_CLIP_SAMPLES = 3 * SAMPLE_RATE
MIN_CLIP_SAMPLES = SAMPLE_RATE // 4
FADE_SAMPLES = 160
HIGHPASS = signal.butter(2, 100, "high", fs=SAMPLE_RATE, output="sos")


class Mixture(NamedTuple):
    samples: np.ndarray
    events: list[Event]


class ForeignSoundMixer:
    """Draws clips of `classes` in a seeded order, using each once before any repeats."""

    def __init__(self, clones: Clones, classes: Sequence[str], seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        office_clone = clones.open(office.SOURCE)
        esc_clone = clones.open(esc.ESC10_SOURCE)
        esc_paths = esc.list_esc10_clips(esc_clone)
        clips = [office_clone.read_audio(path) for path in office.list_event_paths(office_clone, classes)]
        clips += [esc_clone.read_audio(path) for name in classes for path in esc_paths.get(name, [])]
        self.clips = self._iterate_clips([trim_silence(clip)[:MAX_CLIP_SAMPLES] for clip in clips])

    def mix_into(self, background: np.ndarray, period_seconds: int) -> Mixture:
        """Add one clip to each `period_seconds` of `background`, at an SNR of 0 to 10 dB above 100 Hz."""
        samples = background.copy()
        events = []
        period = period_seconds * SAMPLE_RATE
        for period_start in range(0, len(samples) - period + 1, period):
            clip = next(self.clips)
            start = period_start + int(self.rng.integers(SAMPLE_RATE, period - len(clip) - SAMPLE_RATE))
            stop = start + len(clip)
            background_level = _measure_level(samples[period_start : period_start + period])
            samples[start:stop] += clip * background_level / _measure_level(clip) * 10 ** self.rng.uniform(0, 0.5)
            events.append(Event(start / SAMPLE_RATE, stop / SAMPLE_RATE, IRREGULAR))
        return Mixture(samples, events)

    def _iterate_clips(self, clips: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        while True:
            for index in self.rng.permutation(len(clips)):
                clip = clips[index]
                if len(clip) > MIN_CLIP_SAMPLES:
                    yield clip * signal.windows.tukey(len(clip), 2 * FADE_SAMPLES / len(clip))


def _measure_level(samples: np.ndarray) -> float:
    return signal.sosfilt(HIGHPASS, samples).std()
