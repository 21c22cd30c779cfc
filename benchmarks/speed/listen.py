"""Measure the CPU and memory use of `mdetorch listen` on one core: with many live streams, or over days of audio.

The audio arrives through named pipes, and the figures come from the service's own metrics. Needs Linux and the extra
`alerts`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import BenchmarkError
from benchmarks.cli import add_data_argument
from benchmarks.datasets import find_dataset
from benchmarks.monitors import load_monitor, train_monitor
from benchmarks.speed.stream import CHUNK_SECONDS, concatenate_audio
from benchmarks.speed.timing import SHORT_TRAINING
from benchmarks.tables import print_header, print_row
from mdetorch.monitor import Monitor

CHUNKS_PER_SCRAPE = 100
TOLERANCE_SECONDS = 0.005
CPU_METRIC = "process_cpu_seconds_total"
MEMORY_METRIC = "process_resident_memory_bytes"
AUDIO_METRIC = "mdetorch_heard_seconds_total"

type Scrape = dict[str, list[float]]  # each metric's value for every combination of its labels


class Service(NamedTuple):
    """A running `mdetorch listen`, with a named pipe for each input."""

    pipes: list[Path]
    metrics_url: str
    log_path: Path

    def scrape_metrics(self) -> Scrape:
        values = defaultdict(list)
        with urllib.request.urlopen(self.metrics_url) as response:
            for family in text_string_to_metric_families(response.read().decode()):
                for sample in family.samples:
                    values[sample.name].append(sample.value)
        return values

    def wait_until_drained(self, total_seconds: float) -> None:
        """Wait until all inputs are closed, and `total_seconds` of audio have been processed."""
        while True:
            scrape = self.scrape_metrics()
            if sum(scrape[AUDIO_METRIC]) >= total_seconds - 0.01 and not any(scrape["mdetorch_input_up"]):
                return
            time.sleep(0.5)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--set", default="office", metavar="NAME", help="the data set (%(default)s)")
    parser.add_argument("--model", type=Path, help="use this monitor instead of training one")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 100], help="a row for each count (1 100)")
    parser.add_argument("--warm-up", type=float, default=20, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=60, help="measured after the warm-up (%(default)s)")
    parser.add_argument("--days", type=int, help="instead, send one stream of this length as fast as possible")


def run_command(arguments: Namespace) -> None:
    directory = find_dataset(arguments.data, arguments.set)
    with tempfile.TemporaryDirectory() as name:
        model_path = arguments.model or Path(name, "model.ckpt")
        if not arguments.model:
            train_monitor(directory / "train", [SHORT_TRAINING]).save(model_path)
        monitor = load_monitor(model_path)
        samples = (concatenate_audio(directory / "test", monitor.sample_rate).clip(-1, 1) * 32767).astype("<i2")
        if arguments.days:
            with start_service(model_path, 1) as service:
                print_daily_usage(service, np.resize(samples, 3600 * monitor.sample_rate), arguments.days)
            return
        print_header(["Streams", "Fraction of a core", "MB", "Maximum lag, s", "Losses", "Equal to `detect`"], 0)
        for stream_count in arguments.streams:
            with start_service(model_path, stream_count) as service:
                print_live_usage(service, monitor, samples, arguments.warm_up, arguments.seconds)


def print_live_usage(
    service: Service, monitor: Monitor, samples: np.ndarray, warm_up_seconds: float, seconds: float
) -> None:
    """Send `samples` to every input in real time, each from another offset, and print one row."""
    stream_count = len(service.pipes)
    warm_up_chunk_count = round(warm_up_seconds / CHUNK_SECONDS)
    chunk_count = warm_up_chunk_count + round(seconds / CHUNK_SECONDS)
    shape = (chunk_count, round(CHUNK_SECONDS * monitor.sample_rate))
    inputs = [np.resize(np.roll(samples, index * len(samples) // stream_count), shape) for index in range(stream_count)]
    scrape_indices = {*range(warm_up_chunk_count, chunk_count, CHUNKS_PER_SCRAPE), chunk_count - 1}
    scrapes = []
    with ExitStack() as stack:
        writers = [stack.enter_context(pipe.open("wb", buffering=0)) for pipe in service.pipes]
        start = time.monotonic()
        for chunk_index in range(chunk_count):
            time.sleep(max(0, start + chunk_index * CHUNK_SECONDS - time.monotonic()))
            for writer, chunks in zip(writers, inputs, strict=True):
                writer.write(chunks[chunk_index].tobytes())
            if chunk_index in scrape_indices:
                scrapes.append(service.scrape_metrics())
    service.wait_until_drained(chunk_count * CHUNK_SECONDS * stream_count)
    records = [json.loads(line) for line in service.log_path.read_text().splitlines()]
    equal_count = sum(
        _matches_detect(monitor, chunks.ravel(), records, pipe.name)
        for pipe, chunks in zip(service.pipes, inputs, strict=True)
    )

    def compute_increase(metric: str) -> float:
        return sum(scrapes[-1][metric]) - sum(scrapes[0][metric])

    print_row(
        [
            stream_count,
            f"{compute_increase(CPU_METRIC) / (compute_increase(AUDIO_METRIC) / stream_count):.3f}",
            f"{max(sum(scrape[MEMORY_METRIC]) for scrape in scrapes) / 1e6:.0f}",
            f"{max(max(scrape['mdetorch_lag_seconds']) for scrape in scrapes):.2f}",
            f"{sum(scrapes[-1]['mdetorch_losses_total']):.0f}",
            equal_count,
        ]
    )


def print_daily_usage(service: Service, hour_samples: np.ndarray, day_count: int) -> None:
    """Each day is one connection, followed by an outage."""
    print_header(["Day", "MB", "Total events", "Total CPU seconds"], 0)
    for day in range(1, day_count + 1):
        with service.pipes[0].open("wb") as writer:
            for _ in range(24):
                writer.write(hour_samples.tobytes())
            totals = {metric: sum(values) for metric, values in service.scrape_metrics().items()}
        service.wait_until_drained(day * 86_400)
        event_count = totals.get("mdetorch_events_total", 0)
        print_row([day, f"{totals[MEMORY_METRIC] / 1e6:.1f}", f"{event_count:,.0f}", f"{totals[CPU_METRIC]:.0f}"])


@contextmanager
def start_service(model_path: Path, input_count: int) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as directory:
        pipes = [Path(directory, f"input{index}") for index in range(input_count)]
        for pipe in pipes:
            os.mkfifo(pipe)
        command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), sys.executable, "-m", "mdetorch", "listen"]
        command += [str(model_path), "--metrics-port=0", *(f"--input={pipe.name}={pipe}" for pipe in pipes)]
        log_path = Path(directory, "stdout")
        stderr_path = Path(directory, "stderr")
        with log_path.open("w") as stdout, stderr_path.open("w") as stderr:
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        try:
            while not (url := re.search(r"http://\S+/metrics", stderr_path.read_text())):
                if process.poll() is not None:
                    raise BenchmarkError(f"mdetorch listen exited:\n{stderr_path.read_text()}")
                time.sleep(0.1)
            yield Service(pipes, url[0], log_path)
        finally:
            process.terminate()
            process.wait()


def _matches_detect(monitor: Monitor, samples: np.ndarray, records: list[dict[str, Any]], input_name: str) -> bool:
    logged = [record for record in records if record["type"] == "end" and record["input"] == input_name]
    logged.sort(key=lambda record: (record["label"], record["onset"]))
    expected = sorted(monitor.detect(samples, monitor.sample_rate), key=lambda event: (event.label, event.onset))
    return len(logged) == len(expected) and all(
        record["label"] == event.label
        and abs(record["onset"] - event.onset) <= TOLERANCE_SECONDS
        and abs(record["offset"] - event.offset) <= TOLERANCE_SECONDS
        for record, event in zip(logged, expected, strict=True)
    )
