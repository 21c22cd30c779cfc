"""The steps after a recipe: explanation references, operating points, metrics and the report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdetorch.explanation.profiles import EXCERPT_SECONDS
from mdetorch.inference.calibration import format_calibration_warning
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor
from mdetorch.reports.monitor import evaluate_and_report
from mdetorch.reports.normal_excerpts import write_normal_excerpts
from mdetorch.reports.text import format_monitor_summary
from mdetorch.reports.verdict import ValidationSetup, format_verdict
from mdetorch.training.config import RunConfig
from mdetorch.training.monitor.calibration.banks import AnomalousSegment
from mdetorch.training.monitor.checks.outliers import describe_outliers
from mdetorch.training.monitor.data.excerpts import read_normal_excerpts
from mdetorch.training.monitor.detection_limits import measure_detection_limits
from mdetorch.training.monitor.operating_points import select_operating_points
from mdetorch.training.monitor.plan import TrainingResult
from mdetorch.training.trainer import is_rank_zero

logger = logging.getLogger(__name__)

EXCERPTS_PER_RUN = 64  # of normal audio, whose profiles explain irregular events
MAX_PROFILE_COUNT = 256  # in a model, over all of its training runs
LOGGED_SEGMENT_COUNT = 3

NO_VALIDATION_NOTE = "There is no validation audio, so these metrics are from the training audio and are optimistic."
LEAKAGE_NOTE = "The initial monitor was trained on some of the validation audio, so these metrics are optimistic."
VALIDATION_MODEL_NOTE = (
    "These are the metrics of a validation model, which was trained in the same way without the validation audio. "
    "The saved monitor was trained on that audio too."
)


def validate_and_report(
    monitor: Monitor,
    result: TrainingResult,
    recordings: Sequence[Recording],
    validation_recordings: Sequence[Recording],
    source_count: int,
    has_labels: bool,
    notes: Sequence[str],
    config: RunConfig,
    run_directory: Path,
) -> None:
    """Complete `monitor`, which was trained on `recordings`, and write the metrics and report with `notes`.

    `source_count` is the number of `recordings`, with the consecutive pieces of one recording counted once.
    """
    channel = config.data.channel
    validation_model = result.validation_model
    validity_notes = _describe_validity(monitor, validation_model, validation_recordings)

    excerpts = list(read_normal_excerpts(recordings, EXCERPT_SECONDS, EXCERPTS_PER_RUN, monitor.sample_rate, channel))
    monitor.normal_reference.add_excerpts(excerpts, MAX_PROFILE_COUNT)
    monitor.training_files.add(recording.path for recording in recordings)
    validation_model.normal_reference = monitor.normal_reference
    validation_model.training_files = monitor.training_files
    labelled_recordings = validation_recordings if has_labels else []
    settings = config.get_monitor_config()
    threshold_notes = select_operating_points(monitor, validation_model, labelled_recordings, channel, settings)
    if not is_rank_zero():
        return

    write_normal_excerpts(run_directory, excerpts, monitor)
    evaluated_recordings = validation_recordings or recordings
    outlier_notes = describe_outliers(result.anomalous_segments, monitor.threshold) if monitor.detects_anomalies else []
    extra_metrics: dict[str, Any] = {
        "notes": [*notes, *outlier_notes, *threshold_notes, *validity_notes],
        "unfamiliar": result.anomalous_segments,
        "delay": round(monitor.delay, 3),
    }
    target_alarms_per_hour = None
    if monitor.anomaly_threshold is not None:
        target_alarms_per_hour = float(monitor.anomaly_threshold.alarms_per_hour)
        if warning := format_calibration_warning(monitor.anomaly_threshold):
            extra_metrics["notes"].append(warning)
        extra_metrics["faintest"] = measure_detection_limits(validation_model, evaluated_recordings, channel)
        extra_metrics["threshold"] = round(monitor.threshold, 2)
    is_held_out = bool(validation_recordings) and LEAKAGE_NOTE not in validity_notes
    metrics = evaluate_and_report(
        validation_model,
        evaluated_recordings,
        run_directory,
        channel,
        run_directory=run_directory,
        extra_metrics=extra_metrics,
        labelled=has_labels,
        validation_setup=ValidationSetup(is_held_out, source_count, target_alarms_per_hour),
    )
    logger.info("%s", format_monitor_summary(metrics, held_out=bool(validation_recordings)))
    _log_anomalous_segments(result.anomalous_segments, has_labels)
    logger.info("%s", format_verdict(metrics["verdict"]))


def _describe_validity(
    monitor: Monitor, validation_model: Monitor, validation_recordings: Sequence[Recording]
) -> list[str]:
    """Return a note on how the metrics were measured. `monitor.training_files` must not yet include this run's."""
    if not validation_recordings:
        return [NO_VALIDATION_NOTE]
    if any(monitor.training_files.contains(recording.path) for recording in validation_recordings):
        return [LEAKAGE_NOTE]
    return [] if validation_model is monitor else [VALIDATION_MODEL_NOTE]


def _log_anomalous_segments(segments: Sequence[AnomalousSegment], has_labels: bool) -> None:
    if segments:
        remedy = "label it `irregular`" if has_labels else "remove that recording"
        logger.info("Listen to the most anomalous training audio. If it contains a fault, %s:", remedy)
    for segment in segments[:LOGGED_SEGMENT_COUNT]:
        logger.info("  %(file)s, %(onset).1f to %(offset).1f s", segment)
