import numpy as np
import pytest
import torch

from mdetorch.features import FilterbankConfig, NoiseFloor, StreamState, subtract_floor

BANDS = FilterbankConfig(sample_rate=8000, window=512, hop=256, count=4, scale="mel", top_hz=3700)


@pytest.fixture
def noise_floor(novelty_config):
    return NoiseFloor(BANDS, novelty_config.floor)


@pytest.mark.parametrize("block_count", [1, 2, 5, 40])
def test_floor_matches_numpy_quantile_of_latest_present_blocks(block_count, noise_floor):
    values = np.random.default_rng(block_count).normal(size=(3, block_count))
    present = np.arange(block_count) % 7 != 3
    slices = [slice(max(0, stop - noise_floor.window_blocks), stop) for stop in range(1, block_count + 1)]
    windows = [values[:, blocks][:, present[blocks]] for blocks in slices]
    expected = [np.quantile(window, noise_floor.config.quantile, axis=1, method="weibull") for window in windows]
    inputs = torch.tensor(values).float()[None], torch.tensor(present).float()[None, None]
    floor = noise_floor(*inputs, StreamState.create())
    np.testing.assert_allclose(floor.values[0], np.stack(expected, 1), atol=1e-5)
    assert floor.support.flatten().tolist() == [window.shape[1] for window in windows]


def test_floor_ignores_events_dips_and_missing_frames(noise_floor):
    frames = torch.zeros(1, 4, 1600)
    for start, stop, level in [(0, 9, -30), (400, 500, 9), (900, 910, -20), (1200, 1300, -30)]:
        frames[..., start:stop] = level
    blocks = noise_floor.compute_block_minimum(frames, (frames[:, :1] > -30).float())
    assert noise_floor(*blocks, StreamState.create()).values.abs().max() < 1e-5


def test_subtract_floor_is_invariant_to_gain():
    frames, floor = torch.randn(2, 6, 20, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(subtract_floor(frames + 2.3, floor + 2.3), subtract_floor(frames, floor))


def test_tonality_row_responds_to_any_tone_and_not_to_broadband_sound():
    floor = torch.zeros(12, 1)
    assert subtract_floor(5 * torch.eye(12), floor)[-1].unique().tolist() == [20]
    assert subtract_floor(torch.full((12, 1), 5.0), floor)[-1] == 0
