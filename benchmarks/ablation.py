"""Measure what DTW and the MDE loss contribute: errors on dev/, as the mean and standard deviation over seeds.

parts     the default monitor without DTW, and without MDE
warping   data on which time warping should matter, with the default encoder and with a single layer
weights   the MDE loss at unequal error costs, against a logistic loss with a tuned threshold
"""

from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from joblib import Parallel, delayed
from torch import Tensor

from benchmarks.cache import Cache, add_cache_option
from benchmarks.cli import add_data_argument, add_jobs_option, add_overrides_option, add_seeds_option
from benchmarks.datasets import prepare_dataset
from benchmarks.monitors import configure_worker, train_monitor, train_on_recordings
from benchmarks.recordings import IGNORE, Recording, read_split
from benchmarks.tables import format_mean_and_deviation, print_header, print_row
from mdetorch.evaluation.monitor import evaluate_monitor
from mdetorch.inference.audio import analyze_audio
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.monitor import Monitor

NO_DTW = ["detector.states=1", "detector.before=0", "detector.after=0"]
ONE_LAYER = ["encoder.dilations=[1]"]
MISS_WEIGHTS = {"miss_weight=5": 5, "miss_weight=0.2": 0.2}
VARIANTS = {  # overrides of monitor.*
    "Default": [],
    "No DTW": NO_DTW,
    "No MDE": ["mde_share=0"],
    "One layer, long DTW": [*ONE_LAYER, "detector.states=6", "detector.before=16", "detector.after=16"],
    "One layer, no DTW": [*ONE_LAYER, *NO_DTW],
    **{variant: [f"loss.{variant}"] for variant in MISS_WEIGHTS},
}
SURVEYS = ("owl",)
FEW_SHOT_SUFFIX = "-few"
FEW_SHOT_EXAMPLE_COUNT = 3
THRESHOLDS = torch.arange(-20, 21) / 2


class Table(NamedTuple):
    datasets: list[str]
    variants: list[str]


TABLES = {
    "parts": Table(["finch-open", "office", "cattle", "owl"], ["Default", "No DTW", "No MDE"]),
    "warping": Table(
        ["order", "tempo", "finch-few"], ["Default", "No DTW", "One layer, long DTW", "One layer, no DTW"]
    ),
    "weights": Table(["cattle", "office"], ["No MDE", *MISS_WEIGHTS]),
}


class Errors(NamedTuple):
    """Percentages of the time. `misses` and `false_positives` are summed over the classes, at each of `THRESHOLDS`."""

    frame_error: float
    misses: Tensor
    false_positives: Tensor


class ClassFrames(NamedTuple):
    """The `scores` [class, frame] of the event classes, and the reference activity `target_mask`."""

    scores: Tensor
    target_mask: Tensor


type ErrorsByRun = Mapping[tuple[str, str], list[Errors]]  # by data set and variant, with an item for each seed


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="replace each table's data sets")
    add_seeds_option(parser, 5)
    add_overrides_option(parser)
    add_jobs_option(parser)
    add_cache_option(parser)


def run_command(arguments: Namespace) -> None:
    tables = {name: Table(arguments.sets or TABLES[name].datasets, TABLES[name].variants) for name in arguments.tables}
    cells = sorted({cell for table in tables.values() for cell in product(table.datasets, table.variants)})
    runs = list(product(cells, arguments.seeds))
    jobs = []
    for (dataset, variant), seed in runs:
        directory = prepare_dataset(arguments.data, dataset.removesuffix(FEW_SHOT_SUFFIX), Cache(arguments.cache))
        overrides = [f"monitor.{override}" for override in ["held_out=0", *VARIANTS[variant]]]
        if dataset in SURVEYS:
            overrides = ["experiment=survey", *overrides]
        overrides += [f"seed={seed}", *arguments.overrides]
        jobs.append(delayed(measure_errors)(directory, dataset.endswith(FEW_SHOT_SUFFIX), overrides))
    errors = defaultdict(list)
    for (cell, _), run_errors in zip(runs, Parallel(arguments.jobs)(jobs), strict=True):
        errors[cell].append(run_errors)
    for name, table in tables.items():
        if name == "weights":
            _print_weighted_errors(table.datasets, errors)
        else:
            _print_frame_errors(table, errors)


