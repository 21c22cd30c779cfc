"""Calibrating a monitor's anomaly threshold on additional normal audio."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mdetorch.errors import UserError
from mdetorch.events import IGNORE, IRREGULAR, Event
from mdetorch.inference.audio import analyze_audio
from mdetorch.io.corpus import Recording
from mdetorch.io.options import DataOptions
from mdetorch.io.text import format_list
from mdetorch.messages import log_info
from mdetorch.novelty.threshold import AnomalyThreshold, compute_peaks, compute_required_hours

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MIN_ALARMS_PER_HOUR = 1e-4
MAX_ALARMS_PER_HOUR = 500
MAX_MARGIN_SECONDS = 2.0  # excluded on each side of an irregular or ignored event, or twice its duration if less


def check_false_alarm_rate(alarms_per_hour: float) -> None:
    """Raise a `UserError` if the target rate is outside the supported range."""
    if not MIN_ALARMS_PER_HOUR <= alarms_per_hour <= MAX_ALARMS_PER_HOUR:
        raise UserError(
            f"The target false-alarm rate must be from {MIN_ALARMS_PER_HOUR:g} to {MAX_ALARMS_PER_HOUR:g} per hour, "
            f"not {alarms_per_hour:g}."
        )


def calibrate_threshold(
    monitor: Monitor, paths: Sequence[str | Path], alarms_per_hour: float, channel: int | None
) -> AnomalyThreshold:
    """Return the threshold at which normal audio like that in `paths` raises `alarms_per_hour` false alarms.

    Recordings that `monitor` was trained on are excluded with a warning. If none remain, the peaks of its last
    calibration are reused. Another warning is issued if the audio is too short for the target rate.
    """
    check_false_alarm_rate(alarms_per_hour)
    if not monitor.detects_anomalies:
        raise UserError(
            "A survey never reports irregular, so it has no false alarms to calibrate. For fewer false positives of "
            "its classes, use --precision or --threshold."
        )
    current_threshold = monitor.anomaly_threshold
    if current_threshold is None:
        raise UserError("A monitor with rule=paper has no calibrated anomaly score. Change its --sensitivity instead.")

    recordings = _exclude_training_files(monitor, _find_normal_recordings(paths, channel, monitor.labels))
    if recordings:
        interval_frames = math.ceil(current_threshold.config.peak_seconds / monitor.hop_seconds)
        scores = (block for recording in recordings for block in _compute_normal_scores(monitor, recording, channel))
        peaks = compute_peaks(scores, interval_frames)
    else:
        peaks = current_threshold.peaks
    if len(peaks) == 0:
        raise UserError(
            f"There is too little normal audio to calibrate on: {alarms_per_hour:g} false alarms per hour needs at "
            f"least {_format_hours(compute_required_hours(alarms_per_hour))}."
        )
    threshold = AnomalyThreshold(current_threshold.config, peaks, alarms_per_hour)
    if message := format_calibration_warning(threshold):
        warnings.warn(message, stacklevel=3)
    return threshold


def format_calibration_warning(threshold: AnomalyThreshold) -> str:
    """Return a warning if `threshold` was calibrated on too little audio for its target rate, or else ""."""
    alarms_per_hour = float(threshold.alarms_per_hour)
    required_hours = compute_required_hours(alarms_per_hour)
    if threshold.calibration_hours >= required_hours:
        return ""
    return (
        f"{_format_hours(threshold.calibration_hours)} of normal audio is too short for a target false-alarm rate of "
        f"{alarms_per_hour:g} per hour, so the threshold is extrapolated. Give `mdetorch calibrate` at least "
        f"{_format_hours(required_hours)}."
    )


def compute_normal_mask(times: Tensor, events: Sequence[Event]) -> Tensor:
    """Return whether each of the ascending `times` is outside every irregular or ignored event and its margin."""
    bounds = [(event.onset, event.offset) for event in events if event.label in (IRREGULAR, IGNORE)]
    intervals = times.new_tensor(bounds).view(-1, 2)
    margins = (2 * intervals.diff()).clamp_max(MAX_MARGIN_SECONDS) * times.new_tensor([-1, 1])
    edge_indices = torch.searchsorted(times, intervals + margins).flatten()
    # The cumulative sum of +1 at each start and -1 at each stop counts the intervals that cover a frame.
    steps = torch.zeros(len(times) + 1, dtype=torch.long)
    steps.index_add_(0, edge_indices, torch.tensor([1, -1]).repeat(len(intervals)))
    return steps.cumsum(0)[:-1] == 0


def _find_normal_recordings(paths: Sequence[str | Path], channel: int | None, labels: list[str]) -> list[Recording]:
    """Find the distinct recordings in `paths`. One without a label file is normal, even if others have label files."""
    from mdetorch.io.recordings import find_recordings

    options = DataOptions(channel=channel)
    corpora = [find_recordings(Path(path), options, labels, keep_unlabelled=True) for path in paths]
    recordings_by_path: dict[Path, Recording] = {}
    for corpus in corpora:
        for excluded in corpus.excluded:
            warnings.warn(f"Excluded ({excluded.reason}): {excluded.name}", stacklevel=4)
        for note in corpus.notes:
            log_info(note)
        recordings_by_path |= {recording.path.resolve(): recording for recording in corpus.recordings}
    return list(recordings_by_path.values())


def _exclude_training_files(monitor: Monitor, recordings: list[Recording]) -> list[Recording]:
    unseen_recordings = []
    training_names = []
    for recording in recordings:
        if monitor.training_files.contains(recording.path):
            training_names.append(recording.name)
        else:
            unseen_recordings.append(recording)
    if training_names:
        action = "They are excluded." if unseen_recordings else "The scores of its last calibration are used instead."
        warnings.warn(
            f"The monitor was trained on {format_list(training_names)}, which would underestimate the false-alarm "
            f"rate. {action}",
            stacklevel=4,
        )
    return unseen_recordings


def _compute_normal_scores(monitor: Monitor, recording: Recording, channel: int | None) -> Iterator[Tensor]:
    """Yield the anomaly scores of the normal frames in each block of `recording`."""
    frame_count = 0
    for result in analyze_audio(monitor, recording.path, channel=channel, explain=False):
        frame_indices = frame_count + torch.arange(len(result.novelty), dtype=torch.float64)
        frame_count += len(frame_indices)
        times = monitor.first_time + frame_indices * monitor.hop_seconds
        yield result.novelty[compute_normal_mask(times, recording.events)]


def _format_hours(hours: float) -> str:
    if hours < 2:
        return f"{60 * hours:.3g} minutes"
    if hours > 99:
        return f"{hours:,.0f} hours"
    return f"{hours:.3g} hours"
