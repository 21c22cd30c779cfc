"""Altered copies of a split, with labels: recording conditions, and synthetic faults.

Results should hold under the recording conditions:
    mp3, reverb, noise, lowpass, agc    another codec, room or recorder
    zeros     digital silence in the first 0.3 s and for 50 ms every 7 s, labelled `ignore`
    pieces    files of 5 s
    joined    one file of all recordings, so that a fault begins in mid-recording

A fault is written KIND@DB, such as whine@-18. It is added to the second half of each normal recording, at that level
relative to the recording, and labelled `irregular`:
    whine (a tone), impacts (87 per second, as from a bearing), knock (3 per second), hiss (a leak)
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import signal

from benchmarks import BenchmarkError
from benchmarks.recordings import IGNORE, IRREGULAR, Event, Recording, write_events

RECORDING_CONDITIONS = ("mp3", "reverb", "noise", "lowpass", "agc", "zeros", "pieces", "joined")
FAULT_PATTERN = re.compile(r"(?P<kind>whine|impacts|knock|hiss)@(?P<level_db>[-+]?\d+(\.\d+)?)")
PIECE_SECONDS = 5


class LabelledAudio(NamedTuple):
    stem: str
    samples: np.ndarray
    events: list[Event]


def check_condition(name: str) -> None:
    if name not in RECORDING_CONDITIONS and not FAULT_PATTERN.fullmatch(name):
        raise BenchmarkError(
            f"There is no condition {name}. Choose from {', '.join(RECORDING_CONDITIONS)}, "
            "or a fault KIND@DB, where KIND is whine, impacts, knock or hiss."
        )


def write_condition(recordings: Sequence[Recording], name: str, output_directory: Path) -> None:
    """Write the mono `recordings`, which share a sample rate, under the condition `name`. The noise is seeded."""
    check_condition(name)
    sample_rate = soundfile.info(recordings[0].path).samplerate
    inputs = [LabelledAudio(path.stem, soundfile.read(path)[0], events) for path, _, events in recordings]
    output_directory.mkdir(parents=True, exist_ok=True)
    for audio in _apply_condition(inputs, sample_rate, name):
        soundfile.write(output_directory / f"{audio.stem}.flac", audio.samples.clip(-1, 1), sample_rate, "PCM_24")
        write_events(output_directory / f"{audio.stem}.txt", sorted(audio.events))


def _apply_condition(inputs: Sequence[LabelledAudio], sample_rate: int, name: str) -> Iterator[LabelledAudio]:
    if name == "joined":
        yield _join_recordings(inputs, sample_rate)
        return
    rng = np.random.default_rng(0)
    for audio in inputs:
        if name == "pieces":
            yield from _split_recording(audio, sample_rate)
        elif name == "zeros":
            yield _insert_silence(audio, sample_rate)
        elif name in CHANNEL_EFFECTS:
            yield audio._replace(samples=CHANNEL_EFFECTS[name](audio.samples, sample_rate, rng))
        elif all(event.label != IRREGULAR for event in audio.events):
            kind, level_db = name.split("@")
            yield _add_fault(audio, sample_rate, kind, float(level_db), rng)


def _join_recordings(inputs: Sequence[LabelledAudio], sample_rate: int) -> LabelledAudio:
    events = []
    start = 0.0
    for audio in inputs:
        events += [Event(onset + start, offset + start, label) for onset, offset, label in audio.events]
        start += len(audio.samples) / sample_rate
    return LabelledAudio("all", np.concatenate([audio.samples for audio in inputs]), events)


def _split_recording(audio: LabelledAudio, sample_rate: int) -> Iterator[LabelledAudio]:
    for start in range(0, len(audio.samples) // sample_rate, PIECE_SECONDS):
        stop = start + PIECE_SECONDS
        events = [
            Event(max(onset - start, 0), min(offset - start, PIECE_SECONDS), label)
            for onset, offset, label in audio.events
            if onset < stop and offset > start
        ]
        yield LabelledAudio(f"{audio.stem}_{start:04}", audio.samples[start * sample_rate : stop * sample_rate], events)


def _insert_silence(audio: LabelledAudio, sample_rate: int) -> LabelledAudio:
    samples = audio.samples.copy()
    events = list(audio.events)
    dropouts = [(onset, onset + 0.05) for onset in np.arange(1.5, len(samples) / sample_rate - 0.1, 7)]
    for onset, offset in [(0.0, 0.3), *dropouts]:
        samples[round(onset * sample_rate) : round(offset * sample_rate)] = 0
        events.append(Event(max(onset - 0.05, 0), offset + 0.05, IGNORE))
    return LabelledAudio(audio.stem, samples, events)


def _add_fault(audio: LabelledAudio, sample_rate: int, kind: str, level_db: float, rng: Generator) -> LabelledAudio:
    samples = audio.samples.copy()
    start = len(samples) // 2
    fault = _generate_fault(kind, len(samples) - start, sample_rate, rng)
    samples[start:] += fault / fault.std() * audio.samples.std() * 10 ** (level_db / 20)
    event = Event(start / sample_rate, len(samples) / sample_rate, IRREGULAR)
    return LabelledAudio(audio.stem, samples, [*audio.events, event])


def _generate_fault(kind: str, sample_count: int, sample_rate: int, rng: Generator) -> np.ndarray:
    def generate_pulses(rate_hz: float) -> np.ndarray:
        periods = sample_rate / rate_hz * rng.normal(1, 0.01, int(2 * sample_count * rate_hz / sample_rate) + 1)
        return np.isin(np.arange(sample_count), np.cumsum(periods).astype(int)).astype(float)

    if kind == "whine":
        return np.sin(0.93 * np.arange(sample_count))
    if kind == "impacts":
        return _apply_bandpass(generate_pulses(87), 0.32, 0.42)
    if kind == "knock":
        return _apply_bandpass(generate_pulses(3), 0.06, 0.11)
    return _apply_bandpass(rng.standard_normal(sample_count), 0.56, 0.88)


def _apply_bandpass(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` and `high` are fractions of the Nyquist frequency."""
    return signal.sosfilt(signal.butter(2, [low, high], "band", output="sos"), samples)


