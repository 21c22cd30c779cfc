"""Precision estimates from a random sample of decisions."""

import numpy as np
import pytest
from scipy.stats import binomtest

from mdetorch.events import Event
from mdetorch.review.detections import create_rows
from mdetorch.review.precision import estimate_class_precisions


def test_precision_uses_only_random_sample():
    scores = np.linspace(0, 1, 2000)
    rows = create_rows([Event(onset, onset + 0.5, "owl", score) for onset, score in enumerate(scores)], "night.wav")
    true_labels = np.where(scores > 0.4, "owl", "background")
    biased_indices = np.flatnonzero(scores < 0.1)
    rows["assigned_label"][biased_indices] = true_labels[biased_indices]
    assert estimate_class_precisions(rows, 0.9)[0].estimate.sample_size < 5

    random_indices = rows["random_key"].argsort()[:200]
    rows["assigned_label"][random_indices] = true_labels[random_indices]
    (class_precision,) = estimate_class_precisions(rows, 0.9)
    estimate = class_precision.estimate
    expected = binomtest(round(estimate.precision * estimate.sample_size), estimate.sample_size).proportion_ci()
    assert (estimate.lower_bound, estimate.upper_bound) == pytest.approx(expected)
    assert estimate.lower_bound < 0.6 < estimate.upper_bound
    retained_mask = scores >= class_precision.threshold.score
    assert (true_labels[retained_mask] == "owl").mean() == pytest.approx(0.9, abs=0.05)
