"""The statistics of each class's labelled events that determine its novelty tolerance."""

from typing import NamedTuple

import torch
from torch import Tensor

from mdetorch.novelty.config import ToleranceConfig
from mdetorch.training.monitor.augmentation.synthesis import LOG_POWER_PER_DB
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.targets import Targets

MAX_EVENTS_PER_CLASS = 100
MAX_ROWS_PER_EVENT = 256
MIN_EVENT_COUNT = 3  # for estimating a class's spectral deviation


class ClassStatistics(NamedTuple):
    """Both are [class]. `variety_tolerance` grows with the deviation among the spectra of a class's events."""

    variety_tolerance: Tensor
    example_counts: Tensor


def measure_class_statistics(cache: FeatureCache, targets: Targets, config: ToleranceConfig) -> ClassStatistics:
    """Measure the event classes of `targets`. A long event counts as several examples."""
    class_count = len(targets.label_set.classes)
    statistics = ClassStatistics(torch.zeros(class_count), torch.zeros(class_count))
    for index in range(targets.label_set.first_event_index, class_count):
        intervals = targets.get_intervals(index)
        statistics.example_counts[index] = (intervals.diff() * cache.row_seconds / config.example_seconds).ceil().sum()
        spectra = [
            _compute_spectral_shape(cache, start, stop)
            for start, stop in intervals[:MAX_EVENTS_PER_CLASS].long().tolist()
        ]
        if len(spectra) >= MIN_EVENT_COUNT:
            deviation_db = torch.stack(spectra).var(0).mean().sqrt() / LOG_POWER_PER_DB
            tolerance = config.per_db * (deviation_db - config.min_deviation_db)
            statistics.variety_tolerance[index] = tolerance.clamp(0, config.max_tolerance)
    return statistics


def _compute_spectral_shape(cache: FeatureCache, start: int, stop: int) -> Tensor:
    """Return an event's log spectrum [band] relative to the noise floor, with zero mean."""
    rows = torch.arange(start, min(stop + 1, start + MAX_ROWS_PER_EVENT))
    spectrum = cache.read_features(rows, relative_to_floor=False).logsumexp(1) - cache.get_floor(rows).mean(0)
    return spectrum - spectrum.mean()