def _transcode_mp3(samples: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", sample_rate, 1, format="MP3") as file:
        for block in np.array_split(samples, len(samples) // sample_rate + 1):
            file.write(block)
    return soundfile.read(io.BytesIO(buffer.getvalue()))[0][: len(samples)]


def _add_reverberation(samples: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    """Add a tail at -15 dB that starts after 5 ms and decays by 60 dB in 0.3 s."""
    length = int(0.3 * sample_rate)
    tail = rng.standard_normal(length) * np.logspace(0, -3, length)
    tail[np.arange(length) <= sample_rate / 200] = 0
    return samples + signal.fftconvolve(samples, tail / np.linalg.norm(tail) * 10 ** (-15 / 20))[: len(samples)]


def _add_noise(samples: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    """Add white noise at an SNR of 20 dB."""
    return samples + rng.standard_normal(len(samples)) * samples.std() / 10


def _apply_lowpass(samples: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    return signal.sosfilt(signal.butter(4, 0.75, "low", output="sos"), samples)


def _apply_gain_control(samples: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    """Apply automatic gain control with a time constant of 1 s."""
    power = signal.lfilter([1 / sample_rate], [1, 1 / sample_rate - 1], samples**2, zi=[samples.var()])[0]
    return samples * np.clip(samples.std() / np.sqrt(power), 0.3, 3)


CHANNEL_EFFECTS: dict[str, Callable[[np.ndarray, int, Generator], np.ndarray]] = {
    "mp3": _transcode_mp3,
    "reverb": _add_reverberation,
    "noise": _add_noise,
    "lowpass": _apply_lowpass,
    "agc": _apply_gain_control,
}
