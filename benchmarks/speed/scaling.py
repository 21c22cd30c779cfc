"""Measure the time and peak memory of every interface at every input size, on synthetic tones.

Each row is a process. A command's time is that of the whole process, and a Python call's excludes imports and model
loading. Training stops after 30 steps per stage, since the cost of a step does not depend on the amount of data. The
default hop is four times the usual one, to make ten hours of audio affordable; --hop-ms 32 gives the usual one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks import BenchmarkError
from benchmarks.recordings import Event, write_events
from benchmarks.speed import scaling_jobs
from benchmarks.speed.scaling_jobs import SAMPLE_RATE, Job, get_command_arguments
from benchmarks.tables import print_header, print_row

SLOT_SECONDS = 1.5  # each slot has one event
WAV_HEADER_BYTES = 44
MANY_CLASSES = 50
SLOW_ROW_PATTERN = re.compile(r"(?!detect).*2,000 files|(?!detect|train).*10 h|.*\.(pt2|onnx)")


class AudioSpec(NamedTuple):
    seconds: float
    file_count: int = 1
    sample_rate: int = SAMPLE_RATE
    suffix: str = "wav"


FORMAT_INPUTS = {
    f"10 min of {suffix.upper()} at {sample_rate // 1000} kHz": AudioSpec(600, 1, sample_rate, suffix)
    for suffix, sample_rates in {"wav": [96_000], "flac": [8000, 96_000], "mp3": [8000, 48_000]}.items()
    for sample_rate in sample_rates
}
INPUTS = {
    "5 s": AudioSpec(5),
    "5 min": AudioSpec(300),
    "10 min": AudioSpec(600),
    "10 h": AudioSpec(36_000),
    "200 files": AudioSpec(SLOT_SECONDS, 200),
    "2,000 files": AudioSpec(SLOT_SECONDS, 2000),
    **FORMAT_INPUTS,
}


class Row(NamedTuple):
    job: str
    interface: str = "command"
    input: str = ""
    class_count: int = 2

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.job, self.interface, self.input, f"{self.class_count} classes"]))


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class ProcessResult(NamedTuple):
    cost: Cost
    stdout: bytes


class Ratio(NamedTuple):
    name: str
    value: float
    limit: float


def create_rows(job: str, command: Sequence[str] = (), python: Sequence[str] = ()) -> list[Row]:
    """Return the rows of `job` for the inputs `command` and `python` of those two interfaces."""
    return [Row(job, "command", name) for name in command] + [Row(job, "Python", name) for name in python]


DURATIONS = ("5 s", "10 min", "10 h")
IMPORT_ROW = Row("import torch")
SHORT_DETECTION_ROW = Row("detect", "command", "5 s")
ROWS = [
    IMPORT_ROW,
    Row("--help"),
    *create_rows("train", [*DURATIONS, "2,000 files"], ["10 min"]),
    Row("train", "command", "10 min", MANY_CLASSES),
    *create_rows("fine-tune", ["10 min"], ["10 min"]),
    *create_rows("detect", [*DURATIONS, "2,000 files", *FORMAT_INPUTS], DURATIONS),
    Row("detect", "command", "10 min", MANY_CLASSES),
    *create_rows("detect with report", ["10 min"]),
    *create_rows("summary", DURATIONS, DURATIONS),
    *create_rows("calibrate", DURATIONS, DURATIONS),
    *create_rows("listen", DURATIONS, ["5 s"]),
    *create_rows("evaluate", ["10 min", "2,000 files"], ["10 min"]),
    *create_rows("evaluate with report", ["10 min", "10 h"]),
    Row("evaluate with report", "command", "10 min", MANY_CLASSES),
    *create_rows("train classifier", ["200 files"]),
    Row("train classifier", "command", "200 files", MANY_CLASSES),
    *create_rows("classify", [*DURATIONS, "2,000 files"], ["5 s"]),
    Row("classify", "command", "5 s", MANY_CLASSES),
    Row("export .pt"),
    Row("export .pt", "Python"),
    Row("export .pt2"),
    Row("export .onnx"),
    *create_rows("exported .pt", python=DURATIONS),
    *create_rows("exported .pt2", python=["10 min"]),
    *create_rows("exported .onnx", python=["10 min"]),
]


class Workspace:
    """Creates each input and model below `directory` when a row first needs it."""

    def __init__(self, directory: Path, hop_ms: int) -> None:
        self.directory = directory
        self.hop_override = f"features.hop_ms={hop_ms}"

    def measure_row(self, row: Row) -> Cost:
        if row == IMPORT_ROW:
            return run_python(["-c", "import torch"]).cost
        output_path = self._get_output_path(row)
        job = Job(row.job, self._prepare_model(row), self._prepare_data(row), str(output_path), self.hop_override)
        shutil.rmtree(output_path, ignore_errors=True)
        if row.interface == "Python":
            result = run_python(["-m", scaling_jobs.__name__, *job])
            return result.cost._replace(**json.loads(result.stdout))
        stdin_path = job.audio_path if row.job == "listen" else None
        return run_python(["-m", "mdetorch", *get_command_arguments(job)], stdin_path).cost

    def _get_output_path(self, row: Row) -> Path:
        return self.directory / self.hop_override / f"{row}{Path(row.job).suffix}"

    def _prepare_data(self, row: Row) -> str:
        directory = self.directory / "inputs" / f"{row.input}, {row.class_count} classes"
        if row.input and not directory.exists():
            write_tones(directory, INPUTS[row.input], row.class_count)
        return str(directory)

    def _prepare_model(self, row: Row) -> str:
        if row.job.startswith(("train", "--help")):
            return ""
        if row.job.startswith("exported"):
            source = Row(row.job.replace("exported", "export"))
        elif row.job == "classify":
            source = Row("train classifier", "command", "200 files", row.class_count)
        else:  # calibration skips the model's training audio, so its model is trained on another input
            source = Row("train", "command", "5 min" if row.job == "calibrate" else "10 min", row.class_count)
        if not self._get_output_path(source).exists():
            self.measure_row(source)
        return str(self._get_output_path(source))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("patterns", metavar="PATTERN", nargs="*", help="selects rows: '^detect, command, 10 (min|h)'")
    parser.add_argument("--all", action="store_true", help="add the slow rows: the largest inputs, .pt2 and .onnx")
    parser.add_argument("--hop-ms", type=int, default=128, help="the hop of the monitors (%(default)s)")
    parser.add_argument("--workspace", type=Path, metavar="DIRECTORY", help="keep and reuse the inputs and models")
    parser.add_argument("--cpu-time", action="store_true", help="compute the ratios from CPU time, for a busy machine")


def run_command(arguments: Namespace) -> None:
    if arguments.patterns:
        rows = [row for row in ROWS if any(re.search(pattern, str(row)) for pattern in arguments.patterns)]
    else:
        rows = [row for row in ROWS if arguments.all or not SLOW_ROW_PATTERN.match(str(row))]
    if not rows:
        raise BenchmarkError(f"No row matches {arguments.patterns}. Rows are named like '{SHORT_DETECTION_ROW}'.")
    costs = {}
    print_header(["Job", "Interface", "Input", "Classes", "Seconds", "CPU seconds", "Peak MB"], 3)
    with tempfile.TemporaryDirectory() as name:
        workspace = Workspace(arguments.workspace or Path(name), arguments.hop_ms)
        for row in rows:
            round_count = 3 if row in (IMPORT_ROW, SHORT_DETECTION_ROW) else 1  # start-up times are noisy
            cost = min(workspace.measure_row(row) for _ in range(round_count))
            costs[row] = cost
            print_row([*row, f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.megabytes:,.0f}"])
    print_header(["Ratio", "Measured", "Limit"])
    for ratio in compute_ratios(costs, arguments.cpu_time):
        verdict = "" if ratio.value <= ratio.limit else " (exceeded)"
        print_row([ratio.name, f"{ratio.value:.2f}", f"{ratio.limit}{verdict}"])


def compute_ratios(costs: Mapping[Row, Cost], use_cpu_time: bool) -> Iterator[Ratio]:
    """Yield each scaling requirement that the measured rows allow to be checked."""
    seconds = {row: cost.cpu_seconds if use_cpu_time else cost.seconds for row, cost in costs.items()}
    if IMPORT_ROW in costs and SHORT_DETECTION_ROW in costs:
        yield Ratio("detect on 5 s / `import torch`, time", seconds[SHORT_DETECTION_ROW] / seconds[IMPORT_ROW], 1.5)
    for row, cost in costs.items():
        short_row = row._replace(input="10 min")
        if row.input != "10 h" or short_row not in costs:
            continue
        name = f"{row.job}, {row.interface}: 10 h"
        yield Ratio(f"{name} / 10 min, time per second of audio", seconds[row] / seconds[short_row] / 60, 1.1)
        if row.job in ("detect", "summary", "calibrate"):
            yield Ratio(f"{name} / 10 min, peak memory", cost.megabytes / costs[short_row].megabytes, 1.1)
        if row.job == "train":
            yield Ratio(f"{name} - 10 min, peak GB", (cost.megabytes - costs[short_row].megabytes) / 1000, 1.0)


def run_python(arguments: Sequence[str], stdin_wav_path: Path | None = None) -> ProcessResult:
    """Run Python with `arguments`, and with the raw samples of `stdin_wav_path` on its standard input."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as stderr, (stdin_wav_path or Path(os.devnull)).open("rb", buffering=0) as stdin:
        stdin.seek(WAV_HEADER_BYTES)
        process = subprocess.Popen([sys.executable, *arguments], stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            stderr.seek(0)
            raise BenchmarkError(f"python {' '.join(arguments)} failed:\n{stderr.read().decode()}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return ProcessResult(Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes), stdout)


def write_tones(directory: Path, spec: AudioSpec, class_count: int) -> None:
    """Write noise with one labelled tone per slot. With several files, each is in the directory of its class."""
    rng = np.random.default_rng(0)
    slot_count = int(spec.seconds / SLOT_SECONDS)
    times = np.arange(round(SLOT_SECONDS * spec.sample_rate), dtype=np.float32) / spec.sample_rate
    tones = [0.2 * np.sin(2 * np.pi * float(frequency) * times) for frequency in np.geomspace(300, 3300, class_count)]
    for file_index in range(spec.file_count):
        parent = directory / f"tone{file_index % class_count}" if spec.file_count > 1 else directory
        parent.mkdir(parents=True, exist_ok=True)
        events = []
        with soundfile.SoundFile(parent / f"{file_index}.{spec.suffix}", "w", spec.sample_rate, 1) as file:
            for slot_index in range(slot_count):
                class_index = (file_index + slot_index) % class_count
                onset = rng.uniform(0.3, 0.5)
                offset = rng.uniform(1.0, 1.2)
                samples = 0.01 * (rng.random(len(times), np.float32) - 0.5)
                span = slice(*times.searchsorted([onset, offset]))
                samples[span] += rng.uniform(0.5, 1) * tones[class_index][span]
                file.write(samples)
                slot_start = slot_index * SLOT_SECONDS
                events.append(Event(slot_start + onset, slot_start + offset, f"tone{class_index}"))
            remaining_sample_count = round((spec.seconds - slot_count * SLOT_SECONDS) * spec.sample_rate)
            file.write(0.01 * (rng.random(remaining_sample_count) - 0.5))
        write_events(parent / f"{file_index}.txt", events)
