"""A classifier's metrics, in percent: those of the mixture, and those of each of its systems alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdetorch.classifier import Classifier
from mdetorch.classifier.mixture import Mixture
from mdetorch.io.clips import Clip
from mdetorch.io.text import format_list

MAX_LISTED_ERRORS = 12


class Predictions(NamedTuple):
    """A mixture's predictions. Each array has one row per clip.

    `class_index` and its `score` are the mixture's output. `system_class_index` [clip, system] is the class that each
    system predicts alone, `group_index` is the gate's choice, and `within_group_class_index` is the class that the
    experts of the clip's true group predict.
    """

    class_index: np.ndarray
    score: np.ndarray
    system_class_index: np.ndarray
    group_index: np.ndarray
    within_group_class_index: np.ndarray


@torch.no_grad()
def predict_classes(mixture: Mixture, scores: Tensor, true_classes: Tensor) -> Predictions:
    """Apply `mixture` to the systems' `scores` [clip, class, system]. `true_classes` [clip] are class indices."""
    logits = mixture.compute_logits(scores)
    best = mixture(scores).max(1)
    true_groups = mixture.group_mask.int().argmax(0)[true_classes]
    classes_by_group = mixture.compute_log_probabilities(logits.experts).argmax(2)
    return Predictions(
        class_index=best.indices.cpu().numpy(),
        score=best.values.cpu().numpy(),
        system_class_index=scores.argmax(1).cpu().numpy(),
        group_index=logits.gate.argmax(1).cpu().numpy(),
        within_group_class_index=classes_by_group[range(len(true_classes)), true_groups].cpu().numpy(),
    )


def compute_classifier_metrics(
    classifier: Classifier, clips: Sequence[Clip], predictions: Predictions
) -> dict[str, Any]:
    """Return the contents of metrics.json. A clip whose label the classifier lacks counts as an error."""
    labels = np.array(classifier.labels, object)
    true_labels = np.array([clip.label for clip in clips], object)
    predicted_labels = labels[predictions.class_index]
    systems = {
        name: _compute_confusion_metrics(Counter(zip(true_labels, labels[class_indices], strict=True)))
        for name, class_indices in zip(classifier.system_names, predictions.system_class_index.T, strict=True)
    }
    best_system = max(systems, key=lambda name: systems[name]["accuracy"] or 0)
    selected_system = classifier.system_names[classifier.selected_system_index]
    errors = [
        {"path": str(clip.path), "label": clip.label, "found": predicted_label, "score": float(score)}
        for clip, predicted_label, score in zip(clips, predicted_labels, predictions.score, strict=True)
        if predicted_label != clip.label
    ]
    notes = []
    if unknown_labels := sorted(set(true_labels) - set(labels)):
        notes.append(
            f"The classifier has no class for these labels, which count as errors: {format_list(unknown_labels)}."
        )

    metrics = _compute_confusion_metrics(Counter(zip(true_labels, predicted_labels, strict=True))) | {
        "clips": len(clips),
        "picked_system": {"name": selected_system, "accuracy": systems[selected_system]["accuracy"]},
        "best_system": {"name": best_system, "accuracy": systems[best_system]["accuracy"]},
        "systems": systems,
        "mistakes": _select_most_confident(errors),
        "notes": notes,
    }
    config = classifier.mixture.config
    if len(config.groups) > 1 and not config.soft_gate:
        metrics |= _compute_gate_metrics(config.groups, labels, true_labels, predictions)
    return metrics


def pool_fold_metrics(folds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the metrics of all folds' test clips together. `systems` lists only those that every fold has."""
    common_systems = [name for name in folds[0]["systems"] if all(name in fold["systems"] for fold in folds)]
    clip_counts = [fold["clips"] for fold in folds]

    def pool_system_accuracy(key: str) -> dict[str, Any]:
        accuracy = np.average([fold[key]["accuracy"] for fold in folds], weights=clip_counts).item()
        return {"name": "each fold's own", "accuracy": accuracy}

    metrics = _pool_confusions(folds) | {
        "clips": sum(clip_counts),
        "measured_on": f"{len(folds)} folds, each held out in turn",
        "picked_system": pool_system_accuracy("picked_system"),
        "best_system": pool_system_accuracy("best_system"),
        "systems": {name: _pool_confusions(fold["systems"][name] for fold in folds) for name in common_systems},
        "mistakes": _select_most_confident(error for fold in folds for error in fold["mistakes"]),
        "notes": list(dict.fromkeys(note for fold in folds for note in fold["notes"])),
        "folds": list(folds),
    }
    if all(fold.get("gate_error") is not None for fold in folds):
        metrics["gate_error"] = np.average([fold["gate_error"] for fold in folds], weights=clip_counts).item()
        metrics["groups"] = _pool_groups(group for fold in folds for group in fold["groups"] if group["clips"])
    return metrics


def _compute_confusion_metrics(pair_counts: Mapping[tuple[str, str], int]) -> dict[str, Any]:
    """Return accuracy, recall and confusions, from the clip count of each (true label, predicted label) pair."""
    confusions: dict[str, dict[str, int]] = {}
    for (true_label, predicted_label), count in sorted(pair_counts.items()):
        confusions.setdefault(true_label, {})[predicted_label] = count
    recall = {label: 100 * row.get(label, 0) / sum(row.values()) for label, row in confusions.items()}
    correct_count = sum(row.get(label, 0) for label, row in confusions.items())
    return {
        "accuracy": 100 * correct_count / sum(pair_counts.values()) if pair_counts else None,
        "mean_recall": float(np.mean(list(recall.values()))) if pair_counts else None,
        "recall": recall,
        "confusions": confusions,
    }


def _compute_gate_metrics(
    groups: Sequence[Sequence[int]], labels: np.ndarray, true_labels: np.ndarray, predictions: Predictions
) -> dict[str, Any]:
    """Return the gate's error rate, and the accuracy of each group's experts on that group's clips."""
    is_correct_within_group = labels[predictions.within_group_class_index] == true_labels
    gate_error_masks = []
    group_metrics = []
    for group_index, class_indices in enumerate(groups):
        group_labels = labels[list(class_indices)]
        clip_mask = np.isin(true_labels, group_labels)
        gate_error_masks.append(predictions.group_index[clip_mask] != group_index)
        accuracy = _compute_percent_true(is_correct_within_group[clip_mask])
        group_metrics.append({"labels": list(group_labels), "clips": int(clip_mask.sum()), "accuracy": accuracy})
    return {"gate_error": _compute_percent_true(np.concatenate(gate_error_masks)), "groups": group_metrics}


def _compute_percent_true(mask: np.ndarray) -> float | None:
    return float(100 * mask.mean()) if len(mask) else None


def _select_most_confident(errors: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(errors, key=itemgetter("score"), reverse=True)[:MAX_LISTED_ERRORS]


def _pool_confusions(results: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    pair_counts: Counter[tuple[str, str]] = Counter()
    for result in results:
        for true_label, row in result["confusions"].items():
            for predicted_label, count in row.items():
                pair_counts[true_label, predicted_label] += count
    return _compute_confusion_metrics(pair_counts)


def _pool_groups(groups: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merge the entries of groups that have the same labels."""
    groups_by_labels = defaultdict(list)
    for group in groups:
        groups_by_labels[tuple(group["labels"])].append(group)
    pooled = []
    for labels, entries in groups_by_labels.items():
        clip_counts = [entry["clips"] for entry in entries]
        accuracy = np.average([entry["accuracy"] for entry in entries], weights=clip_counts).item()
        pooled.append({"labels": list(labels), "clips": sum(clip_counts), "accuracy": accuracy})
    return pooled
