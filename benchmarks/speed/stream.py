"""Time streaming in chunks of 100 ms on one thread: from Python, with many streams at once, and from TorchScript.

The rows are the default and the paper's monitor on the demo data, and the default monitor on each of --sets.
"""

import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.cli import add_data_argument
from benchmarks.datasets import find_dataset
from benchmarks.monitors import HAS_TORCHSCRIPT, export_torchscript, load_monitor, train_monitor
from benchmarks.speed.paper_monitor import PAPER_OVERRIDES
from benchmarks.speed.timing import SHORT_TRAINING, measure_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.io.audio import find_audio, read_audio
from mdetorch.monitor import Monitor
from mdetorch.monitor.stream import Stream, hear_together
from mdetorch.synthetic.machine_room import write_machine_room

CHUNK_SECONDS = 0.1
MICROPHONE_SAMPLE_RATE = 48_000
HEADINGS = ["Monitor", "Interface", "Hop, ms", "Delay, s", "Input, kHz", "Times real time", "Median, ms", "99%, ms"]

type Push = Callable[[np.ndarray], object]


class Scenario(NamedTuple):
    name: str
    directory: Path
    overrides: Sequence[str] = ()


class Interface(NamedTuple):
    """`push` processes one chunk. `stream` has the same input sample rate and delay."""

    name: str
    stream: Stream
    push: Push


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--sets", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--seconds", type=float, default=120, help="of audio for each row (%(default)s)")
    parser.add_argument("--streams", type=int, default=100, help="that are processed at once (%(default)s)")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a busy machine")


def run_command(arguments: Namespace) -> None:
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    torch.set_num_threads(1)
    # Training runs in another process because it loads the fused kernel, which a streaming process does not have.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as executor:
        write_machine_room(Path(name))
        scenarios = [Scenario("demo", Path(name, "train")), Scenario("paper", Path(name, "train"), PAPER_OVERRIDES)]
        scenarios += [Scenario(dataset, find_dataset(arguments.data, dataset) / "train") for dataset in arguments.sets]
        model_path = Path(name, "model.ckpt")
        print_header(HEADINGS, 2)
        for scenario in scenarios:
            executor.submit(_train_and_save, scenario, model_path).result()
            monitor = load_monitor(model_path)
            for interface in _create_interfaces(monitor, arguments.streams):
                sample_rate = round(interface.stream.sample_rate)
                samples = concatenate_audio(scenario.directory, sample_rate)
                chunks = np.resize(
                    samples, (round(arguments.seconds / CHUNK_SECONDS), round(CHUNK_SECONDS * sample_rate))
                )
                seconds = np.array([measure_seconds(partial(interface.push, chunk), clock) for chunk in chunks])
                print_row(
                    [
                        scenario.name,
                        interface.name,
                        f"{1000 * monitor.hop_seconds:.3g}",
                        f"{interface.stream.delay:.2f}",
                        f"{sample_rate / 1000:g}",
                        f"{CHUNK_SECONDS / seconds.mean():.3g}",
                        *(f"{1000 * value:.2f}" for value in np.percentile(seconds, [50, 99])),
                    ]
                )


def concatenate_audio(directory: Path, sample_rate: int) -> np.ndarray:
    return np.concatenate([read_audio(file.path, sample_rate, channel=0)[0] for file in find_audio([directory])])


def _train_and_save(scenario: Scenario, model_path: Path) -> None:
    train_monitor(scenario.directory, [SHORT_TRAINING, *scenario.overrides]).save(model_path)


def _create_interfaces(monitor: Monitor, stream_count: int) -> Iterator[Interface]:
    for sample_rate in (monitor.sample_rate, MICROPHONE_SAMPLE_RATE):
        stream = monitor.stream(sample_rate)
        yield Interface("Python", stream, stream.push)
    streams = [monitor.stream() for _ in range(stream_count)]
    for stream, seconds in zip(streams, np.linspace(0, 0.5, stream_count), strict=True):
        stream.push(np.zeros(round(seconds * monitor.sample_rate)))  # staggers the steps, as with real inputs
    name = f"Python, {stream_count} streams"
    yield Interface(name, streams[0], lambda chunk: hear_together(streams, [chunk] * stream_count))
    if HAS_TORCHSCRIPT:
        yield Interface("TorchScript", streams[0], _create_torchscript_push(monitor))


def _create_torchscript_push(monitor: Monitor) -> Push:
    model = export_torchscript(monitor)
    state = model.start()

    def push_chunk(chunk: np.ndarray) -> None:
        nonlocal state
        with torch.jit.optimized_execution(False):
            _, _, state = model.push(torch.from_numpy(chunk), state)

    return push_chunk
