"""Train and score monitors, and print each table beside the baselines and the published figures.

A row is the mean over the seeds and the members of a data set. The metrics are defined in benchmarks/scoring.py, and
the conditions in benchmarks/conditions.py. Decoded audio and baseline results are cached; monitors are always trained.
"""

import json
import statistics
import sys
import tomllib
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from tqdm import tqdm

import mdetorch
from benchmarks import BenchmarkError, dcase
from benchmarks.cache import Cache, add_cache_option
from benchmarks.cli import add_data_argument, add_jobs_option, add_overrides_option, add_seeds_option
from benchmarks.conditions import check_condition
from benchmarks.datasets import DATASETS, Case, DatasetSpec, is_available, read_cases
from benchmarks.evaluation import BASELINES_BY_TABLE, BIRDNET, MDETORCH, Result, evaluate_baselines, evaluate_mdetorch
from benchmarks.scoring import Metrics
from benchmarks.tables import print_header, print_row

PUBLISHED_PATH = Path(__file__).with_name("published.toml")


class Column(NamedTuple):
    """A metric's format. A change within either tolerance, in points or as a fraction, is not a regression."""

    heading: str
    decimals: int
    higher_is_better: bool
    absolute_tolerance: float
    relative_tolerance: float = 0.0

    def format_value(self, value: float | None) -> str:
        return "" if value is None else f"{value:.{self.decimals}f}"


COLUMNS = {
    "frame_error": Column("Frame error", 2, False, 0.1, 0.1),
    "event_f1": Column("Event F1", 1, True, 3),
    "class_f1": Column("Class F1", 1, True, 3),
    "irregular_f1": Column("Irregular F1", 1, True, 2),
    "irregular_found": Column("Found", 1, True, 3),
    "false_irregular": Column("Normal time flagged", 2, False, 0.2, 0.15),
    "alarms_per_hour": Column("False alarms per hour", 0, False, 6, 0.2),
    "transient_recall": Column("Transient recall", 1, True, 3),
    "file_auc": Column("File AUC", 1, True, 1.5),
    "file_pauc": Column("File pAUC", 1, True, 1.5),
    "segment_ap": Column("Segment AP", 1, True, 3),
    "segment_f1": Column("Segment F1", 1, True, 3),
}
DECISION_METRICS = ("irregular_found", "alarms_per_hour", "false_irregular", "frame_error", "irregular_f1", "event_f1")
TABLES = {
    "labelled": ("frame_error", "event_f1", "class_f1", "irregular_f1", "false_irregular", "alarms_per_hour"),
    "places": ("transient_recall", "file_auc", *DECISION_METRICS),
    "machines": ("transient_recall", "file_auc", "file_pauc", *DECISION_METRICS),
    "surveys": ("event_f1", "class_f1", "segment_ap", "segment_f1"),
    "dcase": ("file_auc", "file_pauc"),
}


class RowKey(NamedTuple):
    table: str
    dataset: str
    split: str
    condition: str

    @property
    def name(self) -> str:
        return f"{self.dataset}, {self.condition}" if self.condition else self.dataset


class PublishedFigures(NamedTuple):
    """The contents of published.toml. `splits` maps a split and a row name to metrics."""

    release: str
    splits: dict[str, dict[str, Metrics]]

    def get_metrics(self, key: RowKey) -> Metrics:
        return self.splits.get(key.split, {}).get(key.name, {})


type Rows = dict[RowKey, dict[str, Metrics]]  # the mean metrics of each system


def add_arguments(parser: ArgumentParser) -> None:
    add_data_argument(parser)
    selection = parser.add_mutually_exclusive_group()
    table_names = [table for table in TABLES if table != "dcase"]
    selection.add_argument("--tables", nargs="+", choices=table_names, default=table_names, help="default: all")
    selection.add_argument("--sets", nargs="+", metavar="NAME", help="data sets or members: gear, mimii/fan-00")
    selection.add_argument("--dcase", type=Path, nargs="+", metavar="DIRECTORY", help="data in the DCASE task 2 layout")
    parser.add_argument(
        "--splits",
        nargs="+",
        choices=["dev", "test"],
        default=["test"],
        help="default: test; a data set that lacks the split is scored on its other one",
    )
    parser.add_argument(
        "--conditions",
        nargs="*",
        metavar="NAME",
        help="also score altered audio, such as mp3 or whine@-18; without names, each data set's published conditions",
    )
    baseline_names = list(dict.fromkeys(name for names in BASELINES_BY_TABLE.values() for name in names))
    parser.add_argument("--baselines", nargs="*", choices=baseline_names, help="default: all; without names, none")
    parser.add_argument("--birdnet", type=Path, metavar="TFLITE", help="BirdNET 2.4's model, for the survey baseline")
    parser.add_argument("--full-training", action="store_true", help="also validate normal-only monitors, as users do")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every metric of each member and seed")
    parser.add_argument("--check", action="store_true", help="exit with status 1 if a published figure has regressed")
    add_seeds_option(parser, 3)
    add_overrides_option(parser)
    add_jobs_option(parser)
    add_cache_option(parser)


