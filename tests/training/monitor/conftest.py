"""Fixtures for tests that train small monitors on generated audio."""

import numpy as np
import pytest
import soundfile

import mdetorch

SMALL_MODEL_OVERRIDES = (
    "monitor.warm_up_steps=150",
    "monitor.steps=50",
    "monitor.encoder.width=32",
    "monitor.encoder.dilations=[1,2,4]",
    "monitor.batch.frames=64",
)


@pytest.fixture(scope="session")
def train_small_monitor():
    """A function that trains a monitor which is small, but accurate on the tests' sounds."""

    def train_monitor(data, *overrides, **options):
        return mdetorch.train(data, *SMALL_MODEL_OVERRIDES, *overrides, **options)

    return train_monitor


@pytest.fixture(scope="session")
def write_audio():
    """A function that writes audio at 8 kHz with an optional label file, and returns their directory."""

    def write_files(path, audio, events=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.asarray(audio), 8000)
        if events is not None:
            lines = [f"{onset}\t{offset}\t{label}\n" for onset, offset, label, *_ in events]
            path.with_suffix(".txt").write_text("".join(lines))
        return path.parent

    return write_files
