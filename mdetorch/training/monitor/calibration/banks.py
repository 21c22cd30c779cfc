"""Fits a scorer's memory banks, and scores the training audio out of fold to calibrate the anomaly threshold."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor

from mdetorch.features import StreamState
from mdetorch.inference.calibration import compute_normal_mask
from mdetorch.io.corpus import Recording
from mdetorch.monitor.scorers import NoveltyScorer, ScoreOffsets
from mdetorch.novelty import BankGroup, BankKey, MemoryBank
from mdetorch.novelty.config import BankConfig
from mdetorch.novelty.fitting import Examples, extend_bank, fit_calibrated_bank, fit_held_out_bank
from mdetorch.novelty.threshold import compute_peaks
from mdetorch.training.monitor.calibration.examples import BankSample, iterate_folds
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.targets import Targets

MIN_TEXTURE_EXAMPLES = 8
ANOMALOUS_SEGMENT_COUNT = 8
ANOMALOUS_SEGMENT_SECONDS = 2.0
MAX_SEGMENTS_PER_CHUNK = 2  # so that one chunk of audio cannot fill the list


class AnomalousSegment(TypedDict):
    """An entry of metrics.json: training audio with a high out-of-fold anomaly `score`. Times are in seconds."""

    file: str
    path: str
    onset: float
    offset: float
    score: float


class OutOfFoldScores(NamedTuple):
    """The `peaks` of the anomaly score in normal audio, as `AnomalyThreshold` takes them, and the highest segments."""

    peaks: Tensor
    anomalous_segments: list[AnomalousSegment]


def fit_banks(
    samples: Mapping[BankKey, BankSample],
    retained_banks: Mapping[BankKey, MemoryBank],
    extra_points: Mapping[BankKey, Tensor],
    config: BankConfig,
) -> dict[BankKey, MemoryBank]:
    """Extend the fitted ones among `retained_banks` at their own scale, and fit the other banks from scratch.

    `extra_points` come from all folds, so they join a bank only after its scale is calibrated. A bank that cannot be
    fitted or extended is omitted.
    """
    banks = {}
    for key, (examples, spec) in samples.items():
        points = torch.cat([extra_points[key], examples.points]) if key in extra_points else examples.points
        points = points[: spec.size]
        if key in retained_banks:
            if retained_banks[key].is_fitted:
                banks[key] = extend_bank(retained_banks[key], points, spec.size)
        elif _can_calibrate(key, examples):
            banks[key] = fit_calibrated_bank(examples, spec, config)
            banks[key].examples = points @ banks[key].whitening
    return banks


def create_fold_scorers(
    scorer: NoveltyScorer,
    banks: Mapping[BankKey, MemoryBank],
    samples: Mapping[BankKey, BankSample],
    retained_keys: Collection[BankKey],
    config: BankConfig,
) -> Callable[[int], NoveltyScorer]:
    """Return a function from a fold to a copy of `scorer` with `banks` refitted without that fold.

    `scorer` must still hold the banks of `retained_keys` as they were before `fit_banks` extended them.
    """
    initial_banks = scorer.get_memory_banks()

    @cache
    def create_scorer(fold: int) -> NoveltyScorer:
        fold_scorer = deepcopy(scorer)
        for key, bank in banks.items():
            examples, spec = samples[key]
            if key in retained_keys:
                fold_bank = extend_bank(initial_banks[key], examples.points[examples.folds != fold][: spec.size])
            else:
                fold_bank = fit_held_out_bank(bank, examples, fold, spec, config)
            fold_scorer.set_memory_bank(key, fold_bank)
        return fold_scorer

    return create_scorer


def score_out_of_fold(
    scorer: NoveltyScorer,
    get_fold_scorer: Callable[[int], NoveltyScorer],
    feature_cache: FeatureCache,
    targets: Targets,
    recordings: Sequence[Recording],
) -> OutOfFoldScores:
    """Score the normal audio of each fold with the copy of `scorer` that excludes that fold."""
    extractor = feature_cache.extractor
    lag = extractor.lag + scorer.lag
    offsets = ScoreOffsets(len(targets.label_set.classes))
    segments: list[AnomalousSegment] = []

    def iterate_normal_scores() -> Iterator[Tensor]:
        for fold, segment in iterate_folds(scorer, feature_cache, targets):
            state = StreamState.create()
            features = extractor.track_floor(segment.pad_features(lag), state)
            scores = get_fold_scorer(fold)(features, offsets, state).novelty[
                0, lag + segment.start : lag + segment.stop
            ]
            recording = recordings[segment.recording_index]
            times = feature_cache.get_frame_times(segment)
            is_normal = compute_normal_mask(times, recording.events) & targets.get_labels(segment.rows).usable
            segments.extend(_find_anomalous_segments(recording, times[is_normal], scores[is_normal]))
            yield scores[is_normal]

    interval_frames = math.ceil(scorer.threshold.config.peak_seconds / feature_cache.hop_seconds)
    peaks = compute_peaks(iterate_normal_scores(), interval_frames)
    segments.sort(key=lambda segment: -segment["score"])
    return OutOfFoldScores(peaks, segments[:ANOMALOUS_SEGMENT_COUNT])


def _can_calibrate(key: BankKey, examples: Examples) -> bool:
    """Texture banks need seconds of background in two folds, which recordings with dense events may lack."""
    scored_folds = examples.folds[examples.groups >= 0]
    if key.group in (BankGroup.WINDOW, BankGroup.SUBWINDOW):
        return len(scored_folds) >= MIN_TEXTURE_EXAMPLES and len(scored_folds.unique()) > 1
    return len(scored_folds) > 0


def _find_anomalous_segments(recording: Recording, times: Tensor, scores: Tensor) -> Iterator[AnomalousSegment]:
    for _ in range(MAX_SEGMENTS_PER_CHUNK):
        if not len(scores):
            return
        peak_time = float(times[scores == scores.max()].median())
        yield AnomalousSegment(
            file=recording.name,
            path=str(recording.path),
            onset=round(max(0.0, peak_time - ANOMALOUS_SEGMENT_SECONDS / 2), 3),
            offset=round(min(recording.duration, peak_time + ANOMALOUS_SEGMENT_SECONDS / 2), 3),
            score=round(float(scores.max()), 2),
        )
        is_distant = (times - peak_time).abs() > 2 * ANOMALOUS_SEGMENT_SECONDS
        times = times[is_distant]
        scores = scores[is_distant]
