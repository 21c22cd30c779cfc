"""The filter bank against torchaudio's spectrograms, and against signals with known spectra."""

import math

import pytest
import torch
from torch.testing import assert_close
from torchaudio.functional import linear_fbanks
from torchaudio.transforms import MelSpectrogram, Spectrogram

from mdetorch.features import MIN_POWER, FilterbankConfig, LogFilterbank

PAPER_CONFIG = FilterbankConfig(sample_rate=8000, window=256, hop=64, count=16, scale="linear", top_hz=3760)


@pytest.fixture
def filterbank():
    return LogFilterbank(PAPER_CONFIG)


def create_noise(*shape):
    return 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def get_stft_options(config):
    return {
        "n_fft": config.window,
        "hop_length": config.hop,
        "window_fn": torch.hamming_window,
        "normalized": True,
        "center": False,
    }


@pytest.mark.parametrize(
    "config",
    [
        FilterbankConfig(sample_rate=16000, window=1024, hop=512, count=64, scale="mel", top_hz=7520),
        FilterbankConfig(sample_rate=44100, window=441, hop=100, count=12, scale="mel", top_hz=20000),
    ],
)
def test_mel_bands_match_torchaudio_normalized_by_width(config):
    low_hz = config.sample_rate / config.window
    options = get_stft_options(config)
    mel = MelSpectrogram(config.sample_rate, f_min=low_hz, f_max=config.top_hz, n_mels=config.count, **options)
    expected = mel(create_noise(9000)) / mel.mel_scale.fb.sum(0)[:, None]
    assert_close(LogFilterbank(config)(create_noise(9000)), expected.log(), atol=1e-4, rtol=0)


def test_linear_bands_are_means_over_torchaudio_spectrogram(filterbank):
    filters = linear_fbanks(129, 8000 / 256, 3760, 16, 8000)
    expected = (filters / filters.sum(0)).T @ Spectrogram(**get_stft_options(PAPER_CONFIG))(create_noise(4000))
    assert_close(filterbank(create_noise(4000)), expected.log(), atol=1e-4, rtol=0)


def test_white_noise_power_equals_its_variance_in_every_band(filterbank):
    assert_close(filterbank.compute_power(create_noise(400_000)).mean(1), torch.full((16,), 0.01), atol=0, rtol=0.05)


@pytest.mark.parametrize("band", [0, 7, 15])
def test_tone_peaks_in_its_band(filterbank, band):
    centre_hz = torch.linspace(8000 / 256, 3760, 18)[band + 1]
    tone = torch.sin(2 * math.pi * centre_hz * torch.arange(2000) / 8000)
    assert (filterbank(tone).argmax(0) == band).all()


@pytest.mark.parametrize(("sample_count", "frame_count"), [(0, 0), (255, 0), (256, 1), (319, 1), (320, 2)])
def test_input_is_not_padded(filterbank, sample_count, frame_count):
    assert filterbank(create_noise(sample_count)).shape == (16, frame_count)


def test_later_samples_do_not_change_earlier_frames(filterbank):
    prefix = 1e-3 * create_noise(2000)
    expected = filterbank(prefix)
    assert_close(filterbank(torch.cat([prefix, 10 * create_noise(2000)]))[:, : expected.shape[1]], expected)


def test_channels_in_opposite_phase_do_not_cancel(filterbank):
    noise = create_noise(2000)
    assert_close(filterbank(torch.stack([noise, -noise])), filterbank(noise))


def test_dc_offset_changes_no_band(filterbank):
    assert_close(filterbank(create_noise(2000) + 0.5), filterbank(create_noise(2000)), atol=1e-3, rtol=0)


def test_digital_silence_gives_the_minimum_power(filterbank):
    assert_close(filterbank(torch.zeros(256)), torch.full((16, 1), math.log(MIN_POWER)))
