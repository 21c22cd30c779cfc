"""The jobs of the accuracy benchmark: training one system on one case, and scoring it on that case's splits."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import baselines, scoring
from benchmarks.baselines import Detector, anomaly, birdnet, supervised
from benchmarks.cache import Cache, identify_code, identify_recordings
from benchmarks.datasets import Case, read_under_condition
from benchmarks.monitors import configure_worker, run_monitor, train_on_recordings, train_without_validation
from benchmarks.scoring import Metrics, score_outputs

MDETORCH = "mdetorch"
BIRDNET = "birdnet"
BASELINES_BY_TABLE = {
    "labelled": supervised.BASELINES,
    "places": tuple(anomaly.BASELINES),
    "machines": tuple(anomaly.BASELINES),
    "surveys": (*supervised.BASELINES, BIRDNET),
    "dcase": tuple(anomaly.BASELINES),
}
NORMAL_ONLY_TABLES = ("places", "machines", "dcase")


class Result(NamedTuple):
    """The metrics of one system on one split of a case. `condition` is empty for the unaltered audio."""

    table: str
    dataset: str
    case: str
    split: str
    condition: str
    system: str
    seed: int
    metrics: Metrics


def evaluate_mdetorch(
    case: Case, seed: int, overrides: Sequence[str], conditions: Sequence[str], full_training: bool, cache: Cache
) -> list[Result]:
    """Train a monitor, and score it on each split: unaltered, and under each of `conditions`.

    Unless `full_training` is set, a normal-only monitor is trained without validation.
    """
    configure_worker()
    table = case.spec.table
    overrides = [f"seed={seed}", *overrides]
    if table == "surveys":
        overrides = ["experiment=survey", *overrides]
    train = train_without_validation if table in NORMAL_ONLY_TABLES and not full_training else train_on_recordings
    monitor = train(cache.decode_recordings(case.train), overrides)
    results = []
    for split, originals in case.splits.items():
        for condition in ["", *conditions]:
            recordings = read_under_condition(originals, condition, cache) if condition else originals
            recordings = cache.decode_recordings(recordings)
            metrics = score_outputs(recordings, run_monitor(monitor, recordings))
            results.append(Result(table, case.dataset, case.name, split, condition, MDETORCH, seed, metrics))
    return results


def evaluate_baselines(case: Case, names: Sequence[str], birdnet_path: Path | None, cache: Cache) -> list[Result]:
    """Score the baselines `names`, with seed 0, on each unaltered split. Only uncached results need training."""
    configure_worker()
    train = cache.decode_recordings(case.train)
    supervised_baselines = supervised.SupervisedBaselines(train)
    detectors: dict[str, Detector] = {}

    def create_detector(name: str) -> Detector:
        if name in anomaly.BASELINES:
            return anomaly.fit_detector(name, train)
        if name == BIRDNET:
            assert birdnet_path is not None
            return birdnet.fit_detector(birdnet_path, train)
        return partial(supervised_baselines.detect_events, name)

    def compute_metrics(name: str, split: str) -> Metrics:
        if name not in detectors:
            detectors[name] = create_detector(name)
        recordings = cache.decode_recordings(case.splits[split])
        return score_outputs(recordings, list(map(detectors[name], recordings)))

    code_version = identify_code(baselines, anomaly, birdnet, supervised, scoring)
    results = []
    for split, recordings in case.splits.items():
        data_version = identify_recordings(case.train), identify_recordings(recordings)
        for name in names:
            model_name = str(birdnet_path) if name == BIRDNET else None
            key = [name, model_name, code_version, data_version]
            metrics = cache.get_json("baselines", key, partial(compute_metrics, name, split))
            results.append(Result(case.spec.table, case.dataset, case.name, split, "", name, 0, metrics))
    return results
