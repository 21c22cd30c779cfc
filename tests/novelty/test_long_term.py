import numpy as np
import pytest
import torch

from mdetorch.features import ExtractorConfig, FeatureExtractor, FilterbankConfig, StreamState
from mdetorch.novelty import LongTermNovelty, MemoryBank
from mdetorch.novelty.long_term import apply_hysteresis

SAMPLE_RATE = 8000
BLOCK_COUNT = 23
BANDS = FilterbankConfig(sample_rate=SAMPLE_RATE, window=512, hop=256, count=32, scale="mel", top_hz=3700)


@pytest.fixture
def extractor(novelty_config):
    config = ExtractorConfig(
        filterbank=BANDS, floor=novelty_config.floor, texture=novelty_config.texture, silence_is_signal=False
    )
    return FeatureExtractor(config)


@pytest.fixture
def long_term(extractor, novelty_config):
    long_term = LongTermNovelty(extractor.block_statistics.row_counts, novelty_config, min_lag=0, has_classes=False)
    for module in long_term.modules():
        if isinstance(module, MemoryBank):
            module.is_fitted.fill_(True)
    return long_term


def create_noise(seed):
    return torch.randn(1, 1, 12 * SAMPLE_RATE, generator=torch.Generator().manual_seed(seed))


def create_state(samples):
    return StreamState.create([samples.shape[2]] * len(samples))


def extract_blocks(extractor, samples, state=None, first_block=0, block_count=BLOCK_COUNT):
    start = first_block * extractor.step_frames * BANDS.hop
    size = extractor.filterbank.count_samples(block_count * extractor.step_frames)
    return extractor(samples.narrow(2, start, size), state or create_state(samples)).blocks


@pytest.mark.parametrize("seed", range(5))
def test_hysteresis_matches_a_latch_at_every_threshold(seed):
    rng = np.random.default_rng(seed)
    novelty = rng.normal(size=60).cumsum() / 2
    masked = rng.random(60) < 0.2
    trigger = torch.tensor(np.where(masked, -1e3, novelty))
    scores = apply_hysteresis(trigger, torch.tensor(np.where(masked, 1e3, novelty + 1)), 8)
    for threshold in np.linspace(novelty.min(), novelty.max(), 9) + 1e-3:
        remaining_blocks = 0
        expected = []
        for value, is_masked in zip(novelty, masked, strict=True):
            remaining_blocks = remaining_blocks - 1 if is_masked or value > threshold - 1 else 0
            if value > threshold and not is_masked:
                remaining_blocks = 8
            expected.append(remaining_blocks > 0)
        assert (scores > threshold).tolist() == expected


@pytest.mark.parametrize(("alarm_blocks", "is_held"), [(1, False), (3, False), (4, True)])
def test_only_a_sustained_alarm_is_held_through_known_sounds(long_term, alarm_blocks, is_held):
    indices = torch.arange(30)[None]
    scores = long_term._hold_alarms(9.0 * (indices >= 10 - alarm_blocks), is_masked=indices >= 10)
    assert (scores[0] > 3).tolist() == [False] * (10 - alarm_blocks) + [True] * alarm_blocks + [is_held] * 20


def test_batch_processed_block_by_block_matches_each_whole_stream(long_term, extractor):
    samples = torch.cat([create_noise(seed) * torch.linspace(1, 3 * seed + 1, 12 * SAMPLE_RATE) for seed in range(3)])
    known_class_mask = (torch.arange(3 * BLOCK_COUNT).view(3, -1) % 17 == 0).float()
    state = create_state(samples)
    steps = [
        long_term(extract_blocks(extractor, samples, state, index, 1), mask, state)
        for index, mask in enumerate(known_class_mask.split(1, 1))
    ]
    for stream, mask, scores in zip(samples.split(1), known_class_mask.split(1), torch.cat(steps, 1), strict=True):
        expected = long_term(extract_blocks(extractor, stream), mask, StreamState.create())
        torch.testing.assert_close(scores, expected[0], atol=1e-4, rtol=1e-4)


def test_gain_changes_only_the_level_descriptor(long_term, extractor):
    quiet, loud = (
        long_term.describe_windows(extract_blocks(extractor, gain * create_noise(0)), StreamState.create())
        for gain in (0.01, 1)
    )
    for field in ("window", "subwindow", "floor"):
        torch.testing.assert_close(getattr(quiet, field), getattr(loud, field), atol=2e-3, rtol=0)
    np.testing.assert_allclose(loud.level.points["level"] - quiet.level.points["level"], np.log(1e4), atol=1e-3)


@pytest.mark.parametrize("modulation_hz", [20, 87, 180])
def test_modulation_peaks_at_its_own_frequency(extractor, modulation_hz):
    gain = 1 + 0.6 * torch.sin(2 * torch.pi * modulation_hz * torch.arange(12 * SAMPLE_RATE) / SAMPLE_RATE)
    plain = extract_blocks(extractor, create_noise(0)).statistics.modulation
    modulated = extract_blocks(extractor, create_noise(0) * gain).statistics.modulation
    texture = extractor.block_statistics.texture
    bins = texture.modulation_indices[(modulated - plain)[0].mean(1).view(texture.band_count, -1).mean(0).argmax()]
    assert bins.min() - 1 < modulation_hz * texture.fft_size * texture.filterbank.hop / SAMPLE_RATE < bins.max() + 1
