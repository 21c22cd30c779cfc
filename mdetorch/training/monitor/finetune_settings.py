"""Compares the settings that the user gave for fine-tuning with those stored in the initial monitor.

Only explicit settings count. For the others, the monitor keeps its stored values, whatever the defaults are.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

from mdetorch.config import validate_config
from mdetorch.errors import UserError
from mdetorch.monitor import Monitor, MonitorConfig
from mdetorch.monitor.config import NoveltyMonitorConfig
from mdetorch.novelty import NoveltyConfig
from mdetorch.training.composition import flatten_values
from mdetorch.training.config import RunConfig

NOVELTY_PREFIX = "monitor.novelty."

# The keys below are sections or settings under `NOVELTY_PREFIX`.
# These define the features, so they are fixed when a monitor is first trained.
FEATURE_KEYS = ("floor", "texture")
# These are built into stored banks and tolerances, so they apply only if `monitor.retrain_encoder` refits those.
FITTING_KEYS = (
    "long_term.radius",
    "long_term.max_notch_depth",
    "long_term.tilt_removal",
    "transient.frames",
    "tolerance.example_seconds",
    "tolerance.min_deviation_db",
    "tolerance.per_db",
    "tolerance.max_tolerance",
    "banks.shrinkage",
    "banks.quantile",
    "banks.min_scale",
    "banks.floor_support_blocks",
    "banks.resolution",
)
# These leave the stored peaks of the anomaly score valid.
PEAK_PRESERVING_KEYS = (
    "threshold.tail_scale",
    "threshold.prior_threshold",
    "threshold.prior_rate",
    "threshold.prior_alarms",
    "banks",
)
ROUNDING_TOLERANCE = 0.02  # relative; a window and a hop are rounded to whole samples


def find_novelty_changes(initial_monitor: Monitor, config: RunConfig) -> dict[str, Any]:
    """Return the explicit `monitor.novelty` values that differ from the monitor's, by key without the prefix.

    Raises a `UserError` that names any which the monitor's stored tensors do not allow to change.
    """
    settings = config.get_monitor_config()
    requested = flatten_values(settings.novelty.model_dump())
    stored = _get_stored_novelty(initial_monitor)
    keys = [key.removeprefix(NOVELTY_PREFIX) for key in config.find_explicit_keys("monitor.novelty")]
    changes = {key: requested[key] for key in keys if requested[key] != stored.get(key)}
    for key, value in changes.items():
        setting = f"{NOVELTY_PREFIX}{key}={value}"
        if key not in stored:
            raise UserError(f"{setting} does not apply to a monitor with rule={settings.rule}. Leave it out.")
        cause = f"Fine-tuning cannot apply {setting}, because the monitor was fitted with {stored[key]}."
        if _matches_any(key, FEATURE_KEYS):
            raise UserError(f"{cause} Leave it out, or train from scratch.")
        if _matches_any(key, FITTING_KEYS) and not settings.retrain_encoder:
            raise UserError(f"{cause} Leave it out, or refit the memory banks with monitor.retrain_encoder=true.")
    return changes


def apply_novelty_changes(design: MonitorConfig, changes: Mapping[str, Any]) -> MonitorConfig:
    """Return `design` with the result of `find_novelty_changes` applied."""
    if not changes:
        return design
    assert isinstance(design, NoveltyMonitorConfig)
    values = design.novelty.model_dump()
    for key, value in changes.items():
        *section_names, name = key.split(".")
        section = values
        for section_name in section_names:
            section = section[section_name]
        section[name] = value
    return design.replace(novelty=validate_config(NoveltyConfig, values, "monitor.novelty"))


def changes_anomaly_score(keys: Collection[str]) -> bool:
    """Return whether changing these novelty `keys` invalidates the stored peaks of the anomaly score."""
    return not all(_matches_any(key, PEAK_PRESERVING_KEYS) for key in keys)


def describe_unapplied_settings(initial_monitor: Monitor, monitor: Monitor, config: RunConfig) -> list[str]:
    """Return a note that names the explicit settings which fine-tuning cannot apply, if there are any."""
    sections = ["features", "monitor.encoder", "monitor.detector", "monitor.survey.margin_octaves"]
    if monitor.labels == initial_monitor.labels:
        sections.append("monitor.whole_events")  # which applies only to new classes
    requested = flatten_values(config.model_dump(include={"features", "monitor"}))
    stored = _get_stored_architecture(initial_monitor.design)
    keys = [
        key
        for section in sections
        for key in config.find_explicit_keys(section)
        if not _is_satisfied(key, requested[key], stored)
    ]
    if not keys:
        return []
    return [f"Fine-tuning keeps what the initial monitor has, so these settings have no effect: {', '.join(keys)}."]


def _get_stored_novelty(monitor: Monitor) -> dict[str, Any]:
    if isinstance(monitor.design, NoveltyMonitorConfig):
        return flatten_values(monitor.design.novelty.model_dump())
    floor = monitor.pipeline.extractor.config.floor
    return {} if floor is None else flatten_values(floor.model_dump(), "floor.")


def _get_stored_architecture(design: MonitorConfig) -> dict[str, Any]:
    """Return the architecture of `design` under the keys of the training config."""
    bands = design.bands
    features = {
        "sample_rate": bands.sample_rate,
        "window_ms": 1000 * bands.window / bands.sample_rate,
        "hop_ms": 1000 * bands.hop_seconds,
        "bands": bands.count,
        "scale": bands.scale,
        "low_hz": bands.low_hz,
        "top_hz": bands.top_hz,
    }
    return flatten_values({"features": features, "monitor": design.model_dump(include={"encoder", "detector"})})


def _is_satisfied(key: str, value: Any, stored: Mapping[str, Any]) -> bool:
    if key not in stored:
        return False
    if key in ("features.window_ms", "features.hop_ms") and value is not None:
        return math.isclose(value, stored[key], rel_tol=ROUNDING_TOLERANCE)
    return value is None or value == stored[key]  # None asks for an inferred value, which any stored one is


def _matches_any(key: str, prefixes: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)
