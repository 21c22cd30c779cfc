"""Estimates of each class's precision, from the decisions on a random sample of its detections."""

from dataclasses import dataclass

import numpy as np

from mdetorch.confidence import compute_binomial_interval
from mdetorch.events import IGNORE
from mdetorch.review.decisions import UNDECIDED

MIN_THRESHOLD_SAMPLE_SIZE = 10  # sampled detections that a score threshold must retain


@dataclass(frozen=True)
class PrecisionEstimate:
    """A sample's precision, which is None for an empty sample, and its Clopper-Pearson interval."""

    sample_size: int
    precision: float | None
    lower_bound: float
    upper_bound: float


@dataclass(frozen=True)
class ScoreThreshold:
    """A minimum score, the fraction of the class's detections that it retains, and their precision."""

    score: float
    retained_fraction: float
    estimate: PrecisionEstimate


@dataclass(frozen=True)
class ClassPrecision:
    """One class's precision, and the lowest score threshold that reaches the target precision, if any does."""

    label: str
    estimate: PrecisionEstimate
    threshold: ScoreThreshold | None


def estimate_class_precisions(rows: np.ndarray, target_precision: float) -> list[ClassPrecision]:
    """Estimate the precision of each label in the detection `rows`.

    A class's sample is its detections in random order, up to the first undecided one. Decisions on detections that
    the user selected by score or novelty therefore cannot bias it.
    """
    # Contiguous copies of the columns are faster to scan once per class.
    labels = rows["label"].copy()
    random_keys = rows["random_key"].copy()
    undecided_mask = rows["assigned_label"] == UNDECIDED
    precisions = []
    for label in sorted(set(labels.tolist())):
        indices = np.flatnonzero(labels == label)
        first_undecided_key = random_keys[indices[undecided_mask[indices]]].min(initial=np.inf)
        sample = rows[indices[random_keys[indices] < first_undecided_key]]
        sample = sample[sample["assigned_label"] != IGNORE]
        sample = sample[(-sample["score"]).argsort()]
        correct_mask = sample["assigned_label"] == label
        threshold = None
        if retained_count := _count_retained(correct_mask, sample["score"], target_precision):
            score = float(sample["score"][retained_count - 1])
            retained_fraction = float((rows["score"][indices] >= score).mean())
            threshold = ScoreThreshold(score, retained_fraction, _estimate_precision(correct_mask[:retained_count]))
        precisions.append(ClassPrecision(label, _estimate_precision(correct_mask), threshold))
    return precisions


def _count_retained(correct_mask: np.ndarray, scores: np.ndarray, target_precision: float) -> int:
    """Return the longest prefix of the descending `scores` that reaches `target_precision` and splits no tie, or 0."""
    counts = np.arange(1, len(correct_mask) + 1)
    reaches_target = correct_mask.cumsum() / counts >= target_precision
    ends_tie = np.diff(scores, append=-np.inf) < 0
    return int(counts[reaches_target & ends_tie & (counts >= MIN_THRESHOLD_SAMPLE_SIZE)].max(initial=0))


def _estimate_precision(correct_mask: np.ndarray) -> PrecisionEstimate:
    sample_size = len(correct_mask)
    correct_count = int(correct_mask.sum())
    interval = compute_binomial_interval(correct_count, sample_size)
    precision = correct_count / sample_size if sample_size else None
    return PrecisionEstimate(sample_size, precision, interval.low, interval.high)
