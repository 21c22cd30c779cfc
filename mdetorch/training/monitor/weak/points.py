"""Expansion of each point label to the onset and offset of the sound around it."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.events import Event
from mdetorch.features import LogFilterbank
from mdetorch.io.corpus import Recording
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config
from mdetorch.training.monitor.data.runs import find_runs
from mdetorch.training.monitor.weak.config import WeakConfig
from mdetorch.training.monitor.weak.contrast import MAX_EXCERPT_SAMPLES, ContrastReader, get_window_start_time

EVENT_FRAMES = 32  # each class's hop is fitted so that its typical event has this many frames
RADIUS_FRAMES = 4 * EVENT_FRAMES  # analyzed on each side of a point
TOLERANCE_FRAMES = EVENT_FRAMES // 2  # the largest distance from a point to its sound, and the longest pause in it
MAX_FITTED_POINTS = 32  # per class
MAX_FIT_ITERATIONS = 5
MIN_PEAK_CONTRAST = 0.5  # natural log of power; a class's typical peak must reach this, which noise alone does not
MIN_COMPETING_SIMILARITY = 0.5  # cosine of two classes' spectra above which a point of one limits events of the other


class PointLabel(NamedTuple):
    recording_index: int
    time: float
    label: str


class Extent(NamedTuple):
    """An interval in seconds relative to a point label."""

    start: float
    stop: float


class Expansion(NamedTuple):
    """The `event` of a `point`, or None if no extent is known.

    The event's score is 1 if its boundaries were measured, and 0 if it got its class's typical extent.
    """

    point: PointLabel
    event: Event | None


class _Excerpt(NamedTuple):
    """The `contrast` [2 * RADIUS_FRAMES, band] centered on `point`."""

    point: PointLabel
    contrast: Tensor


@dataclass
class _ClassModel:
    """The estimates for one class.

    A typical event spans `EVENT_FRAMES` frames of `filterbank`. `spectrum` [band] is the mean contrast near the points,
    and `typical_peak` is the median peak of the contrast under `band_weights` [band].
    """

    filterbank: LogFilterbank
    spectrum: Tensor = field(default_factory=lambda: torch.zeros(0))
    band_weights: Tensor = field(default_factory=lambda: torch.zeros(0))
    typical_peak: float = 0.0
    typical_extent: Extent | None = None

    @property
    def hop_seconds(self) -> float:
        return self.filterbank.hop / self.filterbank.sample_rate

    def fit_spectrum(self, contrast: Tensor) -> None:
        """Weight the bands that rise at most points of `contrast` [point, frame, band], however loud the others are."""
        window_means = contrast.unfold(1, 2 * TOLERANCE_FRAMES, TOLERANCE_FRAMES).mean(3)
        center_means = window_means[:, window_means.shape[1] // 2]
        median_rise = (center_means - window_means.mean(1)).median(0).values.clamp_min(0)
        relative_rise = median_rise / (window_means.mean([0, 1]) + 0.1)
        self.spectrum = center_means.mean(0)
        # Pooling allows a call to be one band higher or lower. A quiet call among louder ones has no rise at all, so
        # the spectrum is the fallback.
        weights = nn.functional.max_pool1d(relative_rise.square()[None], 3, stride=1, padding=1)[0]
        weights = weights + 0.01 * self.spectrum
        self.band_weights = weights / weights.sum().clamp_min(1e-12)
        center_contrast = contrast[:, RADIUS_FRAMES - TOLERANCE_FRAMES : RADIUS_FRAMES + TOLERANCE_FRAMES]
        self.typical_peak = float((center_contrast @ self.band_weights).amax(1).median())

    def shares_bands(self, other: _ClassModel) -> bool:
        spectra = [nn.functional.interpolate(model.spectrum[None, None], 64)[0, 0] for model in (self, other)]
        return bool(torch.cosine_similarity(spectra[0], spectra[1], 0) > MIN_COMPETING_SIMILARITY)


class PointExpander:
    """Fits a time scale and a spectrum to the point labels of each class, and expands each point to an event."""

    def __init__(
        self, recordings: Sequence[Recording], config: WeakConfig, features_config: FeaturesConfig, channel: int | None
    ) -> None:
        self.recordings = recordings
        self.config = config
        self.channel = channel
        recorded_rate = min(recording.sample_rate for recording in recordings)
        self.sample_rate = infer_filterbank_config(features_config, recorded_rate, event_seconds=1).sample_rate
        self.features_config = features_config.replace(sample_rate=self.sample_rate, window_ms=None, bands=None)
        # The noise floor needs more frames than an event fills.
        self.max_event_seconds = min(config.floor_seconds, max(recording.duration for recording in recordings) / 2)

        self.points = [
            PointLabel(recording_index, event.onset, event.label)
            for recording_index, recording in enumerate(recordings)
            for event in recording.point_labels
        ]
        labels = sorted({point.label for point in self.points})
        self.points_by_label: dict[str, list[PointLabel]] = {label: [] for label in labels}
        for point in sorted(self.points):
            self.points_by_label[point.label].append(point)
        self.timed_durations = _compute_median_durations(recordings)
        self.competing_labels = dict.fromkeys(labels, labels)
        self.models = {
            label: self._create_model(self.timed_durations.get(label) or self._estimate_duration(label))
            for label in labels
        }
        self._fit_models()

    def expand_points(self) -> Iterator[Expansion]:
        for excerpt in self._read_excerpts(self.points):
            yield Expansion(excerpt.point, self._build_event(excerpt))

    def _build_event(self, excerpt: _Excerpt) -> Event | None:
        point = excerpt.point
        extent = self._measure_extent(excerpt)
        score = 1.0
        if extent is None:
            typical_extent = self.models[point.label].typical_extent
            if typical_extent is None:
                return None
            limits = self._find_neighbor_limits(point)
            extent = Extent(max(typical_extent.start, limits.start / 2), min(typical_extent.stop, limits.stop / 2))
            score = 0.0
        onset = max(0.0, point.time + extent.start)
        offset = min(self.recordings[point.recording_index].duration, point.time + extent.stop)
        return Event(onset, offset, point.label, score) if onset < offset else None

    def _estimate_duration(self, label: str) -> float:
        """Return an initial event duration, at most the median distance from a point to its nearest neighbor."""
        all_limits = [self._find_neighbor_limits(point) for point in self._select_fitted_points(label)]
        median_distance = statistics.median(min(-limits.start, limits.stop) for limits in all_limits)
        return min(median_distance, 2 * self.config.event_seconds)

    def _select_fitted_points(self, label: str) -> list[PointLabel]:
        points = self.points_by_label[label]
        return points[:: math.ceil(len(points) / MAX_FITTED_POINTS)]

    def _create_model(self, event_seconds: float) -> _ClassModel:
        max_hop_seconds = MAX_EXCERPT_SAMPLES / (2 * RADIUS_FRAMES) / self.sample_rate
        hop_seconds = min(min(event_seconds, self.max_event_seconds) / EVENT_FRAMES, max_hop_seconds)
        features_config = self.features_config.replace(hop_ms=1000 * hop_seconds)
        return _ClassModel(LogFilterbank(infer_filterbank_config(features_config, self.sample_rate, event_seconds)))

    def _fit_models(self) -> None:
        """Measure some points of each class, and repeat at the time scale of the result until that converges."""
        pending_labels = list(self.models)
        for iteration in range(MAX_FIT_ITERATIONS):
            points = [point for label in pending_labels for point in self._select_fitted_points(label)]
            excerpts_by_label = defaultdict(list)
            for excerpt in self._read_excerpts(points):
                excerpts_by_label[excerpt.point.label].append(excerpt)
            for label, excerpts in excerpts_by_label.items():
                self.models[label].fit_spectrum(torch.stack([excerpt.contrast for excerpt in excerpts]))
            self.competing_labels = {label: self._find_competing_labels(label) for label in self.models}

            for label, excerpts in excerpts_by_label.items():
                self._fit_typical_extent(label, excerpts)
                model = self.models[label]
                rescaled_model = self._rescale_model(model)
                has_converged = 2 / 3 < rescaled_model.hop_seconds / model.hop_seconds < 3 / 2
                if has_converged or label in self.timed_durations or iteration == MAX_FIT_ITERATIONS - 1:
                    pending_labels.remove(label)
                else:
                    self.models[label] = rescaled_model
            if not pending_labels:
                return

    def _find_competing_labels(self, label: str) -> list[str]:
        model = self.models[label]
        return [other for other in self.models if other == label or model.shares_bands(self.models[other])]

    def _fit_typical_extent(self, label: str, excerpts: Sequence[_Excerpt]) -> None:
        """Use the median extent if at least half of `excerpts` have one, or else the duration of the timed events."""
        extents = [extent for extent in map(self._measure_extent, excerpts) if extent is not None]
        if 2 * len(extents) >= len(excerpts):
            self.models[label].typical_extent = Extent(
                start=statistics.median(extent.start for extent in extents),
                stop=statistics.median(extent.stop for extent in extents),
            )
        elif label in self.timed_durations:
            half_duration = self.timed_durations[label] / 2
            self.models[label].typical_extent = Extent(-half_duration, half_duration)

    def _rescale_model(self, model: _ClassModel) -> _ClassModel:
        """Return an unfitted model at the time scale of the typical extent of `model`."""
        extent = model.typical_extent
        # A sound that fills its excerpt has no contrast, so a sound that was not found may be much longer.
        event_seconds = 8 * EVENT_FRAMES * model.hop_seconds if extent is None else extent.stop - extent.start
        rescaled_model = self._create_model(event_seconds)
        rescaled_model.typical_extent = extent
        return rescaled_model

    def _read_excerpts(self, points: Sequence[PointLabel]) -> Iterator[_Excerpt]:
        """Yield the excerpt around each of `points`, in the order of their positions in the recordings."""

        def get_start_time(point: PointLabel) -> float:
            return point.time - RADIUS_FRAMES * self.models[point.label].hop_seconds

        def get_read_position(point: PointLabel) -> tuple[int, float]:
            filterbank = self.models[point.label].filterbank
            return point.recording_index, get_window_start_time(filterbank, get_start_time(point))

        ordered_points = sorted(points, key=get_read_position)
        for recording_index, recording_points in groupby(ordered_points, attrgetter("recording_index")):
            reader = ContrastReader(self.recordings[recording_index], self.sample_rate, self.channel)
            for point in recording_points:
                filterbank = self.models[point.label].filterbank
                yield _Excerpt(point, reader.read_contrast(filterbank, get_start_time(point), 2 * RADIUS_FRAMES))

    def _find_neighbor_limits(self, point: PointLabel) -> Extent:
        """Return the interval between the adjacent points of competing classes. A side without one is infinite."""
        get_position = attrgetter("recording_index", "time")
        start = -math.inf
        stop = math.inf
        for label in self.competing_labels[point.label]:
            points = self.points_by_label[label]
            previous_index = bisect_left(points, get_position(point), key=get_position) - 1
            next_index = bisect_right(points, get_position(point), key=get_position)
            if previous_index >= 0 and points[previous_index].recording_index == point.recording_index:
                start = max(start, points[previous_index].time - point.time)
            if next_index < len(points) and points[next_index].recording_index == point.recording_index:
                stop = min(stop, points[next_index].time - point.time)
        return Extent(start, stop)

    def _measure_extent(self, excerpt: _Excerpt) -> Extent | None:
        """Return the extent of the sound at the point, or None if it is too faint or reaches the excerpt's end."""
        model = self.models[excerpt.point.label]
        levels = excerpt.contrast @ model.band_weights
        limits = self._find_neighbor_limits(excerpt.point)
        max_left_frames = -limits.start / model.hop_seconds
        max_right_frames = limits.stop / model.hop_seconds
        peak_start = RADIUS_FRAMES - int(min(TOLERANCE_FRAMES, 1 + max_left_frames / 2))
        peak_stop = RADIUS_FRAMES + int(min(TOLERANCE_FRAMES, 1 + max_right_frames / 2))
        peak = levels[peak_start:peak_stop].max()
        if model.typical_peak < MIN_PEAK_CONTRAST or peak < self.config.edge_share * model.typical_peak:
            return None

        threshold = self.config.edge_share * float(peak)
        left_frames = _find_active_range(levels[:RADIUS_FRAMES].flip(0), threshold, max_left_frames)
        right_frames = _find_active_range(levels[RADIUS_FRAMES:], threshold, max_right_frames)
        if RADIUS_FRAMES in (left_frames.stop, right_frames.stop) or not (left_frames or right_frames):
            return None
        start = -left_frames.stop if left_frames else right_frames.start
        stop = right_frames.stop if right_frames else -left_frames.start
        return Extent(max(start, -max_left_frames) * model.hop_seconds, min(stop, max_right_frames) * model.hop_seconds)


def _compute_median_durations(recordings: Sequence[Recording]) -> dict[str, float]:
    """Return the median duration of the timed events of each label."""
    durations_by_label = defaultdict(list)
    for recording in recordings:
        for event in recording.events:
            durations_by_label[event.label].append(event.duration)
    return {label: statistics.median(durations) for label, durations in durations_by_label.items()}


def _find_active_range(levels: Tensor, threshold: float, neighbor_distance: float) -> range:
    """Return the frames of the sound in `levels` [frame], which is ordered by distance from a point.

    The sound ends at the first pause longer than `TOLERANCE_FRAMES`. If another point is within range, at
    `neighbor_distance` frames, it ends at the latest at the longest pause before that point, or else at the minimum.
    """
    if neighbor_distance < len(levels):
        levels = levels[: max(1, int(neighbor_distance))]
        pauses = find_runs(levels <= threshold)
        boundary = max(reversed(pauses), key=len).start if pauses else int(levels.argmin())
        levels = levels[:boundary]
    active_range = range(0)
    for run in find_runs(levels > threshold):
        if run.start - active_range.stop > TOLERANCE_FRAMES:
            break
        active_range = range(active_range.start if active_range else run.start, run.stop)
    return active_range
