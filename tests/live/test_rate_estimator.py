import numpy as np
import pytest

from mdetorch.live.items import Chunk
from mdetorch.live.rate_estimator import SampleRateEstimator


def collect_warnings(arrival_times):
    """Return the warnings for chunks of 0.1 s at a stated rate of 100 Hz."""
    estimator = SampleRateEstimator()
    samples = np.zeros((1, 10), np.float32)
    results = [estimator.update(Chunk(samples, 100, arrival_time)) for arrival_time in arrival_times]
    return [warning.message for warning in results if warning]


@pytest.mark.parametrize(("rate_ratio", "expected"), [(2, "stereo"), (0.5, "near 50 Hz"), (48 / 44.1, "1.09 times")])
def test_wrong_rate_is_reported_once(rate_ratio, expected):
    (message,) = collect_warnings(np.arange(1000) / 10 / rate_ratio)
    assert expected in message


def test_jitter_bursts_gaps_and_piped_files_cause_no_warning():
    true_times = np.arange(1, 3000) / 10
    assert collect_warnings(true_times + np.random.default_rng(0).uniform(0, 0.1, len(true_times))) == []
    assert collect_warnings(6 * np.ceil(true_times / 6)) == []
    assert collect_warnings(true_times + 7 * (true_times // 60)) == []
    assert collect_warnings(true_times / 1000) == []
