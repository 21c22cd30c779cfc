"""Short files are processed in batches, with the same results as when processed separately."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch

import mdetorch
from mdetorch import UserError
from mdetorch.inference import batching
from mdetorch.monitor import stream as stream_module

SAMPLE_RATE = 8000


@pytest.fixture(scope="module", params=["monitor-2", "normal-2", "paper-1"])
def model(request):
    return mdetorch.load(Path(__file__).parents[1] / "models" / f"{request.param}.ckpt")


@pytest.fixture(scope="module")
def clip_paths(scene, tmp_path_factory):
    """Clips of 0 samples to several seconds. Some start with digital silence, are stereo or have another rate."""
    directory = tmp_path_factory.mktemp("clips")
    source = np.tile(soundfile.read(scene / "test" / "room.wav", dtype="float32")[0], 2)
    rng = np.random.default_rng(0)
    for index, length in enumerate([0, 8, *rng.integers(200, 3 * SAMPLE_RATE, 16), len(source) - 1]):
        start = rng.integers(len(source) - length)
        clip = source[start : start + length].copy()
        sample_rate = SAMPLE_RATE
        if index % 3 == 0:
            clip[:1111] = 0
        if index % 5 == 4:
            clip = np.stack([clip, -0.5 * clip], 1)
        if index % 7 == 6:
            sample_rate = 11_025
            clip = soxr.resample(clip, SAMPLE_RATE, sample_rate)
        soundfile.write(directory / f"{index:02}.wav", clip, sample_rate, "FLOAT")
    return sorted(directory.iterdir())


def process_in_chunks(model, path):
    """Stream the file in three chunks, which avoids the fast paths for whole recordings."""
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    stream = model.stream(sample_rate)
    stream.channels = samples.shape[1]
    results = [stream.process_chunk(chunk.T) for chunk in np.array_split(samples, 3)]
    return [*results, stream.process_chunk(np.zeros(0), is_last=True)]


def concatenate_scores(results):
    """Return the label scores, with the anomaly score as the last row."""
    return torch.cat([torch.cat([result.scores, result.novelty[None]]) for result in results], 1)


def collect_events(results):
    events = (event for result in results for event in result.events)
    return sorted(events, key=lambda event: (event.label, event.onset))


def test_batched_results_match_streaming(model, clip_paths, monkeypatch):
    batch_sizes = []
    process_batch = stream_module._process_batch

    def record_batch_size(streams):
        batch_sizes.append(len(streams))
        return process_batch(streams)

    monkeypatch.setattr(stream_module, "_process_batch", record_batch_size)
    monkeypatch.setattr(batching, "MAX_BLOCK_SAMPLES", 4 * 9 * SAMPLE_RATE)  # the last clip is too long for a batch
    monkeypatch.setattr(batching, "MAX_READ_AHEAD_FILES", 12)
    file_results = [list(results) for results in batching.analyze_files(model, clip_paths)]
    assert sum(batch_sizes) == len(clip_paths) - 1
    assert max(batch_sizes) > 2
    assert sum(len(collect_events(results)) for results in file_results) > 10

    for results, path in zip(file_results, clip_paths, strict=True):
        expected_results = process_in_chunks(model, path)
        expected_scores = concatenate_scores(expected_results)
        torch.testing.assert_close(concatenate_scores(results), expected_scores, rtol=1e-3, atol=1e-3)
        for event, expected in zip(collect_events(results), collect_events(expected_results), strict=True):
            assert (event.label, event.reason) == (expected.label, expected.reason)
            assert (event.onset, event.offset) == pytest.approx((expected.onset, expected.offset), abs=1e-4)


def test_unreadable_file_raises_only_when_iterated(model, clip_paths, tmp_path):
    invalid_path = tmp_path / "nan.wav"
    soundfile.write(invalid_path, np.full(SAMPLE_RATE, np.nan), SAMPLE_RATE, "FLOAT")
    before, invalid, after = batching.analyze_files(model, [clip_paths[5], invalid_path, clip_paths[5]])
    with pytest.raises(UserError, match=r"nan\.wav has samples that are NaN"):
        list(invalid)
    torch.testing.assert_close(concatenate_scores(before), concatenate_scores(after), rtol=1e-3, atol=1e-3)
    assert concatenate_scores(after).isfinite().all()


def test_read_ahead_is_bounded(model, clip_paths, monkeypatch):
    monkeypatch.setattr(batching, "MAX_READ_AHEAD_FILES", 4)
    paths = iter(clip_paths)
    next(batching.analyze_files(model, paths))
    assert next(paths) == clip_paths[4]
