"""The service on a simulated clock: real readers, inputs and ticks, with audio that arrives at scripted times."""

import gc
import sys
import threading
import tracemalloc
from collections import Counter
from datetime import datetime
from queue import SimpleQueue

import numpy as np
import pytest

import mdetorch
from mdetorch.live.clips import ClipDirectory
from mdetorch.live.input import LiveInput
from mdetorch.live.items import Chunk, SignalLoss
from mdetorch.live.service import Service
from mdetorch.live.source_reader import SourceReader
from mdetorch.live.sources.source import Source


class ScriptedSource(Source):
    """A source that behaves like a pipe at 8 kHz, and drives a service with one input."""

    name = "scripted source"
    has_unverified_rate = True

    def __init__(self, monitor, report, clip_directory=None):
        self.now = 0.0
        self.items = SimpleQueue()
        self.acknowledgements = SimpleQueue()
        self.reader = SourceReader(self)
        self.service = Service({self.reader: [LiveInput("a", monitor, None, report, clip_directory)]})
        self.reader.start(threading.Event(), self.now)

    def read(self, stop_event):
        for item in iter(self.items.get, None):
            yield item
            self.acknowledgements.put(True)

    def send_item(self, item):
        self.items.put(item)
        self.acknowledgements.get()
        self.service.run_tick(self.now)

    def send_audio(self, samples, chunk_size=2000, rate_ratio=1):
        for start in range(0, len(samples), chunk_size):
            chunk_samples = samples[None, start : start + chunk_size] / np.float32(32768)
            self.now += chunk_samples.shape[1] / 8000 / rate_ratio
            self.send_item(Chunk(chunk_samples, 8000, self.now))

    def advance_time(self, seconds, tick_seconds=0.5):
        for _ in range(round(seconds / tick_seconds)):
            self.now += tick_seconds
            self.service.run_tick(self.now)

    def close(self):
        self.reader.stop()
        self.items.put(None)
        while self.service.inputs_by_reader:
            self.service.run_tick(self.now)


def measure_memory_usage():
    sys._clear_internal_caches()  # they retain thousands of attribute names
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.mark.parametrize(("gap_seconds", "expected_reasons"), [(20, ["stalled", "gap"]), (3, ["gap"])])
def test_events_end_at_gap_and_keep_wall_clock_times(
    monitor_run, open_event_samples, samples, detect_offline, gap_seconds, expected_reasons
):
    monitor = mdetorch.load(monitor_run)
    records = []
    source = ScriptedSource(monitor, records.append)
    first_segment = np.concatenate([samples, open_event_samples])  # 14 s
    source.send_audio(first_segment)
    source.advance_time(gap_seconds)
    source.send_audio(samples)
    source.close()

    ends = sorted((record for record in records if record["type"] == "end"), key=lambda end: end["onset"])
    assert [(end["onset"], end["offset"], end["label"]) for end in ends] == (
        detect_offline(first_segment, model=monitor) + detect_offline(samples, time_shift=14, model=monitor)
    )
    origins = [
        datetime.fromisoformat(end[time_key]).timestamp()
        - end[position_key]
        - (gap_seconds if end["onset"] >= 14 else 0)
        for end in ends
        for time_key, position_key in [("started", "onset"), ("time", "offset")]
    ]
    assert np.ptp(origins) < 0.5  # allows for preemption between reading the wall clock and the monotonic clock
    losses = [record for record in records if record["type"] == "lost"]
    assert [loss["reason"] for loss in losses] == expected_reasons
    assert losses[-1]["seconds"] == gap_seconds


def test_stereo_piped_as_mono_causes_warning(monitor, samples):
    records = []
    source = ScriptedSource(monitor, records.append)
    source.send_audio(np.repeat(samples, 2), rate_ratio=2)
    source.close()
    (warning,) = [record["message"] for record in records if record["type"] == "warning"]
    assert "twice the stated rate" in warning
    assert "stereo" in warning


def test_memory_is_constant_over_a_week_of_outages(monitor, samples, tmp_path):
    """Every four hours, audio with events arrives and then the input fails. The benchmark processes a full week."""
    record_counts = Counter()
    source = ScriptedSource(
        monitor, lambda record: record_counts.update([record["type"]]), ClipDirectory(tmp_path, 1e5)
    )
    daily_usage = []
    tracemalloc.start()
    for _ in range(7):
        for outage_index in range(6):
            source.send_audio(samples, chunk_size=34_000)
            if outage_index % 2:
                source.send_item(SignalLoss("gone"))
            source.advance_time(14_400, tick_seconds=3600)
        daily_usage.append(measure_memory_usage())
    tracemalloc.stop()
    source.close()
    assert record_counts["end"] == 5 * record_counts["clip"] == 5 * 42
    assert daily_usage[-1] - daily_usage[1] < 10_000


def test_memory_is_constant_during_continuous_audio(monitor, samples, tmp_path):
    source = ScriptedSource(monitor, lambda record: None, ClipDirectory(tmp_path, 1e5))
    usage = []
    tracemalloc.start()
    for _ in range(4):
        source.send_audio(np.tile(samples, 8), chunk_size=17_000)
        usage.append(measure_memory_usage())
    tracemalloc.stop()
    source.close()
    assert usage[-1] - usage[1] < 10_000
