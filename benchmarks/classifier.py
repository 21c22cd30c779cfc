"""Cross-validate classifiers over the folds of a clip table.

default     the default classifier, its kernel systems alone, and its HMM systems alone
paper       the paper's mixtures of experts
irregular   withhold a fifth of the classes from each fold's training, and count the clips that are rejected
files       time 2,000 files of 1 s against the same audio in longer files

A row of the first two has what `mdetorch train TABLE OVERRIDES classifier.test_fold=all` reports. Rows that differ only
in their mixture share their systems. With --draws, settings are drawn at random from wide ranges, and each fold uses
the draw with the best out-of-fold accuracy on its own training clips.
"""

import random
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
import soundfile

import mdetorch
from benchmarks.cli import add_overrides_option
from benchmarks.speed.timing import measure_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.classifier import Classifier
from mdetorch.evaluation.classifier import evaluate_spectrograms
from mdetorch.evaluation.classifier_metrics import pool_fold_metrics
from mdetorch.events import IRREGULAR
from mdetorch.inference.clips import load_spectrogram
from mdetorch.io.audio import read_audio
from mdetorch.io.clips import Clip, find_clips
from mdetorch.io.options import DataOptions
from mdetorch.training.classifier.config import ClassifierTrainingConfig
from mdetorch.training.classifier.dataset import (
    ClipDataset,
    cache_spectrograms,
    infer_clip_filterbank_config,
    read_cached_spectrogram,
)
from mdetorch.training.classifier.fitting import ClassifierFitter, FittedSystems
from mdetorch.training.classifier.train import collect_labels, compute_validation_metrics, select_test_folds
from mdetorch.training.composition import load_run_config

FAMILIES = {  # the overrides of each row
    "default": [
        "task=classify",
        "task=classify classifier.hmm.most_systems=0",
        "task=classify classifier.kernel.summaries=[]",
    ],
    "paper": [
        "experiment=moe_a",
        "experiment=moe_b",
        "experiment=moe_a classifier.mixture.gate=soft",
        "experiment=moe_a classifier.posterior=paper",
    ],
}
SEARCH_SPACE: dict[str, Sequence[object]] = {
    "features.sample_rate": [16_000, 22_050, 32_000, 44_100],
    "features.hop_ms": [6, 8, 12, 16, 20],
    "features.bands": [32, 48, "null"],
    "classifier.hmm.iterations": [3, 4, 6, 10],
    "classifier.hmm.variance_floor": [0.02, 0.05, 0.1, 0.2, 0.5, 1],
    "classifier.hmm.segment_frames": [40, 60, 80, 120, 160],
    "classifier.hmm.shrinkage": [0.05, 0.1, 0.2, 0.5, 1, 2],
    "classifier.kernel.ridge": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1],
    "classifier.mixture.hidden": [4, 8, 16, 32],
    "classifier.mixture.steps": [40, 80, 160, 320],
    "classifier.mixture.learning_rate": [0.01, 0.03, 0.1],
    "classifier.mixture.restraint": [0.1, 0.3, 1, 3, 10],
}
REJECTION_FRACTIONS = (0.02, 0.05, 0.2)
TIMED_AUDIO_SECONDS = 2000
HEADINGS = [
    *("Overrides", "Accuracy", "By fold", "System selected by validation", "Best system on each test fold"),
    *("Mean system", "Gate error", "Seconds to train a fold"),
]

type FoldMetrics = dict[str, Any]  # as in metrics.json, with `validation` and, for a timed row, `seconds`


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", type=Path, help="a clip table with the columns path, label and fold")
    parser.add_argument("--mode", choices=[*FAMILIES, "irregular", "files"], default="default")
    parser.add_argument("--draws", type=int, help="nested cross-validation over this many random settings")
    add_overrides_option(parser)


def run_command(arguments: Namespace) -> None:
    clips = find_clips(arguments.table, DataOptions())
    if arguments.mode == "irregular":
        print_rejection_rates(clips, arguments.overrides)
    elif arguments.mode == "files":
        print_file_overhead(clips, arguments.overrides)
    elif arguments.draws:
        print_nested_validation(clips, FAMILIES[arguments.mode], arguments.overrides, arguments.draws)
    else:
        results = cross_validate(clips, FAMILIES[arguments.mode], arguments.overrides)
        print_header(HEADINGS)
        for row, folds in results.items():
            _print_folds(f"`{row}`", folds)


def cross_validate(clips: list[Clip], rows: Sequence[str], overrides: Sequence[str]) -> dict[str, list[FoldMetrics]]:
    """The first row is timed, including the reading of the clips. The others reuse its systems where they can."""
    configs = [load_run_config([*row.split(), "classifier.test_fold=all", *overrides]) for row in rows]
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        start = time.perf_counter()
        filterbank_config = infer_clip_filterbank_config(clips, configs[0].features)
        cache_paths = cache_spectrograms(clips, filterbank_config, None, Path(name, "spectrograms"), True)
        reading_seconds = time.perf_counter() - start
        fitters = [ClassifierFitter(filterbank_config, None, config, Path(name), True) for config in configs]
        first_config = fitters[0].config
        for fold_index, fold in enumerate(select_test_folds(clips, first_config.test_fold)):
            training_clips = [clip for clip in clips if clip.fold != fold]
            test_clips = [clip for clip in clips if clip.fold == fold]
            labels = collect_labels(training_clips, None)
            inner_folds = first_config.inner_folds
            dataset = ClipDataset.from_clips(training_clips, labels, cache_paths, inner_folds, configs[0].seed)
            start = time.perf_counter()
            shared_systems = fitters[0].fit_systems(dataset, str(fold_index))
            for row_index, (row, fitter) in enumerate(zip(rows, fitters, strict=True)):
                if fitter.config.posterior == first_config.posterior:
                    systems = _select_systems(shared_systems, fitter.config)
                else:
                    systems = fitter.fit_systems(dataset, str(fold_index))
                result = fitter.fit_mixture(systems, dataset, f"{fold_index}-{row_index}")
                metrics: FoldMetrics = {}
                if row_index == 0:
                    metrics["seconds"] = time.perf_counter() - start + reading_seconds
                metrics["validation"] = compute_validation_metrics(result, training_clips)
                spectrograms = (read_cached_spectrogram(cache_paths[clip]) for clip in test_clips)
                results[row].append(evaluate_spectrograms(result.classifier, test_clips, spectrograms) | metrics)
    return results


