"""A stub monitor with scripted output, and a parser for the reports that it leads to."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import torch

from mdetorch.evaluation import collector
from mdetorch.events import Event
from mdetorch.explanation.reference import NormalReference
from mdetorch.features import FilterbankConfig
from mdetorch.io.corpus import Recording
from mdetorch.monitor.label_set import LabelSet
from mdetorch.monitor.stream import InferenceResult


class StubMonitor:
    """Returns the events given for each file, with noisy scores that agree with them, in uneven blocks."""

    sample_rate = 8000
    first_time = 0.0125
    hop_seconds = 0.01
    threshold = 3.0
    detects_anomalies = True
    normal_reference = NormalReference(
        FilterbankConfig(sample_rate=8000, window=200, hop=80, count=16, scale="mel", top_hz=3700.0)
    )

    def __init__(self, directory, classes):
        self.directory = directory
        self.label_set = LabelSet(classes)
        self.labels = self.label_set.labels
        self.settings = {"sensitivity": 0.0, "min_duration": 0.0, "thresholds": {}}
        self.results_by_path = {}

    def create_recording(self, name, seconds, reference, detected):
        """Write a recording with the `reference` events, in which this monitor will return `detected`."""
        rng = np.random.default_rng(len(self.results_by_path))
        path = self.directory / f"{len(self.results_by_path)}.wav"
        soundfile.write(path, 0.1 * rng.normal(size=round(seconds * self.sample_rate)), self.sample_rate)
        times = self.first_time + self.hop_seconds * np.arange(max(0, round(seconds / self.hop_seconds) - 2))
        scores = rng.normal(-1, 0.1, (len(self.labels), len(times))).astype(np.float32)
        events = [Event(*event) for event in detected]
        for event in events:
            scores[self.labels.index(event.label), (times >= event.onset) & (times < event.offset)] += 2
        blocks = torch.from_numpy(scores).tensor_split([0, 7, 1500], 1)
        irregular_index = self.label_set.irregular_index
        results = [InferenceResult(block, block[irregular_index] + self.threshold, []) for block in blocks]
        self.results_by_path[path] = [
            *results,
            InferenceResult(torch.zeros(len(self.labels), 0), torch.zeros(0), events),
        ]
        return Recording(path, name, seconds, self.sample_rate, [Event(*event) for event in reference])


@pytest.fixture
def create_stub_monitor(tmp_path, monkeypatch):
    """Returns a factory of `StubMonitor`s, and makes the collector read their scripted results."""
    monkeypatch.setattr(collector, "analyze_audio", lambda monitor, path, **_: monitor.results_by_path[path])
    return lambda classes=("background", "pump", "door"): StubMonitor(tmp_path, classes)


class ParsedHtml(HTMLParser):
    """The `tags`, text nodes (`texts`) and `urls` of an HTML string or file."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.urls = []
        self.feed(html.read_text(encoding="utf-8") if isinstance(html, Path) else html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)

    def decode_data_urls(self, media_type):
        return [base64.b64decode(url.split(",")[1]) for url in self.urls if url.startswith(f"data:{media_type}")]

    def extract_chart_texts(self):
        """Return the text nodes of each embedded SVG."""
        charts = map(ElementTree.fromstring, self.decode_data_urls("image/svg"))
        return [[text.strip() for text in chart.itertext()] for chart in charts]


@pytest.fixture
def parse_html():
    return ParsedHtml
