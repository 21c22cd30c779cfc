"""Train monitors on weak labels alone.

office   event F1, after training on the list of classes in each 5 s piece of train/
turaco   cross-validated accuracy over clips; a clip is predicted positive if it has an event
"""

import csv
import statistics
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.cli import add_data_argument, add_overrides_option, add_seeds_option
from benchmarks.conditions import write_condition
from benchmarks.datasets import find_dataset
from benchmarks.monitors import run_monitor, train_monitor
from benchmarks.recordings import BACKGROUND, list_classes, read_split
from benchmarks.scoring import score_outputs
from benchmarks.tables import print_header, print_row
from mdetorch.monitor import Monitor

METRIC_NAMES = {"office": "Event F1", "turaco": "Accuracy"}


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--sets", nargs="+", choices=METRIC_NAMES, default=list(METRIC_NAMES), help="default: both")
    parser.add_argument("--split", choices=["dev", "test"], default="dev", help="dev omits the last fold of turaco")
    add_seeds_option(parser, 1)
    add_overrides_option(parser)


def run_command(arguments: Namespace) -> None:
    print_header(["Data set", "Metric", "Mean", "By seed"], 2)
    for name in arguments.sets:
        measure = measure_event_f1 if name == "office" else measure_clip_accuracy
        directory = find_dataset(arguments.data, name).resolve()
        values = [
            measure(directory, arguments.split, [f"seed={seed}", *arguments.overrides]) for seed in arguments.seeds
        ]
        by_seed = ", ".join(f"{value:.1f}" for value in values)
        print_row([name, METRIC_NAMES[name], f"{statistics.mean(values):.1f}", by_seed])


def measure_event_f1(directory: Path, split: str, overrides: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as name:
        write_condition(read_split(directory / "train"), "pieces", Path(name))
        labels = {piece.path: list_classes([piece]) for piece in read_split(Path(name))}
        for path in labels:
            path.with_suffix(".txt").unlink()
        monitor = train_on_weak_labels(labels, overrides)
    recordings = read_split(directory / split)
    return score_outputs(recordings, run_monitor(monitor, recordings))["event_f1"]


def measure_clip_accuracy(directory: Path, split: str, overrides: Sequence[str]) -> float:
    clips = list(csv.DictReader((directory / "clips.csv").read_text().splitlines()))
    if split != "test":
        last_fold = max(clip["fold"] for clip in clips)
        clips = [clip for clip in clips if clip["fold"] != last_fold]
    correct_flags = []
    for fold in sorted({clip["fold"] for clip in clips}):
        labels = {directory / clip["path"]: [clip["label"]] for clip in clips if clip["fold"] != fold}
        monitor = train_on_weak_labels(labels, ["experiment=survey", *overrides])
        for clip in clips:
            if clip["fold"] == fold:
                has_event = bool(monitor.detect(directory / clip["path"]))
                correct_flags.append(has_event == (clip["label"] != BACKGROUND))
    return 100 * statistics.mean(correct_flags)


def train_on_weak_labels(labels: Mapping[Path, Sequence[str]], overrides: Iterable[str]) -> Monitor:
    rows = [f"{path}\t{','.join(classes)}\n" for path, classes in labels.items()]
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "weak.tsv")
        table_path.write_text("filename\tevent_labels\n" + "".join(rows), encoding="utf-8")
        return train_monitor(table_path, overrides)
