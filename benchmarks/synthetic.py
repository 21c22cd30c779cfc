"""Synthetic data sets: calls at the extremes of what users record, and motifs on which time warping should matter."""

from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt
from scipy.signal.windows import tukey

from benchmarks.recordings import Event, write_events

SCENE_COUNT = 6
TRAINING_SCENE_COUNT = 4
MOTIF_SAMPLE_RATE = 8000
MOTIFS = ["".join(order) for order in permutations("tsn")]  # each order of a tone, a sweep and a noise burst


class Scene:
    """Noise with the standard deviation `noise_level`, pink above `corner_hz`, to which calls are added."""

    def __init__(self, seed: int, sample_rate: int, seconds: int, corner_hz: float, noise_level: float) -> None:
        self.rng = np.random.default_rng(seed)
        self.sample_rate = sample_rate
        spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(sample_rate * seconds))
        noise = np.fft.irfft(spectrum / np.sqrt(1 + np.arange(len(spectrum)) / seconds / corner_hz))
        self.samples = noise_level * noise / noise.std()
        self.events: list[Event] = []

    def add_call(
        self,
        label: str | None,
        onset: float,
        seconds: float,
        sweep_hz: tuple[float, float],
        amplitude: float,
        modulation_hz: float = 0,
    ) -> None:
        """Add a linear sweep with amplitude modulation. With `label` None, it gets no event."""
        length = int(seconds * self.sample_rate)
        start = int(onset * self.sample_rate)
        phase = 2 * np.pi * np.cumsum(np.linspace(*sweep_hz, length)) / self.sample_rate
        tone = np.sin(phase) * tukey(length, min(0.3, 0.3 / seconds))
        modulation = 0.6 + 0.4 * np.cos(2 * np.pi * modulation_hz * np.arange(length) / self.sample_rate)
        self.samples[start : start + length] += amplitude * tone * modulation
        if label:
            self.events.append(Event(onset, onset + seconds, label))


def generate_duet(seed: int, is_test: bool) -> Scene:
    """Two species in separate bands, which alternate in training and overlap in the test."""
    scene = Scene(seed, 16000, 60, 300, 0.005)
    uniform = scene.rng.uniform
    for slot_start in np.arange(2, 56, 3.3).tolist():
        onset = slot_start + uniform(0, 1)
        is_dove = uniform() < 0.5
        if is_test or is_dove:
            scene.add_call("dove", onset, uniform(0.7, 0.9), (uniform(620, 700), 520), uniform(0.02, 0.05))
        if is_test or not is_dove:
            onset += uniform(0, 0.2)
            scene.add_call("warbler", onset, uniform(0.5, 0.7), (uniform(5200, 5800), 4200), uniform(0.02, 0.05), 18)
    return scene


def generate_whale(seed: int, is_test: bool) -> Scene:
    """Pulses at 20 Hz on a broadband hydrophone, among unlabelled thumps of the same duration."""
    scene = Scene(seed, 48000, 120, 100, 0.01)
    uniform = scene.rng.uniform
    for slot_start in np.arange(3, 114, 6.5).tolist():
        onset = slot_start + uniform(0, 2)
        thump_hz = uniform(45, 70)
        if uniform() < 0.6:
            scene.add_call("fin", onset, uniform(0.9, 1.1), (25, 17), uniform(0.01, 0.02))
        else:
            scene.add_call(None, onset, uniform(0.9, 1.1), (1.2 * thump_hz, thump_hz), uniform(0.01, 0.02))
    return scene


def generate_bat(seed: int, is_test: bool) -> Scene:
    """Search calls of 5 ms, then a feeding buzz of 1 ms pulses."""
    scene = Scene(seed, 250000, 15, 5000, 0.002)
    uniform = scene.rng.uniform
    for onset in np.arange(0.7, 12, 2.4).tolist():
        amplitude = uniform(0.02, 0.1)
        end_hz = uniform(44e3, 48e3)
        for _ in range(12):
            scene.add_call("search", onset, uniform(0.004, 0.006), (70e3, end_hz), amplitude * uniform(0.6, 1))
            onset += uniform(0.075, 0.1)
        for pulse_index in range(20):
            scene.add_call("buzz", onset, 0.001, (60e3, 28e3), amplitude / 2)
            onset += 0.01 - 0.00025 * pulse_index
    return scene


