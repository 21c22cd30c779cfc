"""A new kind of monitor, added by the steps in docs/architecture.md."""

from typing import ClassVar, Literal

import numpy as np
import pytest
import torch

from mdetorch.features import ExtractorConfig, FilterbankConfig
from mdetorch.features.stream_state import History
from mdetorch.monitor import DetectorConfig, Monitor
from mdetorch.monitor.config import BaseMonitorConfig
from mdetorch.monitor.scorers import SCORER_TYPES, Scorer, Scores

SAMPLE_RATE = 8000


class LevelConfig(BaseMonitorConfig):
    rule: ClassVar[str] = "level"
    kind: Literal["level"] = "level"
    max_level: float

    def create_extractor_config(self):
        return ExtractorConfig(filterbank=self.bands)


class LevelScorer(Scorer):
    """Flags a frame if the mean log level of the three frames around it exceeds `max_level`."""

    def __init__(self, config, extractor, custom):
        super().__init__()
        self.max_level = config.max_level
        self.history = History(2)
        self.lag = 1

    def forward(self, features, offsets, state):
        level = (features.log_bands.mean(1, keepdim=True) - self.max_level) * features.valid_mask
        novelty = self.history.prepend(level, state).unfold(2, 3, 1).mean(3)
        irregular = novelty - offsets.irregular
        return Scores(torch.cat([-irregular, irregular], 1), novelty[:, 0])


@pytest.fixture
def monitor(monkeypatch):
    monkeypatch.setitem(SCORER_TYPES, "level", LevelScorer)
    design = LevelConfig(
        bands=FilterbankConfig(sample_rate=SAMPLE_RATE, window=128, hop=64, count=8, scale="mel", top_hz=3700),
        classes=["background"],
        encoder=None,
        detector=DetectorConfig(kind="kernel", states=1, kernels=1, before=0, after=0, gamma=0, hidden=1),
        max_level=-9,
    )
    return Monitor(design)


@pytest.fixture
def audio():
    samples = 0.001 * np.random.default_rng(0).standard_normal(3 * SAMPLE_RATE, np.float32)
    samples[SAMPLE_RATE : 2 * SAMPLE_RATE] *= 100
    return samples


def test_new_scorer_detects_and_streams(monitor, audio):
    (event,) = monitor.detect(audio, SAMPLE_RATE)
    assert event.label == "irregular" and (event.onset, event.offset) == pytest.approx((1, 2), abs=0.02)
    stream = monitor.stream()
    (streamed,) = [event for chunk in np.split(audio, 30) for event in stream.push(chunk)] + stream.flush()
    assert streamed == pytest.approx(event, abs=1e-4)


def test_new_scorer_exports(monitor, audio, tmp_path):
    monitor.export(tmp_path / "level.pt2")
    waveform = torch.from_numpy(audio)
    torch.testing.assert_close(torch.export.load(tmp_path / "level.pt2").module()(waveform), monitor(waveform))
