"""The training run of a classifier, with an optional test fold or cross-validation."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from mdetorch.classifier import Classifier
from mdetorch.errors import UserError
from mdetorch.evaluation.classifier import evaluate_spectrograms
from mdetorch.evaluation.classifier_metrics import compute_classifier_metrics, pool_fold_metrics
from mdetorch.hmm.candidates import Candidate
from mdetorch.io.clips import Clip
from mdetorch.io.text import fold_case, format_list
from mdetorch.reports.classifier import write_classifier_report
from mdetorch.reports.text import format_classifier_summary
from mdetorch.training.classifier.config import ClassifierTrainingConfig, check_frozen_parts
from mdetorch.training.classifier.dataset import (
    ClipDataset,
    cache_spectrograms,
    describe_clips,
    infer_clip_filterbank_config,
    read_cached_spectrogram,
)
from mdetorch.training.classifier.fitting import ClassifierFitter, FitResult
from mdetorch.training.classifier.groups import resolve_groups
from mdetorch.training.classifier.search import select_topology
from mdetorch.training.config import RunConfig
from mdetorch.training.run_directory import CHECKPOINT_DIRECTORY
from mdetorch.training.trainer import is_rank_zero

logger = logging.getLogger(__name__)


def train_classifier(
    clips: list[Clip], run_config: RunConfig, run_directory: Path, initial_model: Classifier | None
) -> Classifier:
    """Train a classifier, or fine-tune `initial_model`, and write metrics.json and report.html to `run_directory`.

    With `classifier.test_fold=all`, the returned model is trained on all clips after the cross-validation.
    """
    config = cast(ClassifierTrainingConfig, run_config.classifier)
    check_frozen_parts(run_config.freeze)
    logger.info("Found %s", describe_clips(clips))
    test_folds = select_test_folds(clips, config.test_fold)
    # Check the labels and groups of every training set now, before the slow steps.
    for training_clips in [_exclude_fold(clips, fold) for fold in test_folds] or [clips]:
        labels = collect_labels(training_clips, initial_model)
        if config.mixture.groups is not None and initial_model is None:
            resolve_groups(config.mixture.groups, labels)

    if initial_model is None:
        filterbank_config = infer_clip_filterbank_config(clips, run_config.features)
    else:
        filterbank_config = initial_model.front_end.config
    logger.info(
        "The classifier processes %d Hz audio in %d bands, with a hop of %.1f ms.",
        filterbank_config.sample_rate,
        filterbank_config.count,
        1000 * filterbank_config.hop / filterbank_config.sample_rate,
    )
    show_progress = run_config.trainer.get("enable_progress_bar", True) and is_rank_zero()
    channel = run_config.data.channel
    cache_directory = run_directory / CHECKPOINT_DIRECTORY / "spectrograms"
    cache_paths = cache_spectrograms(clips, filterbank_config, channel, cache_directory, show_progress)
    fitter = ClassifierFitter(filterbank_config, initial_model, run_config, run_directory, show_progress)

    def fit_clips(training_clips: Sequence[Clip], stage: str) -> FitResult:
        labels = collect_labels(training_clips, initial_model)
        dataset = ClipDataset.from_clips(training_clips, labels, cache_paths, config.inner_folds, run_config.seed)
        return fitter.fit(dataset, stage)

    fold_metrics = []
    for number, fold in enumerate(test_folds, 1):
        logger.info("Holding out fold %s.", fold)
        result = fit_clips(_exclude_fold(clips, fold), f"mixture-{number}")
        test_clips = [clip for clip in clips if clip.fold == fold]
        spectrograms = (read_cached_spectrogram(cache_paths[clip]) for clip in test_clips)
        fold_metrics.append({"fold": fold} | evaluate_spectrograms(result.classifier, test_clips, spectrograms))

    if config.test_fold is None:
        result = fit_clips(clips, "mixture")
        metrics = compute_validation_metrics(result, clips)
    elif config.test_fold == "all":
        result = fit_clips(clips, "mixture")
        metrics = pool_fold_metrics(fold_metrics)
    else:
        metrics = fold_metrics[0] | {"measured_on": f"fold {test_folds[0]}"}
    metrics["search"] = {name: _summarize_search(candidates) for name, candidates in result.candidates.items()}
    if is_rank_zero():
        write_classifier_report(metrics, run_directory, filterbank_config.sample_rate, channel, run_directory)
        logger.info("%s", format_classifier_summary(metrics))
    return result.classifier


def select_test_folds(clips: Sequence[Clip], test_fold: str | None) -> list[str]:
    """Return the folds that the setting `classifier.test_fold` holds out, in natural order."""
    if test_fold is None:
        return []
    folds = sorted({clip.fold for clip in clips if clip.fold is not None}, key=lambda fold: (len(fold), fold))
    if len(folds) < 2:
        raise UserError("classifier.test_fold needs a table with two folds or more in a column named fold.")
    if test_fold == "all":
        return folds
    if fold_case(test_fold) not in folds:
        raise UserError(f"There is no classifier.test_fold={test_fold}. Choose from {format_list(folds)}, or all.")
    return [fold_case(test_fold)]


def collect_labels(clips: Sequence[Clip], initial_model: Classifier | None) -> list[str]:
    """Return the labels of `initial_model` at their existing indices, followed by the clips' new labels, sorted."""
    known_labels = [] if initial_model is None else initial_model.labels
    labels = known_labels + sorted({clip.label for clip in clips} - set(known_labels))
    if len(labels) < 2:
        raise UserError(
            f"All training clips have the label {labels[0]}, but a classifier needs two classes or more. "
            "To detect anomalies relative to one class, train a monitor."
        )
    return labels


def compute_validation_metrics(result: FitResult, clips: Sequence[Clip]) -> dict[str, Any]:
    """Compute the metrics of the out-of-fold predictions for the training `clips`, with notes on their validity."""
    validated_clips = [clip for clip, is_validated in zip(clips, result.validated_mask, strict=True) if is_validated]
    metrics = compute_classifier_metrics(result.classifier, validated_clips, result.validation_predictions)
    metrics["measured_on"] = "the training clips, out of fold"
    if unvalidated_labels := sorted({clip.label for clip in clips} - {clip.label for clip in validated_clips}):
        metrics["notes"].append(
            f"Trained but not validated, because all their clips are in one group: {format_list(unvalidated_labels)}."
        )
    if len({clip.group for clip in clips}) == len(clips):
        metrics["notes"].append("No clips share a group. If some come from one recording, this accuracy is too high.")
    return metrics


def _exclude_fold(clips: Sequence[Clip], fold: str) -> list[Clip]:
    return [clip for clip in clips if clip.fold != fold]


def _summarize_search(candidates: Sequence[Candidate]) -> dict[str, Any]:
    """Return one class's entry under "search" in metrics.json."""
    description_lengths = {}
    rejection_reasons = {}
    for candidate in candidates:
        if candidate.description_length is None:
            rejection_reasons[str(candidate.topology)] = candidate.rejection_reason
        else:
            description_lengths[str(candidate.topology)] = round(candidate.description_length, 1)
    return {
        "nominee": str(select_topology(candidates)),
        "description_lengths": description_lengths,
        "rejected": rejection_reasons,
    }
