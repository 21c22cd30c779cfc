"""Compare the CPU time of detection on dev/, on one thread.

baselines   from files to events, against the CRNN baselines; the TorchScript row needs the extra `torchscript`
fft         in memory, against one unwindowed `rfft` of the same frames
clips       many files of 1 s against the same audio in one file
"""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch

from benchmarks import BenchmarkError
from benchmarks.baselines.supervised import SupervisedBaselines
from benchmarks.cli import add_data_argument
from benchmarks.datasets import find_dataset
from benchmarks.monitors import HAS_TORCHSCRIPT, export_torchscript, load_monitor
from benchmarks.recordings import read_mono, read_split
from benchmarks.speed.timing import Task, add_rounds_option, get_cpu_seconds, measure_best_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.batch import Batch
from mdetorch.inference.audio import analyze_audio

PARTS = ("baselines", "fft", "clips")


class Comparison(NamedTuple):
    description: str
    first_seconds: float
    second_seconds: float


class DetectionBenchmark:
    """The comparisons for the monitor in `model_path`, which was trained on the data set in `directory`."""

    def __init__(self, directory: Path, model_path: Path, round_count: int, clip_count: int) -> None:
        self.directory = directory
        self.model_path = model_path
        self.round_count = round_count
        self.clip_count = clip_count
        self.monitor = load_monitor(model_path)
        self.recordings = read_split(directory / "dev")
        self.paths = [recording.path for recording in self.recordings]
        self.samples = np.concatenate([read_mono(path)[0] for path in self.paths])

    def compare_with_baselines(self) -> Iterator[Comparison]:
        # The CRNN's cost depends only on its architecture. The first call fits the models, outside the timing.
        baselines = SupervisedBaselines(read_split(self.directory / "train"), crnn_steps=2)
        baselines.detect_events("crnn-knn", self.recordings[0])
        tasks: dict[str, Task] = {
            "crnn-knn": lambda: [baselines.detect_events("crnn-knn", recording) for recording in self.recordings],
            "crnn": lambda: [baselines.detect_events("crnn", recording) for recording in self.recordings],
            "`Batch`": lambda: list(Batch(self.monitor, self.paths)),
            "`detect` on each file": lambda: [self.monitor.detect(path) for path in self.paths],
        }
        pairs = [("crnn-knn", "`Batch`"), ("crnn-knn", "`detect` on each file"), ("crnn", "`Batch`")]
        if HAS_TORCHSCRIPT:
            tasks["TorchScript"] = self._create_torchscript_task()
            pairs.append(("crnn", "TorchScript"))
        yield from self._compare_tasks(tasks, pairs)

    def compare_with_fft(self) -> Iterator[Comparison]:
        monitor = self.monitor
        frames = torch.from_numpy(self.samples).unfold(0, monitor.design.bands.window, monitor.design.bands.hop)
        tasks: dict[str, Task] = {
            "`detect`": lambda: monitor.detect(self.samples, monitor.sample_rate),
            "no reasons": lambda: list(analyze_audio(monitor, self.samples, monitor.sample_rate, explain=False)),
            "`rfft`": lambda: torch.fft.rfft(frames),
        }
        yield from self._compare_tasks(tasks, [("`detect`", "`rfft`"), ("no reasons", "`rfft`")])

    def compare_clips_with_file(self) -> Iterator[Comparison]:
        """The time of the command includes its start-up."""
        sample_rate = self.monitor.sample_rate
        clips = np.resize(self.samples, [self.clip_count, sample_rate])
        with tempfile.TemporaryDirectory() as clip_directory, tempfile.TemporaryDirectory() as file_directory:
            for index, clip in enumerate(clips):
                soundfile.write(Path(clip_directory, f"clip{index}.wav"), clip, sample_rate)
            soundfile.write(Path(file_directory, "all.wav"), clips.ravel(), sample_rate)
            for interface, detect in (("`Batch`", self._run_batch), ("`mdetorch detect`", self._run_command)):
                name = f"{interface} on {self.clip_count:,} clips"
                tasks = {name: partial(detect, clip_directory), "one file": partial(detect, file_directory)}
                yield from self._compare_tasks(tasks, [(name, "one file")])

    def _compare_tasks(self, tasks: Mapping[str, Task], pairs: Sequence[tuple[str, str]]) -> Iterator[Comparison]:
        seconds = measure_best_seconds(tasks, self.round_count, get_cpu_seconds)
        for first, second in pairs:
            yield Comparison(f"{first} / {second}", seconds[first], seconds[second])

    def _create_torchscript_task(self) -> Task:
        model = export_torchscript(self.monitor)

        def detect_files() -> None:
            with torch.jit.optimized_execution(False):
                for path in self.paths:
                    model.detect(torch.from_numpy(read_mono(path)[0]))

        return detect_files

    def _run_batch(self, directory: str) -> None:
        list(Batch(self.monitor, directory))

    def _run_command(self, directory: str) -> None:
        command = [sys.executable, "-m", "mdetorch", "detect", str(self.model_path), directory]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--models", nargs="+", required=True, metavar="SET=MODEL", help="a monitor for each data set")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument("--clips", type=int, default=2000, help="the number of files of 1 s (%(default)s)")
    add_rounds_option(parser, 3)


def run_command(arguments: Namespace) -> None:
    torch.set_num_threads(1)
    print_header(["Data set", "Comparison", "First, CPU s", "Second, CPU s", "Ratio"], 2)
    for argument in arguments.models:
        name, separator, model = argument.partition("=")
        if not separator:
            raise BenchmarkError(f"--models takes SET=MODEL, but got {argument}.")
        benchmark = DetectionBenchmark(
            find_dataset(arguments.data, name), Path(model), arguments.rounds, arguments.clips
        )
        parts = {
            "baselines": benchmark.compare_with_baselines,
            "fft": benchmark.compare_with_fft,
            "clips": benchmark.compare_clips_with_file,
        }
        for part in arguments.parts:
            for description, first, second in parts[part]():
                print_row([name, description, f"{first:.4f}", f"{second:.4f}", f"{first / second:.2f}"])
