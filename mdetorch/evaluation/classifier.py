"""Evaluates a classifier on labelled clips."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mdetorch.classifier import Classifier
from mdetorch.classifier.batching import map_batches
from mdetorch.evaluation.classifier_metrics import compute_classifier_metrics, predict_classes
from mdetorch.inference.clips import load_spectrogram
from mdetorch.io.clips import Clip
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.messages import create_progress_bar


def evaluate_classifier(classifier: Classifier, clips: Sequence[Clip], channel: int | None = None) -> dict[str, Any]:
    """Classify `clips`, and return the contents of metrics.json. One error lists all of the unreadable clips."""
    return evaluate_spectrograms(classifier, clips, _load_spectrograms(classifier, clips, channel))


@torch.no_grad()
def evaluate_spectrograms(
    classifier: Classifier, clips: Sequence[Clip], spectrograms: Iterable[Tensor]
) -> dict[str, Any]:
    """Like `evaluate_classifier`, given the front end's output for each clip."""
    scores = torch.stack(list(map_batches(classifier.compute_system_scores, spectrograms)))
    class_indices = {label: index for index, label in enumerate(classifier.labels)}
    true_classes = torch.tensor([class_indices.get(clip.label, 0) for clip in clips], device=scores.device)
    return compute_classifier_metrics(classifier, clips, predict_classes(classifier.mixture, scores, true_classes))


def _load_spectrograms(classifier: Classifier, clips: Sequence[Clip], channel: int | None) -> Iterator[Tensor]:
    errors = ErrorCollector()
    for clip in create_progress_bar(clips, unit="clip", delay=2, leave=False):
        with errors.catch_errors():
            yield load_spectrogram(classifier.front_end, clip.path, channel=channel)
    errors.raise_errors()
