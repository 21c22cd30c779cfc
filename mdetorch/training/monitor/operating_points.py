"""Measures precision-recall curves on the validation audio, and applies `monitor.precision` and `monitor.recall`."""

from collections.abc import Sequence

from mdetorch.errors import UserError
from mdetorch.evaluation.threshold_sweep import count_events_by_threshold
from mdetorch.io.corpus import Recording
from mdetorch.monitor import LabelSet, Monitor
from mdetorch.monitor.settings import expand_targets
from mdetorch.training.monitor.config import MonitorTrainingConfig

IN_SAMPLE_NOTE = "The thresholds were selected on the validation audio, so its metrics are somewhat optimistic."
NO_EVENTS_NOTE = "The validation audio has no events, so the target precision or recall could not be set."


def check_operating_targets(label_set: LabelSet, settings: MonitorTrainingConfig, has_labels: bool) -> None:
    """Raise a `UserError` for an invalid target precision or recall. Call it before training."""
    expand_targets({}, label_set, settings.precision, settings.recall)
    if (settings.precision or settings.recall) and not (has_labels and settings.held_out > 0):
        raise UserError("monitor.precision and monitor.recall need label files, and monitor.held_out above 0.")


def select_operating_points(
    monitor: Monitor,
    validation_model: Monitor,
    validation_recordings: Sequence[Recording],
    channel: int | None,
    settings: MonitorTrainingConfig,
) -> list[str]:
    """Give `monitor` the curves of `validation_model`, and both the target thresholds. Return notes for the report."""
    monitor.operating_curves.counts = count_events_by_threshold(validation_model, validation_recordings, channel)
    if not (settings.precision or settings.recall):
        return []
    if not monitor.operating_curves.counts.any():
        return [NO_EVENTS_NOTE]
    monitor.configure(precision=settings.precision, recall=settings.recall)
    validation_model.pipeline.offsets.load_state_dict(monitor.pipeline.offsets.state_dict())
    return [IN_SAMPLE_NOTE]
