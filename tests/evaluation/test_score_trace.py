import numpy as np
import pytest

from mdetorch.evaluation.score_trace import MAX_BINS, ScoreTrace

pytestmark = pytest.mark.filterwarnings("error")


def test_trace_keeps_maxima_and_means_in_bounded_bins():
    scores = np.random.default_rng(0).normal(size=50_001)
    trace = ScoreTrace()
    for chunk in np.split(scores, [0, 3, 2000, 2001, 40_000]):
        trace = trace.append_scores(chunk)
    bins = trace.get_bins()
    scores_by_bin = np.split(scores, bins.edges[1:-1])
    assert MAX_BINS / 2 < len(scores_by_bin) <= MAX_BINS
    assert bins.maxima.tolist() == [values.max() for values in scores_by_bin]
    assert bins.means == pytest.approx([values.mean() for values in scores_by_bin])
