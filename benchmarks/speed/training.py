"""Time training against a baseline: the CRNN, or the autoencoder for data without labelled events.

Both times start from the files and exclude imports. The time of mdetorch includes validation and the report.
"""

import importlib
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial

from benchmarks.baselines import anomaly, supervised
from benchmarks.cli import add_data_argument, add_overrides_option
from benchmarks.datasets import find_dataset
from benchmarks.monitors import train_monitor
from benchmarks.recordings import Recording, list_classes, read_split
from benchmarks.speed.timing import measure_seconds
from benchmarks.tables import print_header, print_row

LAZY_MODULES = ("mdetorch.training.run", "mdetorch.training.monitor.train", "mdetorch.dtw.fused")


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--sets", nargs="+", default=["finch", "office", "motor", "drone"], metavar="NAME")
    add_overrides_option(parser)


def run_command(arguments: Namespace) -> None:
    for module in LAZY_MODULES:
        importlib.import_module(module)
    print_header(["Data set", "Baseline", "Baseline, s", "mdetorch, s", "Ratio"], 2)
    for name in arguments.sets:
        directory = find_dataset(arguments.data, name) / "train"
        recordings = read_split(directory)
        baseline = "CRNN" if list_classes(recordings) else "Autoencoder"
        seconds = measure_seconds(partial(train_monitor, directory, arguments.overrides))
        baseline_seconds = measure_seconds(partial(_train_baseline, baseline, recordings))
        print_row([name, baseline, f"{baseline_seconds:.1f}", f"{seconds:.1f}", f"{baseline_seconds / seconds:.1f}"])


def _train_baseline(name: str, recordings: Sequence[Recording]) -> None:
    if name == "CRNN":
        supervised.train_crnn(supervised.TrainingSet(recordings))
    else:
        anomaly.fit_autoencoder(anomaly.split_spectrograms(recordings).training)