def measure_errors(directory: Path, is_few_shot: bool, overrides: Sequence[str]) -> Errors:
    configure_worker()
    if is_few_shot:
        monitor = train_on_recordings(limit_examples(read_split(directory / "train")), overrides)
    else:
        monitor = train_monitor(directory / "train", overrides)
    frames = [_score_class_frames(monitor, recording) for recording in read_split(directory / "dev")]
    scores = torch.cat([part.scores for part in frames], 1)
    target_mask = torch.cat([part.target_mask for part in frames], 1)
    detected_mask = scores > THRESHOLDS[:, None, None]
    metrics = evaluate_monitor(monitor, find_recordings(directory / "dev", DataOptions()).recordings)
    return Errors(
        frame_error=metrics["frame_error"],
        misses=100 * (target_mask & ~detected_mask).sum((1, 2)) / scores.shape[1],
        false_positives=100 * (detected_mask & ~target_mask).sum((1, 2)) / scores.shape[1],
    )


def limit_examples(recordings: Sequence[Recording]) -> list[Recording]:
    """Label all but the first `FEW_SHOT_EXAMPLE_COUNT` events of each class `ignore`."""
    counts: Counter[str] = Counter()
    limited_recordings = []
    for recording in recordings:
        events = []
        for event in recording.events:
            counts[event.label] += 1
            events.append(event if counts[event.label] <= FEW_SHOT_EXAMPLE_COUNT else event._replace(label=IGNORE))
        limited_recordings.append(recording._replace(events=events))
    return limited_recordings


def _score_class_frames(monitor: Monitor, recording: Recording) -> ClassFrames:
    """Frames that have a label other than the monitor's event classes are omitted."""
    classes = list(monitor.label_set.event_classes)
    scores = torch.cat([result.scores for result in analyze_audio(monitor, recording.path, explain=False)], 1)
    scores = scores[[monitor.labels.index(label) for label in classes]]
    times = monitor.frame_times(scores.shape[1])
    target_mask = torch.zeros_like(scores, dtype=torch.bool)
    valid_mask = torch.ones_like(times, dtype=torch.bool)
    for onset, offset, label in recording.events:
        event_mask = (onset <= times) & (times < offset)
        if label in classes:
            target_mask[classes.index(label)] |= event_mask
        else:
            valid_mask &= ~event_mask
    return ClassFrames(scores[:, valid_mask], target_mask[:, valid_mask])


def _print_frame_errors(table: Table, errors: ErrorsByRun) -> None:
    print_header(["Data set", *table.variants])
    for dataset in table.datasets:
        columns = [[run.frame_error for run in errors[dataset, variant]] for variant in table.variants]
        print_row([dataset, *map(format_mean_and_deviation, columns)])


def _print_weighted_errors(datasets: Sequence[str], errors: ErrorsByRun) -> None:
    """An oracle threshold is the best one on the evaluated audio."""
    print_header(["Data set", "`miss_weight`", "MDE", "MDE, oracle threshold", "Logistic, oracle threshold"])
    for dataset, (variant, weight) in product(datasets, MISS_WEIGHTS.items()):
        mde_costs = torch.stack([weight * run.misses + run.false_positives for run in errors[dataset, variant]])
        logistic_costs = torch.stack([weight * run.misses + run.false_positives for run in errors[dataset, "No MDE"]])
        columns = [mde_costs[:, THRESHOLDS == 0].flatten(), mde_costs.amin(1), logistic_costs.amin(1)]
        print_row([dataset, weight, *(format_mean_and_deviation(column.tolist()) for column in columns)])
