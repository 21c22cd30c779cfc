"""Loading a command's MODEL, and applying --device and the decision options to it."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import torch

import mdetorch
from mdetorch.cli.argument_types import ALL_LABELS
from mdetorch.errors import UserError

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor

DECISION_OPTIONS = ("sensitivity", "threshold", "precision", "recall", "min_duration", "max_gap")


def is_monitor(model: object) -> bool:
    """Distinguish a monitor from a classifier without importing the class that is not in use."""
    return hasattr(model, "detect")


def load_model(arguments: Namespace) -> Any:
    """Load the monitor or classifier `arguments.model` onto --device, and apply the decision options."""
    model = _move_to_device(mdetorch.load(arguments.model), getattr(arguments, "device", None))
    options = get_decision_options(arguments)
    if is_monitor(model):
        _apply_decision_options(model, options)
    elif options:
        option = next(iter(options)).replace("_", "-")
        raise UserError(f"{arguments.model} is a classifier, which has no --{option}.")
    return model


def load_monitor(arguments: Namespace) -> Monitor:
    """Like `load_model`, but raise a `UserError` for a classifier."""
    model = load_model(arguments)
    if not is_monitor(model):
        raise UserError(f"{arguments.model} is a classifier, and {arguments.command} needs a monitor. Use classify.")
    return model


def load_classifier(path: str, device: str | None) -> Classifier:
    """Load the classifier at `path` onto `device`, or raise a `UserError` for a monitor."""
    model = mdetorch.load(path)
    if is_monitor(model):
        raise UserError(f"{path} is a monitor, which detect runs. Train a classifier with task=classify.")
    return _move_to_device(model, device)


def get_decision_options(arguments: Namespace) -> dict[str, Any]:
    """Return those of `DECISION_OPTIONS` that were given."""
    values = {name: getattr(arguments, name, None) for name in DECISION_OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def _apply_decision_options(monitor: Monitor, options: dict[str, Any]) -> None:
    """Configure `monitor`. A `LABEL=X` value takes precedence over a value for all labels."""
    sensitivity = options.get("sensitivity")
    thresholds = dict(options.get("threshold", ()))
    precisions = dict(options.get("precision", ()))
    recalls = dict(options.get("recall", ()))
    min_durations = dict(options.get("min_duration", ()))
    max_gaps = dict(options.get("max_gap", ()))
    if ALL_LABELS in precisions and ALL_LABELS in recalls:
        raise UserError("A class has one threshold. Give --precision or --recall, or each with a LABEL.")
    if sensitivity and not monitor.detects_anomalies:
        warnings.warn("A survey never reports irregular, so --sensitivity does nothing. Use --recall.", stacklevel=2)

    event_classes = monitor.label_set.event_classes
    remaining_classes = [label for label in event_classes if label not in {*thresholds, *precisions, *recalls}]
    for targets in (precisions, recalls):
        if ALL_LABELS not in targets:
            continue
        if not event_classes:
            raise UserError("A monitor trained only on normal audio has no class to set a precision or a recall for.")
        default_target = targets.pop(ALL_LABELS)
        targets.update(dict.fromkeys(remaining_classes, default_target))

    default_min_duration = min_durations.pop(ALL_LABELS, None)
    default_max_gap = max_gaps.pop(ALL_LABELS, None)
    monitor.configure(sensitivity, default_min_duration, max_gaps=default_max_gap)
    monitor.configure(
        thresholds=thresholds, min_durations=min_durations, max_gaps=max_gaps, precision=precisions, recall=recalls
    )


def _move_to_device(model: torch.nn.Module, device: str | None) -> Any:
    if device is None:
        return model
    if device.startswith("mps") and not is_monitor(model):
        raise UserError("A classifier needs float64, which Apple's MPS lacks. Omit --device.")
    torch_device = "cuda" if device == "gpu" else device
    try:
        torch.zeros(1, device=torch_device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {device} cannot be used: {str(error).splitlines()[0]}") from error
    return model.to(torch_device)
