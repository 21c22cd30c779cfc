"""A synthetic version of the data of Watanabe et al.

A voice, a phone and claps occur over fan noise. Struck screwdrivers, the anomalies, occur only in the test split.
"""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy import ndarray
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from mdetorch.events import IRREGULAR, Event
from mdetorch.io.labels.writers import format_events
from mdetorch.synthetic import signals
from mdetorch.synthetic.signals import SAMPLE_RATE

BACKGROUND_LEVEL_DBFS = -42


class LabelledAudio(NamedTuple):
    """A mono waveform and its events."""

    samples: ndarray
    events: list[Event]


class EventClass(NamedTuple):
    """A class's generator, the inclusive range of its consecutive events, and the range of its SNR in dB."""

    generate: Callable[[Generator], ndarray]
    repeat_range: tuple[int, int]
    snr_range: tuple[float, float]


def write_machine_room(directory: Path, seed: int = 0, seconds: float = 30, recordings: int = 4) -> None:
    """Write `recordings` files to `directory`/train and one to `directory`/test, each with an Audacity label file.

    If `seconds` is at least 10, every recording contains every class of its split.
    """
    names = ["test/room", *(f"train/room_{index + 1}" for index in range(recordings))]
    for name, rng in zip(names, np.random.default_rng(seed).spawn(len(names)), strict=True):
        samples, events = generate_recording(rng, seconds, include_irregular=name.startswith("test"))
        path = Path(directory, f"{name}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples, SAMPLE_RATE)
        path.with_suffix(".txt").write_text(format_events(events, "audacity", path.name))


def generate_recording(rng: Generator, seconds: float, include_irregular: bool) -> LabelledAudio:
    """Generate one recording. Its events never overlap, and the background is not labelled."""
    background = signals.generate_fan_noise(rng, seconds, hum_hz=rng.uniform(115, 125))
    track = signals.normalize_rms(background, rng.uniform(-1.5, 1.5))
    labels = [label for label in EVENT_CLASSES if include_irregular or label != IRREGULAR]
    label_cycle = cycle(rng.permutation(labels).tolist())
    events: list[Event] = []
    onset = rng.uniform(0.5, 1)
    while True:
        label = next(label_cycle)
        event_class = EVENT_CLASSES[label]
        snr = rng.uniform(*event_class.snr_range)
        for _ in range(rng.integers(*event_class.repeat_range, endpoint=True)):
            samples = signals.add_reverberation(rng, event_class.generate(rng), rt60=0.3, level_db=-9)
            samples = signals.normalize_rms(samples, snr + rng.uniform(-2, 2))
            start, stop = _find_audible_span(samples)
            if onset + stop > seconds - 0.2:
                return LabelledAudio(track * 10 ** (BACKGROUND_LEVEL_DBFS / 20), events)
            signals.mix_into(track, samples, onset)
            events.append(Event(onset + start, onset + stop, label))
            onset += stop + rng.uniform(0.15, 0.25)
        onset += rng.uniform(0.2, 0.7)


def _find_audible_span(samples: ndarray) -> tuple[float, float]:
    """Return the first and last time, in seconds, at which the power exceeds a tenth of the background's."""
    power = uniform_filter1d(samples**2, SAMPLE_RATE // 100, mode="constant")
    audible_indices = np.flatnonzero(power > 0.1)
    return int(audible_indices[0]) / SAMPLE_RATE, int(audible_indices[-1]) / SAMPLE_RATE


def _generate_voice(rng: Generator) -> ndarray:
    return signals.generate_speech(rng, rng.uniform(0.7, 1.6), pitch_hz=rng.uniform(100, 145))


def _generate_phone(rng: Generator) -> ndarray:
    return signals.generate_ringtone(rng, rng.uniform(0.7, 1.2))


def _generate_clap(rng: Generator) -> ndarray:
    return signals.generate_burst(rng, rng.uniform(400, 900), rng.uniform(1800, 3200), decay=rng.uniform(0.008, 0.018))


def _generate_screwdriver(rng: Generator) -> ndarray:
    modes_hz = np.array([2150, 2700, 3250, 3700]) * rng.uniform(0.96, 1.04, 4)
    return signals.generate_impact(rng, modes_hz, decay=rng.uniform(0.06, 0.11))


EVENT_CLASSES = {
    "voice": EventClass(_generate_voice, repeat_range=(1, 1), snr_range=(4, 13)),
    "phone": EventClass(_generate_phone, repeat_range=(1, 1), snr_range=(2, 12)),
    "clap": EventClass(_generate_clap, repeat_range=(2, 4), snr_range=(4, 12)),
    IRREGULAR: EventClass(_generate_screwdriver, repeat_range=(2, 3), snr_range=(3, 10)),
}
