from types import SimpleNamespace

import numpy as np
import pytest

from mdetorch.live.items import Chunk, SignalLoss
from mdetorch.live.timestamps import ChunkTimestamper


def create_chunks(arrival_times, duration=0.1):
    samples = np.zeros((1, round(100 * duration)), np.float32)
    return [Chunk(samples, 100, arrival_time) for arrival_time in arrival_times]


def assign_timestamps(chunks):
    """Return the time assigned to the end of each chunk, and each gap as (index of the next chunk, seconds)."""
    timestamper = ChunkTimestamper()
    items = [item for chunk in chunks for item in timestamper.push(chunk)]
    end_times = []
    gaps = []
    for item in items + timestamper.flush():
        if isinstance(item, SignalLoss):
            gaps.append((len(end_times), item.seconds))
        else:
            end_times.append(item.location.time.timestamp() + item.duration)
    return np.array(end_times), gaps


@pytest.fixture(autouse=True)
def align_wall_and_monotonic_clocks(monkeypatch):
    monkeypatch.setattr("mdetorch.live.timestamps.time", SimpleNamespace(time=lambda: 0, monotonic=lambda: 0))


@pytest.mark.parametrize("drift", [-2e-3, 2e-3])
def test_timestamps_track_sound_card_drift(drift):
    true_times = np.arange(1, 20_000) / 2 * (1 + drift)
    jitter = np.random.default_rng(0).uniform(0, 0.2, len(true_times))
    end_times, gaps = assign_timestamps(create_chunks(true_times + jitter, 0.5))
    assert gaps == []
    assert abs(end_times - true_times).max() < 0.21


@pytest.mark.parametrize("gap_seconds", [1.5, 7, 20])
@pytest.mark.parametrize("backlog_seconds", [0, 4])
def test_timestamps_are_correct_before_and_after_gap(gap_seconds, backlog_seconds):
    """A server may start each connection with a burst of buffered audio."""
    true_times = np.arange(1, 600) / 10
    true_times[300:] += gap_seconds
    burst_times = np.where(true_times > 30.05, 30 + gap_seconds + backlog_seconds, backlog_seconds)
    end_times, gaps = assign_timestamps(create_chunks(np.maximum(true_times, burst_times)))
    assert gaps == [(300, pytest.approx(gap_seconds))]
    np.testing.assert_allclose(end_times, true_times, atol=1e-3)


@pytest.mark.parametrize(
    "add_delay",
    [lambda times: np.where(times > 30, np.maximum(times, 37), times), lambda times: 6 * np.ceil(times / 6 - 1e-9)],
    ids=["delay followed by backlog", "bursts of 6 s"],
)
def test_delayed_audio_is_not_a_gap(add_delay):
    true_times = np.arange(1, 601) / 10
    end_times, gaps = assign_timestamps(create_chunks(add_delay(true_times)))
    assert gaps == []
    np.testing.assert_allclose(end_times, true_times, atol=1e-3)


def test_input_faster_than_real_time_keeps_sample_times():
    end_times, gaps = assign_timestamps(create_chunks(np.arange(3600) / 100, 1))
    assert gaps == []
    np.testing.assert_allclose(np.diff(end_times), 1, atol=1e-3)


def test_held_chunk_is_released_after_hold_window():
    timestamper = ChunkTimestamper()
    (chunk,) = create_chunks([5.0])
    assert timestamper.push(chunk) == []
    assert timestamper.release_expired(5.5) == []
    assert len(timestamper.release_expired(6.0)) == 1