def generate_trill(seed: int, is_test: bool) -> Scene:
    """Trills of 15 to 40 s, and clicks of 4 ms."""
    scene = Scene(seed, 8000, 240, 300, 0.005)
    uniform = scene.rng.uniform
    for onset in range(10, 190, 58):
        seconds = uniform(15, 40)
        pitch_hz = uniform(1450, 1650)
        scene.add_call("trill", onset, seconds, (pitch_hz, pitch_hz), uniform(0.02, 0.05), 30)
        for click_index in range(12):
            click_onset = onset + 45 + 0.1 * click_index + uniform(0, 0.03)
            scene.add_call("click", click_onset, 0.004, (3400, 2600), uniform(0.1, 0.2))
    return scene


SCENE_GENERATORS: dict[str, Callable[[int, bool], Scene]] = {
    "duet": generate_duet,
    "whale": generate_whale,
    "bat": generate_bat,
    "trill": generate_trill,
}
SYNTHETIC_SETS = (*SCENE_GENERATORS, "order", "tempo")


def write_synthetic_set(name: str, directory: Path) -> None:
    """Write one of `SYNTHETIC_SETS`: scenes have train/ and test/, and motifs have train/ and dev/."""
    if name == "order":
        _write_motifs(directory / "train", example_count=1, tempos=[1.0], seed=0)
        _write_motifs(directory / "dev", example_count=12, tempos=[1.0], seed=1)
    elif name == "tempo":
        _write_motifs(directory / "train", example_count=5, tempos=[1.0], seed=2)
        _write_motifs(directory / "dev", example_count=12, tempos=[0.7, 1.3], seed=3)
    else:
        for seed in range(SCENE_COUNT):
            is_test = seed >= TRAINING_SCENE_COUNT
            scene = SCENE_GENERATORS[name](seed, is_test)
            path = directory / ("test" if is_test else "train") / f"r{seed}.flac"
            _write_recording(path, scene.samples, scene.sample_rate, scene.events)


def _write_motifs(directory: Path, example_count: int, tempos: Sequence[float], seed: int) -> None:
    """Write two recordings with `example_count` of each motif in total, each within 10% of one of `tempos`."""
    rng = np.random.default_rng(seed)
    for index, motifs in enumerate(np.array_split(rng.permutation(MOTIFS * example_count), 2)):
        parts: list[np.ndarray] = [np.zeros(MOTIF_SAMPLE_RATE)]
        events = []
        for motif in motifs:
            tempo = rng.choice(tempos)
            pitch_ratio = rng.uniform(0.95, 1.05)
            amplitude = rng.uniform(0.01, 0.04)
            notes = [_generate_note(kind, 0.2 * rng.uniform(0.9, 1.1) / tempo, pitch_ratio, rng) for kind in motif]
            onset = sum(map(len, parts)) / MOTIF_SAMPLE_RATE
            events.append(Event(onset, onset + sum(map(len, notes)) / MOTIF_SAMPLE_RATE, str(motif)))
            parts.append(amplitude * np.concatenate(notes))
            parts.append(np.zeros(round(MOTIF_SAMPLE_RATE * rng.uniform(0.4, 2))))
        samples = np.concatenate(parts)
        samples += 0.01 * rng.normal(size=len(samples))
        _write_recording(directory / f"{index}.flac", samples, MOTIF_SAMPLE_RATE, events)


def _generate_note(kind: str, seconds: float, pitch_ratio: float, rng: np.random.Generator) -> np.ndarray:
    times = np.arange(round(seconds * MOTIF_SAMPLE_RATE)) / MOTIF_SAMPLE_RATE
    if kind == "n":
        bandpass = butter(2, [1500 * pitch_ratio, 3000 * pitch_ratio], "band", fs=MOTIF_SAMPLE_RATE, output="sos")
        samples = sosfilt(bandpass, rng.normal(size=len(times)))
    else:
        cycles = 600 * times if kind == "t" else 800 * times + 400 * times**2 / seconds
        phase = 2 * np.pi * pitch_ratio * cycles
        samples = np.sin(phase) + np.sin(2 * phase) / 2
    fade = np.minimum(1, np.minimum(times, seconds - times) / 0.015)
    return samples / samples.std() * fade


def _write_recording(path: Path, samples: np.ndarray, sample_rate: int, events: Sequence[Event]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate, "PCM_16")
    write_events(path.with_suffix(".txt"), events)
