import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter1d

from mdetorch.features import ExtractorConfig, FeatureExtractor, FilterbankConfig, LogFilterbank
from mdetorch.features.fast_paths import select_smallest
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config


def test_envelope_is_the_power_after_subtracting_a_running_mean():
    bands = FilterbankConfig(sample_rate=8000, window=128, hop=64, count=8, scale="mel", top_hz=3700)
    samples = np.random.default_rng(0).normal(size=1024) + 0.5
    waveform = torch.tensor(samples).float()
    extractor = FeatureExtractor(ExtractorConfig(filterbank=bands, has_envelope=True))
    log_bands, envelope = extractor.compute_frames(waveform[None, None])[0].split([8, 4])
    expected = ((samples - uniform_filter1d(samples, 17)) ** 2)[32:-32].reshape(-1, 4, 16).mean(2).T
    np.testing.assert_allclose(envelope.exp(), expected, rtol=1e-3)
    torch.testing.assert_close(log_bands, LogFilterbank(bands)(waveform))


@pytest.mark.parametrize("sample_rate", [8000, 22_050, 44_100, 96_000, 384_000])
@pytest.mark.parametrize("event_seconds", [0.01, 0.06, 0.12, 1])
def test_inferred_filterbank_has_no_empty_band(sample_rate, event_seconds):
    config = infer_filterbank_config(FeaturesConfig(), sample_rate, event_seconds)
    assert LogFilterbank(config).filters.sum(1).min() > 1.9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_select_smallest_matches_sorted(dtype):
    windows = torch.randn(3, 30, generator=torch.Generator().manual_seed(0), dtype=dtype).unfold(1, 9, 1)
    assert select_smallest(windows, 4).tolist() == [[sorted(window)[:4] for window in row] for row in windows.tolist()]