def run_command(arguments: Namespace) -> int:
    for condition in arguments.conditions or []:
        check_condition(condition)
    if BIRDNET in (arguments.baselines or []) and arguments.birdnet is None:
        raise BenchmarkError("The baseline birdnet needs --birdnet TFLITE.")
    cache = Cache(arguments.cache)
    jobs = [job for case in select_cases(arguments, cache) for job in create_jobs(case, arguments, cache)]
    print(f"Measuring mdetorch {mdetorch.__version__} in {Path(mdetorch.__file__).parent}", file=sys.stderr)
    outputs = Parallel(arguments.jobs, return_as="generator")(jobs)
    results = [result for output in tqdm(outputs, total=len(jobs), unit="job", disable=None) for result in output]
    rows = average_results(results)
    published = read_published_figures()
    print_tables(rows, published)
    if arguments.json:
        arguments.json.write_text(json.dumps([result._asdict() for result in results], indent=1))
    if not arguments.check:
        return 0
    regressions = list(find_regressions(rows, published))
    print("\n" + ("\n".join(regressions) or f"No regression from release {published.release}."))
    return 1 if regressions else 0


def select_cases(arguments: Namespace, cache: Cache) -> list[Case]:
    if arguments.dcase:
        sections = [section for root in arguments.dcase for section in dcase.read_sections(root)]
        return [Case(name, name, DatasetSpec("dcase"), train, {"test": test}) for name, train, test in sections]
    for directory in arguments.data:
        if not directory.is_dir():
            raise BenchmarkError(f"DATA {directory} is not a directory.")
    names = arguments.sets
    if names is None:
        if not arguments.data:
            raise BenchmarkError("Give at least one DATA directory, or --dcase.")
        candidates = [name for name, spec in DATASETS.items() if spec.table in arguments.tables]
        names = [name for name in candidates if is_available(arguments.data, name)]
        missing_names = ", ".join(name for name in candidates if name not in names)
        if not names:
            raise BenchmarkError(f"DATA has none of the data sets {missing_names}.")
        if missing_names:
            print(f"Skipped (not in DATA): {missing_names}.", file=sys.stderr)
    return [case for name in names for case in read_cases(arguments.data, name, arguments.splits, cache)]


def create_jobs(case: Case, arguments: Namespace, cache: Cache) -> Iterator[Any]:
    """Yield a joblib job for each seed, and one for all of the baselines."""
    conditions = [] if arguments.conditions is None else arguments.conditions or case.spec.conditions
    for seed in arguments.seeds:
        yield delayed(evaluate_mdetorch)(case, seed, arguments.overrides, conditions, arguments.full_training, cache)
    names = [name for name in BASELINES_BY_TABLE[case.spec.table] if name != BIRDNET or arguments.birdnet]
    if arguments.baselines is not None:
        names = [name for name in names if name in arguments.baselines]
    if names:
        yield delayed(evaluate_baselines)(case, names, arguments.birdnet, cache)


def average_results(results: Iterable[Result]) -> Rows:
    """Average each metric over the seeds and cases in which it is defined."""
    values: dict[tuple[RowKey, str, str], list[float]] = defaultdict(list)
    for result in results:
        key = RowKey(result.table, result.dataset, result.split, result.condition)
        for metric, value in result.metrics.items():
            values[key, result.system, metric].append(value)
    rows: Rows = {}
    for (key, system, metric), metric_values in values.items():
        rows.setdefault(key, {}).setdefault(system, {})[metric] = statistics.fmean(metric_values)
    return rows


def read_published_figures() -> PublishedFigures:
    return PublishedFigures(**tomllib.loads(PUBLISHED_PATH.read_text(encoding="utf-8")))


def print_tables(rows: Rows, published: PublishedFigures) -> None:
    for table, metric_names in TABLES.items():
        keys = [key for key in rows if key.table == table]
        if not keys:
            continue
        print(f"\n## {table}")
        print_header(["Data set", "Split", "System", *(COLUMNS[name].heading for name in metric_names)], 3)
        for key in keys:
            systems = {MDETORCH: rows[key][MDETORCH], f"published ({published.release})": published.get_metrics(key)}
            for system, metrics in (systems | rows[key]).items():
                if metrics:
                    print_row([key.name, key.split, system, *_format_metrics(metrics, metric_names)])


def find_regressions(rows: Rows, published: PublishedFigures) -> Iterator[str]:
    """Yield a message for each figure that is worse than the published one by more than its tolerance."""
    for key, systems in rows.items():
        for name, expected in published.get_metrics(key).items():
            column = COLUMNS[name]
            actual = systems[MDETORCH][name]
            degradation = expected - actual if column.higher_is_better else actual - expected
            if degradation > max(column.absolute_tolerance, column.relative_tolerance * expected):
                yield (
                    f"Regression in {key.name}: {column.heading} is {column.format_value(actual)}, "
                    f"and was {column.format_value(expected)}."
                )


def _format_metrics(metrics: Metrics, names: Sequence[str]) -> list[str]:
    return [COLUMNS[name].format_value(metrics.get(name)) for name in names]
