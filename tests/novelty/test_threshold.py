import numpy as np
import pytest
import torch
from scipy.stats import gumbel_r

from mdetorch.novelty.threshold import compute_peaks, compute_threshold

PEAKS_PER_HOUR = 720


@pytest.fixture
def config(novelty_config):
    return novelty_config.threshold


def sample_peaks(count, location, seed=0):
    return torch.tensor(gumbel_r(location, 0.6).rvs(count, random_state=seed))


@pytest.mark.parametrize("location", [-1, 0.5, 4])
@pytest.mark.parametrize("target_rate", [3, 30, 100])
def test_true_rate_matches_target_with_ample_audio(config, location, target_rate):
    threshold = compute_threshold(sample_peaks(72_000, location), target_rate, config)
    assert PEAKS_PER_HOUR * gumbel_r(location, 0.6).sf(threshold) == pytest.approx(target_rate, rel=0.2)


@pytest.mark.parametrize("location", [0, 0.5, 1])
@pytest.mark.parametrize("target_rate", [30, 100])
def test_five_minutes_give_the_target_within_a_factor_of_two(config, location, target_rate):
    thresholds = [compute_threshold(sample_peaks(60, location, seed), target_rate, config) for seed in range(40)]
    assert target_rate / 2 < PEAKS_PER_HOUR * gumbel_r(location, 0.6).sf(thresholds).mean() < 2 * target_rate


@pytest.mark.parametrize("peak_count", [0, 5, 500])
def test_threshold_rises_as_target_rate_falls(config, peak_count):
    thresholds = [compute_threshold(sample_peaks(peak_count, 1), rate, config) for rate in np.geomspace(500, 1e-4, 30)]
    assert (np.diff(thresholds) > 0).all()


def test_threshold_without_audio_is_the_prior(config):
    assert compute_threshold(torch.zeros(0), config.prior_rate, config) == pytest.approx(config.prior_threshold)


def test_peaks_do_not_depend_on_chunk_boundaries():
    novelty = torch.randn(107, generator=torch.Generator().manual_seed(0))
    expected = [interval.max() for interval in novelty.split(10)]
    assert compute_peaks(novelty.tensor_split([0, 3, 4, 55]), 10).tolist() == expected
    assert compute_peaks([novelty[:104]], 10).tolist() == expected[:-1]