def print_nested_validation(clips: list[Clip], rows: Sequence[str], overrides: Sequence[str], draw_count: int) -> None:
    """The single system that validation selects may come from another draw than the mixture."""
    print_header(HEADINGS)
    results = []
    for draw_index in range(draw_count):
        rng = random.Random(draw_index)
        settings = [f"{key}={rng.choice(values)}" for key, values in SEARCH_SPACE.items()]
        results.append(cross_validate(clips, rows, [*settings, f"seed={draw_index + 1}", *overrides]))
        for row, folds in results[-1].items():
            _print_folds(f"`{row}`, draw {draw_index}", folds)
    for row in rows:
        selected_folds = []
        for draws in zip(*(result[row] for result in results), strict=True):
            best_mixture = max(draws, key=lambda metrics: metrics["validation"]["accuracy"])
            best_system = max(draws, key=lambda metrics: metrics["validation"]["picked_system"]["accuracy"])
            selected_folds.append(best_mixture | {"picked_system": best_system["picked_system"]})
        _print_folds(f"`{row}`, draw selected in each fold", selected_folds)


def print_rejection_rates(clips: Sequence[Clip], overrides: Sequence[str]) -> None:
    rejected_flags = defaultdict(list)  # by the fraction, and whether the clip's class was withheld
    folds = select_test_folds(clips, "all")
    for fold_index, fold in enumerate(folds):
        withheld_labels = collect_labels(clips, None)[fold_index :: len(folds)]
        test_clips = [clip for clip in clips if clip.label in withheld_labels or clip.fold == fold]
        model = _train_classifier([clip for clip in clips if clip not in test_clips], overrides)
        spectrograms = [load_spectrogram(model.front_end, clip.path) for clip in test_clips]
        for fraction in REJECTION_FRACTIONS:
            for clip, prediction in zip(test_clips, model.classify_spectrograms(spectrograms, fraction), strict=True):
                rejected_flags[fraction, clip.label in withheld_labels].append(prediction.label == IRREGULAR)
    print_header(["`--irregular`", "Known classes rejected, %", "Withheld classes rejected, %"])
    for fraction in REJECTION_FRACTIONS:
        rates = [100 * mean(rejected_flags[fraction, is_withheld]) for is_withheld in (False, True)]
        print_row([fraction, *(f"{rate:.1f}" for rate in rates)])


def print_file_overhead(clips: Sequence[Clip], overrides: Sequence[str]) -> None:
    """The classifier processes at most 30 s of a file, so only the first two rows do the same work."""
    model = _train_classifier(clips, overrides)
    samples = np.concatenate([read_audio(clip.path, model.sample_rate)[0] for clip in clips])
    samples = np.resize(samples, TIMED_AUDIO_SECONDS * model.sample_rate).clip(-1, 1)
    print_header(["Files", "CPU seconds"])
    for file_count in (TIMED_AUDIO_SECONDS, 80, 1):
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"{index}.wav") for index in range(file_count)]
            for path, part in zip(paths, np.split(samples, file_count), strict=True):
                soundfile.write(path, part, model.sample_rate)
            seconds = measure_seconds(partial(model.classify_many, paths), time.process_time)
        print_row([f"{file_count:,} of {TIMED_AUDIO_SECONDS // file_count:,} s", f"{seconds:.1f}"])


def _train_classifier(clips: Sequence[Clip], overrides: Sequence[str]) -> Classifier:
    rows = [(clip.path.resolve(), clip.label, clip.group) for clip in clips]
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "clips.csv")
        pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv(table_path, index=False)
        model = mdetorch.train(table_path, "task=classify", *overrides)
    assert isinstance(model, Classifier)
    return model


def _select_systems(systems: FittedSystems, config: ClassifierTrainingConfig) -> FittedSystems:
    """Remove the HMM systems or the kernel systems, if `config` disables them."""
    hmm_count = len(systems.hmms)
    if config.hmm.most_systems == 0:
        return systems._replace(hmms=[], scores=systems.scores[..., hmm_count:], candidates={})
    if not config.kernel.summaries:
        scores = systems.scores[..., :hmm_count]
        return systems._replace(kernels=[], joint_weights=systems.joint_weights[:0], scores=scores)
    return systems


def _print_folds(name: str, folds: list[FoldMetrics]) -> None:
    metrics = pool_fold_metrics(folds)
    mean_system_accuracy = mean(mean(system["accuracy"] for system in fold["systems"].values()) for fold in folds)
    print_row(
        [
            name,
            f"{metrics['accuracy']:.2f}",
            ", ".join(f"{fold['accuracy']:.2f}" for fold in folds),
            f"{metrics['picked_system']['accuracy']:.2f}",
            f"{metrics['best_system']['accuracy']:.2f}",
            f"{mean_system_accuracy:.2f}",
            f"{metrics['gate_error']:.2f}" if "gate_error" in metrics else "",
            f"{mean(fold['seconds'] for fold in folds):.0f}" if "seconds" in folds[0] else "",
        ]
    )
