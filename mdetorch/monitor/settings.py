"""Validation of the arguments of `Monitor.configure`."""

import warnings
from collections.abc import Mapping, Sequence

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND, IRREGULAR
from mdetorch.messages import log_info
from mdetorch.monitor.label_set import LabelSet
from mdetorch.monitor.operating_curves import Metric, PrecisionRecallCurves, describe_selection

MAX_MAGNITUDE = 1e9
MAX_GAP_SECONDS = 3600.0

type PerLabel = float | Mapping[str, float] | None


def check_number(value: float, name: str, minimum: float = -MAX_MAGNITUDE, maximum: float = MAX_MAGNITUDE) -> None:
    """Raise a `UserError` unless the setting `name` is a finite number within the bounds."""
    if isinstance(value, str | Sequence) or not abs(value) < MAX_MAGNITUDE:
        raise UserError(f"The {name} is {value}, and must be a finite number.")
    if not minimum <= value <= maximum:
        limit = f"must be from {minimum:g} to {maximum:g}" if maximum < MAX_MAGNITUDE else "cannot be negative"
        raise UserError(f"The {name} is {value:g}, and {limit}.")


def expand_per_label(
    values: PerLabel, labels: Sequence[str], name: str, minimum: float = -MAX_MAGNITUDE, maximum: float = MAX_MAGNITUDE
) -> dict[str, float]:
    """Validate `values` and return them by label. A single number applies to every label but the background."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        check_number(values, name, minimum, maximum)
        return {label: values for label in labels if label != BACKGROUND}
    for value in values.values():
        check_number(value, name, minimum, maximum)
    values = {str(label): value for label, value in values.items()}  # YAML reads a class named 7 as a number
    if unknown := [label for label in values if label not in labels]:
        hint = "" if IRREGULAR in labels else "; for `irregular`, set the sensitivity"
        raise UserError(
            f"The model has no class {unknown[0]!r} to set a {name} for. "
            f"Its classes are {', '.join(labels) or 'none'}{hint}."
        )
    return values


def expand_targets(
    thresholds: Mapping[str, float], label_set: LabelSet, precision: PerLabel, recall: PerLabel
) -> dict[Metric, dict[str, float]]:
    """Return each class's target `precision` or `recall`. A class may have only one of these or a threshold."""
    targets: dict[Metric, dict[str, float]] = {
        "precision": expand_per_label(precision, label_set.event_classes, "precision", 0.01, 1),
        "recall": expand_per_label(recall, label_set.event_classes, "recall", 0.01, 1),
    }
    requested = [*thresholds, *targets["precision"], *targets["recall"]]
    if repeated := [label for label in label_set.classes if requested.count(label) > 1]:
        raise UserError(f"{repeated[0]} has one threshold. Set only one of its threshold, precision and recall.")
    return targets


def resolve_thresholds(
    thresholds: PerLabel, precision: PerLabel, recall: PerLabel, label_set: LabelSet, curves: PrecisionRecallCurves
) -> dict[str, float]:
    """Return the given `thresholds` and those that meet the targets, and report the latter's held-out results."""
    resolved = expand_per_label(thresholds, label_set.classes, "threshold")
    targets = expand_targets(resolved, label_set, precision, recall)
    if any(values not in (None, {}) for values in (precision, recall)) and not curves.counts.any():
        raise UserError(
            "This monitor has no counts of held-out events, which a precision or a recall needs. They are measured in "
            "training on labelled audio with monitor.held_out above 0, and `calibrate` invalidates them. Set the "
            "precision or recall before calibrating, or set a threshold."
        )
    for metric, class_targets in targets.items():
        for label, target in class_targets.items():
            point = curves.select_point(label_set.classes.index(label), metric, target)
            if point is not None:
                resolved[label] = point.threshold
            message, is_supported = describe_selection(label, point, metric, target)
            if is_supported:
                log_info(message)
            else:
                warnings.warn(message, stacklevel=3)
    return resolved
