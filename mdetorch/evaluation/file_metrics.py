"""File-level ROC AUC, as in DCASE's anomalous sound detection task, and the area computation that all AUCs share."""

import numpy as np


def compute_file_auc(scores: np.ndarray, anomalous_mask: np.ndarray, max_false_positive_rate: float) -> float | None:
    """Return the standardized ROC AUC of `scores` [file], or None unless `anomalous_mask` [file] has both values."""
    if anomalous_mask.all() or not anomalous_mask.any():
        return None
    _, ranks = np.unique(-scores, return_inverse=True)  # tied files share one point of the curve
    false_positive_counts = np.append(0, np.bincount(ranks, ~anomalous_mask).cumsum())
    true_positive_counts = np.append(0, np.bincount(ranks, anomalous_mask).cumsum())
    return compute_standardized_area(
        false_positive_counts / false_positive_counts[-1],
        true_positive_counts / true_positive_counts[-1],
        max_false_positive_rate,
    )


def compute_standardized_area(
    false_positive_rates: np.ndarray, true_positive_rates: np.ndarray, max_false_positive_rate: float
) -> float:
    """Return the area under an ascending ROC curve up to `max_false_positive_rate`, scaled so that chance is 0.5.

    This is McClish's standardization, which scikit-learn's `roc_auc_score` applies for `max_fpr`.
    """
    in_range_mask = false_positive_rates <= max_false_positive_rate
    rate_at_limit = np.interp(max_false_positive_rate, false_positive_rates, true_positive_rates)
    area = np.trapezoid(
        np.append(true_positive_rates[in_range_mask], rate_at_limit),
        np.append(false_positive_rates[in_range_mask], max_false_positive_rate),
    )
    chance_area = max_false_positive_rate**2 / 2
    return float(0.5 + 0.5 * (area - chance_area) / (max_false_positive_rate - chance_area))
