"""The feature cache, checked against the feature extractor on whole recordings."""

import math

import numpy as np
import pytest
import soundfile
import torch
from torch.testing import assert_close

from mdetorch.errors import UserError
from mdetorch.features import (
    MIN_POWER,
    ExtractorConfig,
    FeatureExtractor,
    FilterbankConfig,
    NoiseFloorConfig,
    StreamState,
    TextureConfig,
)
from mdetorch.io.corpus import Recording
from mdetorch.training.monitor.data.feature_cache import FeatureCache

SAMPLE_RATE = 8000
WINDOW = 256
HOP = 128


def create_extractor(silence_is_signal=False):
    floor_config = NoiseFloorConfig(
        block_seconds=0.5,
        past_blocks=8,
        future_blocks=2,
        lookahead_blocks=2,
        quantile=0.2,
        flux_bands=4,
        min_flux=0.01,
        max_imputed_seconds=0.1,
    )
    config = ExtractorConfig(
        filterbank=FilterbankConfig(
            sample_rate=SAMPLE_RATE, window=WINDOW, hop=HOP, count=16, scale="mel", top_hz=3700
        ),
        floor=floor_config,
        texture=TextureConfig(hop_seconds=0.004, bands=4, modulation_bins=4),
        has_envelope=True,
        silence_is_signal=silence_is_signal,
    )
    return FeatureExtractor(config)


def create_noise(sample_count):
    return 0.1 * np.random.default_rng(0).normal(size=sample_count).astype(np.float32)


def open_cache(directory, samples, extractor):
    path = directory / "a.wav"
    soundfile.write(path, samples, SAMPLE_RATE, subtype="FLOAT")
    recording = Recording(path, path.name, len(samples) / SAMPLE_RATE, SAMPLE_RATE, [])
    return FeatureCache([recording], extractor, None, directory)


@pytest.mark.parametrize(("silence_is_signal", "expected_rows"), [(False, [100, 101, 102, 103]), (True, [])])
def test_dropout_is_muted_in_whole_hop_and_half_hop_rows(silence_is_signal, expected_rows, tmp_path):
    samples = create_noise(2 * SAMPLE_RATE)
    # Row k covers samples 64 * k to 64 * k + 256, so rows 100 to 103 contain these zeros.
    samples[64 * 103 + 16 : 64 * 103 + 48] = 0
    with open_cache(tmp_path, samples, create_extractor(silence_is_signal)) as cache:
        rows = cache.read_rows(0, cache.row_count)
    is_muted = rows.amax(1) < math.log(2 * MIN_POWER)
    assert is_muted.nonzero().flatten().tolist() == expected_rows


def test_cached_segment_gives_same_features_as_inference(tmp_path):
    extractor = create_extractor()
    frame_count = 70 * extractor.step_frames + 5  # longer than one read of the audio file, and not whole blocks
    samples = create_noise(extractor.filterbank.count_samples(frame_count))
    samples[50_000:50_400] = 0
    with open_cache(tmp_path, samples, extractor) as cache:
        (segment,) = cache.iterate_segments()
        cached_floor = cache.get_floor(segment.rows).T
    features = extractor.track_floor(segment.pad_features(extractor.lag), StreamState.create())

    padded_samples = np.pad(samples, (0, (extractor.step_frames - 5) * HOP))
    state = StreamState.create([len(samples)])
    expected = extractor(torch.from_numpy(padded_samples)[None, None], state, padding_frames=extractor.lag)
    in_range = slice(extractor.lag, extractor.lag + frame_count)
    assert segment.frame_count == frame_count
    for field in ("log_bands", "floor", "envelope", "valid_mask", "imputed_mask"):
        assert_close(getattr(features, field)[..., in_range], getattr(expected, field)[..., in_range])
    assert_close(cached_floor, expected.floor[0, :, in_range])


def test_recording_of_one_window_repeats_its_frame_at_half_hop(tmp_path):
    with open_cache(tmp_path, create_noise(WINDOW), create_extractor()) as cache:
        assert cache.recording_rows == [range(2)]
        whole_hop_row, half_hop_row = cache.read_rows(0, 2)
    assert torch.equal(half_hop_row, whole_hop_row)


def test_recording_shorter_than_window_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"shorter than one window \(32 ms\)"):
        open_cache(tmp_path, create_noise(WINDOW - 1), create_extractor())
