"""A synthetic version of the data of Betkowska et al.: five imbalanced classes of noise, in several homes."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy import ndarray
from numpy.random import Generator

from mdetorch.synthetic import signals
from mdetorch.synthetic.signals import SAMPLE_RATE


class Home(NamedTuple):
    """The acoustic parameters that all clips of one family share."""

    rt60: float
    hum_hz: float
    voice_pitches_hz: ndarray
    footstep_cutoff_hz: float
    loudspeaker_cutoff_hz: float  # lower edge of the television's passband


class NoiseClass(NamedTuple):
    """A class's generator, and its fraction of the clips."""

    generate: Callable[[Generator, Home, float], ndarray]
    fraction: float


def write_household(directory: Path, seed: int = 0, families: int = 12, clips: int = 30, seconds: float = 1.5) -> Path:
    """Write about `clips` clips per family, each at most `seconds` long, and return the path of their CSV table.

    The table has the columns `path`, `label` and `group`. Every family has at least one clip of every class.
    """
    rows = []
    for family, rng in enumerate(np.random.default_rng(seed).spawn(families), 1):
        group = f"family_{family:02}"
        home = _sample_home(rng)
        Path(directory, group).mkdir(parents=True, exist_ok=True)
        for label, noise_class in NOISE_CLASSES.items():
            clip_count = max(1, round(noise_class.fraction * clips * rng.uniform(0.7, 1.3)))
            for index in range(clip_count):
                path = f"{group}/{label}_{index + 1:02}.wav"
                samples = _generate_clip(rng, noise_class, home, seconds * rng.uniform(0.6, 1))
                soundfile.write(Path(directory, path), samples, SAMPLE_RATE)
                rows.append((path, label, group))
    table_path = Path(directory, "clips.csv")
    with table_path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return table_path


def _sample_home(rng: Generator) -> Home:
    return Home(
        rt60=rng.uniform(0.2, 0.7),
        hum_hz=rng.uniform(50, 200),
        voice_pitches_hz=rng.uniform([95, 170, 230], [140, 230, 320]),
        footstep_cutoff_hz=rng.uniform(200, 900),
        loudspeaker_cutoff_hz=rng.uniform(120, 400),
    )


def _generate_clip(rng: Generator, noise_class: NoiseClass, home: Home, seconds: float) -> ndarray:
    track = signals.generate_fan_noise(rng, seconds, home.hum_hz)
    foreground = noise_class.generate(rng, home, seconds)
    foreground = signals.add_reverberation(rng, foreground, home.rt60, level_db=rng.uniform(-6, 6))
    foreground = signals.normalize_rms(foreground, rng.uniform(-2, 14))
    signals.mix_into(track, foreground, onset=seconds * rng.uniform(0, 0.1))
    return track / np.abs(track).max() * rng.uniform(0.1, 0.7)


def _generate_tv(rng: Generator, home: Home, seconds: float) -> ndarray:
    """Return a voice from outside the family over a chord, filtered by the television's loudspeaker."""
    chord_hz = rng.uniform(200, 500) * np.array([1, 1.25, 1.5, 2, 3])
    chord = np.sin(2 * np.pi * chord_hz * signals.make_time_axis(seconds)[:, None]).sum(1)
    music = signals.normalize_rms(chord, rng.uniform(-20, 0))
    speech = signals.generate_speech(rng, seconds, rng.uniform(95, 260))
    return signals.apply_bandpass(speech + music, home.loudspeaker_cutoff_hz, 3600)


def _generate_distant_speech(rng: Generator, home: Home, seconds: float) -> ndarray:
    speech = signals.generate_speech(rng, seconds * rng.uniform(0.6, 1), rng.choice(home.voice_pitches_hz))
    return signals.apply_bandpass(speech, 80, rng.uniform(1200, 3600))


def _generate_sudden_noise(rng: Generator, home: Home, seconds: float) -> ndarray:
    """Return a door slam or a dropped object."""
    track = signals.generate_burst(rng, rng.uniform(50, 400), rng.uniform(600, 3800), decay=rng.uniform(0.02, 0.12))
    gain = rng.uniform(0, 0.8)
    signals.mix_into(track, gain * signals.generate_impact(rng, rng.uniform(200, 3000, 3), decay=0.04), onset=0)
    return track


def _generate_footsteps(rng: Generator, home: Home, seconds: float) -> ndarray:
    track = np.zeros_like(signals.make_time_axis(seconds))
    for onset in np.arange(0, seconds, rng.uniform(0.35, 0.7)):
        cutoff_hz = home.footstep_cutoff_hz * rng.uniform(0.8, 1.25)
        footstep = signals.generate_burst(rng, 50, cutoff_hz, decay=rng.uniform(0.015, 0.04))
        signals.mix_into(track, rng.uniform(0.5, 1) * footstep, onset)
    return track


def _generate_kitchen(rng: Generator, home: Home, seconds: float) -> ndarray:
    """Return impacts of dishes over a running tap, whose level ranges down to inaudible."""
    track = signals.normalize_rms(signals.generate_noise(rng, seconds, 900, 3800), rng.uniform(-35, -5))
    for onset in rng.uniform(0, 0.8 * seconds, rng.integers(1, 5)):
        impact = signals.generate_impact(rng, rng.uniform(700, 3800, 4), decay=rng.uniform(0.015, 0.09))
        signals.mix_into(track, rng.uniform(0.3, 1) * impact, onset)
    return track


NOISE_CLASSES = {
    "tv": NoiseClass(_generate_tv, fraction=0.35),
    "distant_speech": NoiseClass(_generate_distant_speech, fraction=0.25),
    "sudden_noise": NoiseClass(_generate_sudden_noise, fraction=0.18),
    "kitchen": NoiseClass(_generate_kitchen, fraction=0.14),
    "footsteps": NoiseClass(_generate_footsteps, fraction=0.08),
}
