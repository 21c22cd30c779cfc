"""Training and running mdetorch monitors, and converting their results for the scorer."""

import logging
import math
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import mdetorch
from benchmarks import BenchmarkError
from benchmarks.recordings import Event, Recording, link_split
from benchmarks.scoring import SEGMENT_SECONDS, AnomalyScores, SystemOutput, get_segment_starts
from mdetorch.inference.batching import analyze_files
from mdetorch.monitor import Monitor
from mdetorch.monitor.stream import InferenceResult

TRACE_HOP_SECONDS = 0.5
EMPTY_SEGMENT_MARGIN = -99.0
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # torch 2.16 removed it


def configure_worker() -> None:
    """Use one thread, so that results do not depend on the core count, and silence training logs and warnings."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)


def train_monitor(data: Path, overrides: Iterable[str] = ()) -> Monitor:
    model = mdetorch.train(data, "trainer.enable_progress_bar=false", *overrides)
    return _require_monitor(model, data)


def load_monitor(path: Path) -> Monitor:
    return _require_monitor(mdetorch.load(path), path)


def export_torchscript(monitor: Monitor) -> Any:
    """Export `monitor` as TorchScript, and return the loaded module."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "monitor.pt")
        monitor.export(path)
        return torch.jit.load(path)


def train_on_recordings(recordings: Sequence[Recording], overrides: Iterable[str] = ()) -> Monitor:
    with tempfile.TemporaryDirectory() as directory:
        return train_monitor(link_split(recordings, Path(directory)), overrides)


def train_without_validation(recordings: Sequence[Recording], overrides: Iterable[str] = ()) -> Monitor:
    """Train a normal-only monitor without its validation model, detection limits, report and explanation references.

    Detection uses none of them. Only the random draws differ from those of a full training, as with another seed.
    """
    with patch("mdetorch.training.monitor.train.validate_and_report"):
        return train_on_recordings(recordings, ["monitor.held_out=0", *overrides])


def run_monitor(monitor: Monitor, recordings: Sequence[Recording]) -> list[SystemOutput]:
    """Process each recording independently and once, for both its events and its scores."""
    analyses = analyze_files(monitor, [recording.path for recording in recordings], explain=False)
    return [
        _convert_results(monitor, list(results), recording.duration)
        for recording, results in zip(recordings, analyses, strict=True)
    ]


def _convert_results(monitor: Monitor, results: Sequence[InferenceResult], duration: float) -> SystemOutput:
    events = [Event(event.onset, event.offset, event.label) for result in results for event in result.events]
    scores = torch.cat([result.scores for result in results], 1).numpy()
    times = monitor.first_time + np.arange(scores.shape[1]) * monitor.hop_seconds
    if monitor.detects_anomalies:
        frame_scores = torch.cat([result.novelty for result in results]).double().numpy()
        return SystemOutput(events, anomaly_scores=_pool_anomaly_scores(frame_scores, times, duration))
    margins = {
        label: _pool_margins(scores[monitor.labels.index(label)], times, duration)
        for label in monitor.label_set.event_classes
    }
    return SystemOutput(events, segment_margins=margins)


def _pool_anomaly_scores(frame_scores: np.ndarray, times: np.ndarray, duration: float) -> AnomalyScores:
    """Average the scores as `mdetorch summary` does, over the file and with `--every 0.5`."""
    period_count = max(1, math.ceil(round(duration / TRACE_HOP_SECONDS, 9)))
    period_indices = (times // TRACE_HOP_SECONDS).astype(int).clip(0, period_count - 1)
    frame_counts = np.bincount(period_indices, minlength=period_count)
    sums = np.bincount(period_indices, frame_scores, period_count)
    trace = np.divide(sums, frame_counts, out=np.full(period_count, -np.inf), where=frame_counts > 0)
    file_score = float(frame_scores.mean()) if len(frame_scores) else -math.inf
    return AnomalyScores(file_score, trace, TRACE_HOP_SECONDS)


def _pool_margins(frame_margins: np.ndarray, times: np.ndarray, duration: float) -> np.ndarray:
    """Return the maximum of `frame_margins` in each segment."""
    segment_masks = ((start <= times) & (times < start + SEGMENT_SECONDS) for start in get_segment_starts(duration))
    return np.array([frame_margins[mask].max(initial=EMPTY_SEGMENT_MARGIN) for mask in segment_masks])


def _require_monitor(model: object, source: Path) -> Monitor:
    if not isinstance(model, Monitor):
        raise BenchmarkError(f"This benchmark needs a monitor, but the model from {source} is a classifier.")
    return model
