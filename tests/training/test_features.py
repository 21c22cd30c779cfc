"""Inferred filterbanks, checked against signals with known spectra."""

import math

import pytest
import torch
from torch.testing import assert_close

from mdetorch import UserError
from mdetorch.config import validate_config
from mdetorch.features import LogFilterbank
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config


def create_tone(frequency, sample_count, sample_rate):
    return torch.sin(2 * math.pi * frequency * torch.arange(sample_count).double() / sample_rate).float()


def find_peak_band_hz(filterbank, frequency):
    tone = create_tone(frequency, 2 * filterbank.window, filterbank.sample_rate)
    return float(filterbank.get_band_layout().centres[filterbank(tone).mean(1).argmax()])


@pytest.fixture
def bass_filterbank():
    return LogFilterbank(infer_filterbank_config(FeaturesConfig(), 16_000, 1.0, 1.0, [(17, 25)]))


@pytest.mark.parametrize(
    ("sample_rate", "event_seconds", "frequencies"),
    [
        (48_000, 1.0, [11, 20, 50, 1000]),
        (44_100, 0.004, [20, 50, 8000]),
        (384_000, 0.001, [10, 20, 40_000, 150_000]),
        (1000, 60.0, [12, 300]),
    ],
)
def test_one_filterbank_resolves_all_class_bands_and_durations(sample_rate, event_seconds, frequencies):
    class_bands = [(0.85 * frequency, 1.15 * frequency) for frequency in frequencies]
    config = infer_filterbank_config(FeaturesConfig(), sample_rate, event_seconds, event_seconds, class_bands)
    assert config.hop / sample_rate < 0.36 * event_seconds
    filterbank = LogFilterbank(config)
    peak_frequencies = [find_peak_band_hz(filterbank, frequency) for frequency in frequencies]
    assert peak_frequencies == pytest.approx(frequencies, rel=0.25)


def test_white_noise_power_equals_its_variance_in_bass_bands(bass_filterbank):
    noise = 0.1 * torch.randn(3_000_000, generator=torch.Generator().manual_seed(0))
    expected = torch.full((bass_filterbank.count,), 0.01)
    assert_close(bass_filterbank.compute_power(noise).mean(1), expected, atol=0, rtol=0.3)


def test_high_tone_does_not_alias_into_bass_bands(bass_filterbank):
    aliasing_frequency = bass_filterbank.sample_rate / bass_filterbank.bass.stride + 20
    power = bass_filterbank.compute_power(create_tone(aliasing_frequency, 16_000, 16_000)).mean(1)
    assert power[:8].max() < 1e-5 * power.max()


def test_bass_frames_are_invariant_to_shift_by_whole_hops(bass_filterbank):
    noise = torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    assert_close(bass_filterbank(noise[3 * bass_filterbank.hop :]), bass_filterbank(noise)[:, 3:], atol=1e-3, rtol=0)


def test_resolved_class_bands_add_no_bass_bands():
    config = infer_filterbank_config(FeaturesConfig(), 16_000, 1.0, 1.0, [(10, 700), (300, 3000)])
    assert config == infer_filterbank_config(FeaturesConfig(), 16_000, 1.0)


@pytest.mark.parametrize(("low_hz", "top_hz"), [(500, 4000), (10, 100)])
def test_low_hz_and_top_hz_set_frequency_range(low_hz, top_hz):
    config = infer_filterbank_config(FeaturesConfig(low_hz=low_hz, top_hz=top_hz), 48_000, 1.0)
    center_frequencies = LogFilterbank(config).get_band_layout().centres
    assert len(center_frequencies) >= 8
    assert low_hz < center_frequencies.min() < 2.5 * low_hz
    assert 0.8 * top_hz < center_frequencies.max() < top_hz


@pytest.mark.parametrize("values", [{"low_hz": 9000}, {"low_hz": -1}, {"top_hz": 0}, {"low_hz": 700, "top_hz": 701}])
def test_invalid_frequency_range_is_rejected(values):
    with pytest.raises(UserError, match=r"features\."):
        infer_filterbank_config(validate_config(FeaturesConfig, values, "features"), 16_000, 1.0)
