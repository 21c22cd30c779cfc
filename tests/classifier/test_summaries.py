import math

import numpy as np
import pytest
import torch
from scipy.fft import dct

from mdetorch.classifier.observations import extract_segments
from mdetorch.classifier.spectrogram import build_dct_matrix
from mdetorch.classifier.summaries import SUMMARIES
from mdetorch.classifier.textures import RATES, RIPPLES, Modulation


def test_dct_matrix_matches_scipy():
    assert build_dct_matrix(16, 13).numpy() == pytest.approx(dct(np.eye(16), axis=0, norm="ortho")[:13], abs=1e-5)


@pytest.mark.parametrize("name", SUMMARIES)
@pytest.mark.parametrize("band_count", [1, 16, 64])
def test_summary_is_finite_with_fixed_size_at_any_length(name, band_count):
    torch.manual_seed(0)
    summary = SUMMARIES[name](band_count)
    spectrograms = [torch.zeros(band_count, 1), torch.zeros(band_count, 40)]
    spectrograms += [-18 * torch.rand(band_count, frame_count) for frame_count in (2, 3, 9, 101)]
    assert torch.stack([summary(spectrogram[None]) for spectrogram in spectrograms]).isfinite().all()


@pytest.mark.parametrize(("rate_index", "ripple_index"), [(2, 3), (3, 8)])
def test_moving_ripple_maximizes_matching_modulation_filter(rate_index, ripple_index):
    phase = RATES[rate_index] * torch.arange(400) + RIPPLES[ripple_index] * torch.arange(64)[:, None]
    features = Modulation(64)((2 * math.pi * phase[None]).cos() - 1)
    means = features.view(len(RATES), 3, len(RIPPLES), 8)[:, 0].mean(2)
    means[RATES.index(0), RIPPLES.index(0)] = -math.inf  # the DC filter measures the level itself
    assert divmod(int(means.argmax()), len(RIPPLES)) == (rate_index, ripple_index)


def test_segments_tile_stationary_sound_and_concentrate_on_transient():
    stationary = -1e-4 * torch.arange(100.0).expand(1, 4, -1)
    starts = extract_segments(stationary, 20)[0, :, 0, 0] / -1e-4
    assert starts.tolist() == pytest.approx([0, 20, 40, 60, 80], abs=1.01)
    transient = torch.full((1, 4, 100), -18.0).index_fill(2, torch.arange(70, 80), 0.0)
    assert (extract_segments(transient, 20).amax((2, 3)) == 0).sum() >= 4
