"""Time the reading of label files against pandas, and of each audio format against `ffmpeg -f null`.

Times are CPU seconds on one thread, with the files in the page cache. The audio part needs ffmpeg.
"""

import resource
import shutil
import subprocess
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile

from benchmarks import BenchmarkError
from benchmarks.speed.timing import Task, add_rounds_option, get_cpu_seconds, measure_best_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.io.audio import read_blocks
from mdetorch.io.labels import read_labels
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

SAMPLE_RATE = 48_000
WARM_UP_SECONDS = 120
FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-threads", "1"]
VIDEO_OPTIONS = ["-f", "lavfi", "-i", "testsrc=size=160x120:rate=5", "-shortest", "-c:v", "mpeg4"]
ENCODER_OPTIONS = {
    "16-bit.wav": [],
    "24-bit.wav": ["-c:a", "pcm_s24le"],
    "audio.flac": [],
    "audio.ogg": ["-c:a", "libvorbis"],
    "audio.opus": ["-compression_level", "0"],
    "audio.mp3": ["-b:a", "128k"],
    "audio.m4a": ["-aac_coder", "fast"],
    "audio.aac": ["-aac_coder", "fast"],
    "video.mp4": [*VIDEO_OPTIONS, "-aac_coder", "fast"],
}


class LabelFormat(NamedTuple):
    name: str
    header: str
    row_template: str


LABEL_FORMATS = [
    LabelFormat("Audacity", "", "{onset:.6f}\t{offset:.6f}\t{label}\n"),
    LabelFormat(
        "Raven",
        "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\n",
        "{index}\tSpectrogram 1\t1\t{onset:.6f}\t{offset:.6f}\t0\t900\t{label}\n",
    ),
]


class DecodingCost(NamedTuple):
    cpu_seconds: float
    memory_growth_mb: float


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--parts", nargs="+", choices=["labels", "audio"], default=["labels", "audio"])
    parser.add_argument("--files", type=int, default=10_000, help="label files of each format (%(default)s)")
    parser.add_argument("--rows", type=int, default=999_999, help="of the label table (%(default)s)")
    parser.add_argument("--seconds", type=int, default=3600, help="of audio in each format (%(default)s)")
    add_rounds_option(parser, 3)


def run_command(arguments: Namespace) -> None:
    if "audio" in arguments.parts and not shutil.which("ffmpeg"):
        raise BenchmarkError("The audio part needs ffmpeg on the PATH. Install it, or pass --parts labels.")
    with tempfile.TemporaryDirectory() as name:
        if "labels" in arguments.parts:
            print_header(["Labels", "mdetorch, s", "pandas.read_csv, s", "With matching to recordings, s"])
            for label_format in LABEL_FORMATS:
                print_label_file_times(Path(name, label_format.name), label_format, arguments.files, arguments.rounds)
            print_label_table_times(Path(name, "table.csv"), arguments.rows, arguments.rounds)
        if "audio" in arguments.parts:
            print_audio_times(Path(name), arguments.seconds, arguments.rounds)


def print_label_file_times(directory: Path, label_format: LabelFormat, file_count: int, round_count: int) -> None:
    directory.mkdir()
    text = label_format.header + "".join(
        label_format.row_template.format(
            index=index, onset=index / 10, offset=index / 10 + 0.05, label=f"class {index % 3}"
        )
        for index in range(10)
    )
    paths = [directory / f"{index}.txt" for index in range(file_count)]
    for path in paths:
        path.write_text(text)
        soundfile.write(path.with_suffix(".wav"), np.zeros(1000), 1000)
    tasks: dict[str, Task] = {
        "mdetorch": partial(_read_each, partial(read_labels, options=DataOptions()), paths),
        "pandas": partial(_read_each, partial(pd.read_csv, sep="\t"), paths),
        "matching": partial(find_recordings, directory, DataOptions()),
    }
    print_row([f"{file_count:,} {label_format.name} files of ten events", *_format_times(tasks, round_count)])


def print_label_table_times(path: Path, row_count: int, round_count: int) -> None:
    with path.open("w") as file:
        file.write("file,onset,offset,label\n")
        for index in range(row_count):
            onset = index % 100 / 100
            file.write(f"{index // 100}.wav,{onset:.6f},{onset + 0.005:.6f},class {index % 3}\n")
    tasks: dict[str, Task] = {
        "mdetorch": partial(read_labels, path, DataOptions()),
        "pandas": partial(pd.read_csv, path),
    }
    print_row([f"One table of {row_count:,} rows", *_format_times(tasks, round_count), ""])


def print_audio_times(directory: Path, seconds: int, round_count: int) -> None:
    print_header([f"{seconds:,} s at 48 kHz, mono", "mdetorch, s", "ffmpeg, s", "Ratio", "Memory growth, MB"])
    source = f"anoisesrc=duration={seconds}:color=pink:sample_rate={SAMPLE_RATE}:amplitude=0.2:seed=0"
    for name, options in ENCODER_OPTIONS.items():
        path = directory / name
        subprocess.run([*FFMPEG, "-f", "lavfi", "-i", source, *options, path], check=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:  # a new process has its own peak memory
            cost = executor.submit(_measure_decoding, path, seconds, round_count).result()
        run_ffmpeg = partial(subprocess.run, [*FFMPEG, "-i", str(path), "-vn", "-f", "null", "-"], check=True)
        ffmpeg_seconds = measure_best_seconds({name: run_ffmpeg}, round_count, get_cpu_seconds)[name]
        values = [cost.cpu_seconds, ffmpeg_seconds, cost.cpu_seconds / ffmpeg_seconds]
        print_row([name, *(f"{value:.2f}" for value in values), f"{cost.memory_growth_mb:.0f}"])
        path.unlink()


def _measure_decoding(path: Path, seconds: int, round_count: int) -> DecodingCost:
    """The memory growth is that of the peak, after the first `WARM_UP_SECONDS` have been decoded."""

    def decode_file(stop: float | None = None) -> None:
        decoded_seconds = sum(block.shape[1] for block in read_blocks(path, stop=stop)) / SAMPLE_RATE
        if abs(decoded_seconds - (stop or seconds)) >= 1:
            raise BenchmarkError(f"{path.name} decoded to {decoded_seconds:.1f} s instead of {stop or seconds} s.")

    decode_file(min(WARM_UP_SECONDS, seconds))
    initial_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cpu_seconds = measure_best_seconds({path.name: decode_file}, round_count, get_cpu_seconds)[path.name]
    return DecodingCost(cpu_seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kb) / 1000)


def _format_times(tasks: Mapping[str, Task], round_count: int) -> list[str]:
    return [f"{seconds:.2f}" for seconds in measure_best_seconds(tasks, round_count, get_cpu_seconds).values()]


def _read_each(read_file: Callable[[Path], object], paths: Sequence[Path]) -> None:
    for path in paths:
        read_file(path)
