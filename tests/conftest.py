"""Small synthetic data sets and briefly trained models, created once per test session."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import torch
import yaml

import mdetorch
from mdetorch.novelty import NoveltyConfig

SAMPLE_RATE = 8000
SMALL_MONITOR_OVERRIDES = (
    "monitor.warm_up_steps=150",
    "monitor.steps=50",
    "monitor.encoder.width=32",
    "monitor.encoder.dilations=[1,2,4]",
    "monitor.batch.frames=64",
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip(f"torch {torch.__version__} has no TorchScript")


def synthesize_sound(kind, seconds, rng):
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    if kind == "hiss":
        waveform = np.diff(rng.normal(size=len(time) + 1)) / 3
    elif kind == "beep":
        waveform = np.sin(2 * np.pi * rng.uniform(680, 720) * time)
    elif kind == "hum":
        waveform = sum(np.sin(2 * np.pi * harmonic * rng.uniform(118, 122) * time) / 2 for harmonic in (1, 2, 3))
    else:
        waveform = np.sin(2 * np.pi * 1800 * time + 40 * np.sin(2 * np.pi * 7 * time))
    return rng.uniform(0.15, 0.25) * waveform * np.minimum(1, np.minimum(time, seconds - time) / 0.01)


def write_labelled_recording(path, kinds, rng):
    """Write one sound every 1.5 s over quiet noise, with an Audacity label file."""
    audio = 0.003 * rng.normal(size=round((1.5 * len(kinds) + 1) * SAMPLE_RATE))
    labels = ""
    for index, kind in enumerate(kinds):
        start = round((1.5 * index + rng.uniform(0.8, 1.2)) * SAMPLE_RATE)
        waveform = synthesize_sound(kind, rng.uniform(0.5, 0.7), rng)
        audio[start : start + len(waveform)] += waveform
        labels += f"{start / SAMPLE_RATE}\t{(start + len(waveform)) / SAMPLE_RATE}\t{kind}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, SAMPLE_RATE)
    path.with_suffix(".txt").write_text(labels)


@pytest.fixture(scope="session")
def novelty_config():
    return NoveltyConfig(**yaml.safe_load((Path(__file__).parents[1] / "conf" / "novelty.yaml").read_text()))


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A directory with train/ (three recordings of beep and hiss) and test/room.wav, which adds an irregular sound."""
    directory = tmp_path_factory.mktemp("scene")
    rng = np.random.default_rng(0)
    for name in "abc":
        write_labelled_recording(directory / "train" / f"{name}.wav", ["beep", "hiss"] * 4, rng)
    write_labelled_recording(directory / "test" / "room.wav", ["beep", "hiss", "irregular", "hiss", "beep"], rng)
    return directory


@pytest.fixture(scope="session")
def clip_directory(tmp_path_factory):
    """A subdirectory for each of three classes, with ten clips of 0.5 s."""
    directory = tmp_path_factory.mktemp("clips")
    rng = np.random.default_rng(0)
    for kind in ("hiss", "hum", "warble"):
        (directory / kind).mkdir()
        for index in range(10):
            clip = synthesize_sound(kind, 0.5, rng) + 0.003 * rng.normal(size=SAMPLE_RATE // 2)
            soundfile.write(directory / kind / f"{index}.wav", clip, SAMPLE_RATE)
    return directory


@pytest.fixture(scope="session")
def monitor_run(scene, tmp_path_factory):
    """The run directory of a default monitor, briefly trained on `scene`. Tests must not modify it."""
    run_directory = tmp_path_factory.mktemp("monitor")
    mdetorch.train(scene / "train", "trainer.max_steps=30", out=run_directory)
    return run_directory


@pytest.fixture(scope="session")
def classifier_run(clip_directory, tmp_path_factory):
    """The run directory of a default classifier, briefly trained on `clip_directory`. Tests must not modify it."""
    run_directory = tmp_path_factory.mktemp("classifier")
    mdetorch.train(clip_directory, "task=classify", "trainer.max_steps=30", out=run_directory)
    return run_directory


@pytest.fixture
def monitor(monitor_run):
    """A new copy for each test."""
    return mdetorch.load(monitor_run)


@pytest.fixture
def classifier(classifier_run):
    """A new copy for each test."""
    return mdetorch.load(classifier_run)


@pytest.fixture(scope="session")
def train():
    """A function that trains a small default monitor, which is accurate enough for the synthetic sounds."""

    def train_monitor(data, *overrides, **options):
        return mdetorch.train(data, *SMALL_MONITOR_OVERRIDES, *overrides, **options)

    return train_monitor


@pytest.fixture(scope="session")
def write():
    """A function that writes audio at 8 kHz with any labels beside it, and returns the directory."""

    def write_recording(path, audio, labels=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.asarray(audio), SAMPLE_RATE)
        if labels is not None:
            rows = (f"{onset}\t{offset}\t{label}\n" for onset, offset, label, *_ in labels)
            path.with_suffix(".txt").write_text("".join(rows))
        return path.parent

    return write_recording


@pytest.fixture(scope="session")
def write_triggered():
    """A function that writes 16-bit samples as an AudioMoth does, with a marker for each `skipped` interval."""

    def write_triggered_file(path, samples, sample_rate, skipped):
        soundfile.write(path, samples[:1], sample_rate)
        first_block = 256 - (path.stat().st_size - 2) // 2  # the first sample that starts a block of 512 bytes
        parts = []
        intervals = []
        position = 0
        for interval in skipped:
            start, stop = (
                first_block + max(0, round((seconds * sample_rate - first_block) / 256)) * 256 for seconds in interval
            )
            marker = np.zeros(256, np.int16)
            marker[:32] = [1 if (stop - start) // 256 >> bit & 1 else -1 for bit in range(32)]
            is_at_start = interval[0] == 0
            parts += [np.zeros_like(samples[position:start]) if is_at_start else samples[position:start], marker]
            intervals.append((0.0 if is_at_start else start / sample_rate, stop / sample_rate))
            position = stop
        soundfile.write(path, np.concatenate([*parts, samples[position:]]), sample_rate)
        return intervals

    return write_triggered_file


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(capfd):
    """A function that runs `mdetorch` in this process, as in `run_command("detect", model, audio)`."""
    from mdetorch.cli.main import main

    def run_main(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            status = exit_request.code
        return CommandResult(status, *capfd.readouterr())

    return run_main
