"""ROC curves from histograms of frame scores, in memory that does not grow with the audio."""

from typing import NamedTuple

import numpy as np

from mdetorch.evaluation.file_metrics import compute_standardized_area

# Bins are uniform in asinh(score / LINEAR_RANGE): 0.4% of the score wide, 4e-5 wide near zero, and reach past 40,000.
LINEAR_RANGE = 0.01
BINS_PER_UNIT = 256
BINS_PER_SIDE = 4096


class RocCurve(NamedTuple):
    """The fractions of negative and of positive frames above each threshold; None if there are no such frames."""

    false_positive_rates: np.ndarray | None
    true_positive_rates: np.ndarray | None


class ScoreHistogram:
    """Frame `counts` [label, absent or present in the reference, score bin].

    `thresholds` are the ascending bin edges. Zero is one of them.
    """

    def __init__(self, label_count: int) -> None:
        self.counts = np.zeros((label_count, 2, 2 * BINS_PER_SIDE + 1), np.int64)
        self.thresholds = LINEAR_RANGE * np.sinh(np.arange(-BINS_PER_SIDE - 1, BINS_PER_SIDE + 1) / BINS_PER_UNIT)

    def add_frames(self, scores: np.ndarray, reference_mask: np.ndarray) -> None:
        """Count `scores` [label, frame]. `reference_mask` [label, frame] is true where the label is present."""
        signed_bins = np.ceil(np.arcsinh(scores / LINEAR_RANGE) * BINS_PER_UNIT).clip(-BINS_PER_SIDE, BINS_PER_SIDE)
        bins = signed_bins.astype(np.int64) + BINS_PER_SIDE
        rows = 2 * np.arange(len(scores))[:, None] + reference_mask
        np.add.at(self.counts.reshape(-1), (rows * self.counts.shape[2] + bins).ravel(), 1)

    def compute_roc_curve(self, label_index: int) -> RocCurve:
        """Return a label's rates at each of `thresholds`."""
        negative_counts, positive_counts = self.counts[label_index]
        return RocCurve(_compute_fractions_above(negative_counts), _compute_fractions_above(positive_counts))

    def compute_auc(self, label_index: int, max_false_positive_rate: float = 1.0) -> float | None:
        """Return the area under the ROC curve up to `max_false_positive_rate`, scaled so that chance is 0.5 (McClish).

        It is None unless the label has both positive and negative frames.
        """
        curve = self.compute_roc_curve(label_index)
        if curve.false_positive_rates is None or curve.true_positive_rates is None:
            return None
        return compute_standardized_area(
            curve.false_positive_rates[::-1], curve.true_positive_rates[::-1], max_false_positive_rate
        )


def _compute_fractions_above(bin_counts: np.ndarray) -> np.ndarray | None:
    counts_above = np.append(np.cumsum(bin_counts[::-1])[::-1], 0)
    total_count = counts_above[0]
    return counts_above / total_count if total_count else None
