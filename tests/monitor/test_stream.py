"""A stream gives the events of `detect`, for any chunk sizes and any duration."""

import gc
import sys
import tracemalloc
from copy import deepcopy

import numpy as np
import pytest
import soundfile
import soxr
import torch
from numpy.testing import assert_allclose

import mdetorch
from mdetorch import UserError
from mdetorch.monitor.stream import hear_together

SAMPLE_RATE = 8000


@pytest.fixture(scope="module", params=["open_set", "paper"])
def model(request, monitor_run, scene):
    if request.param == "paper":
        return mdetorch.train(scene / "train", "trainer.max_steps=30", "experiment=mde_dmd", "features=paper")
    return mdetorch.load(monitor_run)


@pytest.fixture(scope="module")
def audio(scene):
    """Longer than a monitor's context, with a change of level, and ending inside an event."""
    room, _ = soundfile.read(scene / "test" / "room.wav", dtype="float32")
    return np.concatenate([room, 1.2 * room, room[: round(7.4 * SAMPLE_RATE)]])


def split_randomly(samples, rng):
    """Return chunks of 0 samples to several seconds, with log-uniform sizes."""
    max_log_size = np.log(samples.shape[-1] / rng.uniform(5, 30))
    ends = np.cumsum(np.expm1(rng.uniform(0, max_log_size, 10_000)).astype(int))
    return np.split(samples, ends[ends < samples.shape[-1]], axis=-1)


def split_evenly(samples, size):
    return np.split(samples, range(size, len(samples), size))


def run_stream(stream, chunks):
    return sorted([event for chunk in chunks for event in stream.push(chunk)] + stream.flush())


def assert_events_match(events, expected, tolerance_seconds=1e-4):
    """Compare by label, since rounding decides the order of two events with the same onset."""
    events, expected = (sorted(items, key=lambda event: event.label) for items in (events, expected))
    assert [event.label for event in events] == [event.label for event in expected]
    assert_allclose([event[:2] for event in events], [event[:2] for event in expected], rtol=0, atol=tolerance_seconds)
    assert_allclose([event.score for event in events], [event.score for event in expected], atol=1e-3)


@pytest.mark.parametrize("sample_rate", [SAMPLE_RATE, 11_025, 44_100, 48_000])
def test_any_chunk_sizes_give_the_events_of_detect(model, audio, sample_rate):
    samples = soxr.resample(audio, SAMPLE_RATE, sample_rate)
    expected = model.detect(samples, sample_rate)
    assert len(expected) >= 10
    stream = model.stream(sample_rate)  # reused, since a flush resets it
    for rng in np.random.default_rng(sample_rate).spawn(2):
        assert_events_match(run_stream(stream, split_randomly(samples, rng)), expected)


def test_streamed_scores_match_forward(model, audio):
    stream = model.stream()
    scores = [stream.advance(chunk)[0] for chunk in split_evenly(audio, 2999)] + [stream.finish()[0]]
    assert not any(chunk.is_inference() for chunk in scores)
    torch.testing.assert_close(torch.cat(scores, 1), model(torch.from_numpy(audio)), rtol=1e-3, atol=1e-3)


def test_batched_streams_give_the_events_of_detect(model, audio):
    recordings = [np.roll(audio, 3111 * index)[: len(audio) - 9000 * index] for index in range(7)]
    recordings[5] = np.stack([recordings[5], 0.5 * recordings[5]])
    recordings[6] = soxr.resample(recordings[6], SAMPLE_RATE, 16_000)
    sample_rates = [SAMPLE_RATE] * 6 + [16_000]
    streams = [model.stream(sample_rate) for sample_rate in sample_rates]
    detections = [[] for _ in streams]
    for tick in range(-12, len(audio) // 2500 + 1):  # each stream starts at another tick
        chunks = [
            samples[..., max(0, (tick + index) * 2500) : max(0, (tick + index + 1) * 2500)]
            for index, samples in enumerate(recordings)
        ]
        chunks[6] = recordings[6][max(0, tick * 5000) : max(0, (tick + 1) * 5000)]
        for events, result in zip(detections, hear_together(streams, chunks), strict=True):
            events += result.events
    for stream, events, samples, sample_rate in zip(streams, detections, recordings, sample_rates, strict=True):
        assert_events_match(sorted(events + stream.flush()), model.detect(samples, sample_rate))


def test_running_stream_follows_configure(model, audio):
    model = deepcopy(model)
    stream = model.stream()
    chunks = split_evenly(audio, 800)
    assert [event for chunk in chunks[:100] for event in stream.push(chunk)]
    assert (stream.traced_step is not None) == hasattr(torch.jit, "trace")
    model.configure(min_duration=100)
    assert run_stream(stream, chunks[100:]) == []


def test_running_stream_follows_an_in_place_change_of_weights(model, audio):
    model = deepcopy(model)
    stream = model.stream()
    chunks = split_evenly(audio, 800)
    assert "hiss" in [event.label for chunk in chunks[:100] for event in stream.push(chunk)]
    with torch.no_grad():
        model.network.detector.thresholds[model.labels.index("hiss")] -= 1000
    assert "hiss" not in [event.label for event in run_stream(stream, chunks[100:]) if event.onset > 12]


def test_chunks_may_be_stereo_integers(model, audio):
    samples = (32767 * np.stack([audio, -audio])).astype(np.int16)
    chunks = [samples[:, :100], *split_randomly(samples[:, 100:], np.random.default_rng(0))]
    stream = model.stream()
    assert_events_match(run_stream(stream, chunks), model.detect(samples, SAMPLE_RATE))
    stream.push(chunks[0])
    with pytest.raises(UserError, match="began with 2"):
        stream.push(audio[:100])


def test_rejected_chunk_does_not_change_the_stream(model, audio):
    stream = model.stream()
    events = stream.push(audio[:50_000])
    with pytest.raises(UserError, match="NaN"):
        stream.push(np.full(100, np.nan))
    assert_events_match(sorted(events + run_stream(stream, [audio[50_000:]])), model.detect(audio, SAMPLE_RATE))


@pytest.mark.parametrize("sample_count", [0, 8])
def test_input_shorter_than_window_returns_no_events(model, sample_count):
    assert run_stream(model.stream(48_000), [np.zeros(sample_count)]) == []


def test_memory_is_constant(model, audio):
    stream = model.stream(16_000)
    chunks = split_evenly(soxr.resample(audio, SAMPLE_RATE, 16_000)[:384_000], 32_000)

    def measure_memory():
        """Return the peak bytes of the state's tensors, and the bytes of Python's and numpy's objects."""
        state_bytes = []
        for chunk in chunks:
            stream.push(chunk)
            assert not any(tensor.requires_grad for tensor in stream.state.buffers.values())
            state_bytes.append(sum(tensor.untyped_storage().nbytes() for tensor in stream.state.buffers.values()))
        gc.collect()
        sys._clear_internal_caches()  # the type cache fills slowly with torch's attribute names
        return max(state_bytes), tracemalloc.get_traced_memory()[0]

    measure_memory()
    tracemalloc.start()
    try:
        (early_state, early_heap), _, (late_state, late_heap) = (measure_memory() for _ in range(3))
    finally:
        tracemalloc.stop()
    assert late_state <= 1.2 * early_state  # the number of steps in a chunk varies
    assert late_heap <= early_heap + 10_000


def test_times_are_exact_after_30_days(model, audio):
    new_stream = model.stream()
    aged_stream = model.stream()
    for stream in (new_stream, aged_stream):
        stream.push(audio)
    step_frames = model.pipeline.step_frames
    frame_count = step_frames * round(30 * 86_400 / model.hop_seconds / step_frames)
    sample_count = frame_count * model.design.bands.hop
    aged_stream.state.frame_count = aged_stream.state.frame_count + frame_count
    aged_stream.state.sample_count = aged_stream.state.sample_count + sample_count
    aged_stream.input_sample_count += sample_count

    shift = sample_count / SAMPLE_RATE
    start = len(audio) / SAMPLE_RATE
    expected = [event for event in run_stream(new_stream, [audio]) if event.onset > start]
    events = [event for event in run_stream(aged_stream, [audio]) if event.onset > start + shift]
    assert len(expected) >= 8
    shifted = [event._replace(onset=event.onset - shift, offset=event.offset - shift) for event in events]
    assert_events_match(shifted, expected, tolerance_seconds=1e-6)


@pytest.mark.parametrize("sample_rate", [SAMPLE_RATE, 48_000])
def test_events_are_opened_and_reported_within_the_delay(model, audio, sample_rate):
    stream = model.stream(sample_rate)
    chunk_size = sample_rate // 50
    samples = soxr.resample(audio[: 12 * SAMPLE_RATE], SAMPLE_RATE, sample_rate)
    opening_times = {}
    latencies = []
    for index, chunk in enumerate(split_evenly(samples, chunk_size)):
        start_time = index * chunk_size / sample_rate
        for event in stream.push(chunk):
            latencies.append(start_time - event.offset)
            latencies.append(opening_times.pop((event.label, event.onset), start_time) - event.onset)
        for event in stream.open_events:
            opening_times.setdefault((event.label, event.onset), start_time)
    assert len(latencies) >= 8
    assert stream.delay / 2 < max(latencies) < stream.delay + model.pipeline.event_decoder.get_max_latency()
    assert stream.delay >= model.delay


def test_every_open_event_is_later_reported(model, audio):
    model = deepcopy(model)
    model.configure(min_duration=0.2)
    stream = model.stream()
    opened = {}
    events = []
    for chunk in split_evenly(audio, 2000):
        events += stream.push(chunk)
        opened |= {(event.label, event.onset): event for event in stream.open_events}
    offsets = {(event.label, event.onset): event.offset for event in events + stream.flush()}
    assert len(opened) >= 4
    assert all(event.onset + 0.2 < event.offset <= offsets[key] for key, event in opened.items())
    assert stream.open_events == []


def test_gaps_are_bridged_across_chunks(model, audio):
    bridging = deepcopy(model)
    bridging.configure(max_gaps=6.0, min_durations=0.3)
    expected = bridging.detect(audio, SAMPLE_RATE)
    assert 0 < len(expected) < len(model.detect(audio, SAMPLE_RATE))
    for chunks in (split_evenly(audio, 800), split_randomly(audio, np.random.default_rng(0))):
        assert_events_match(run_stream(bridging.stream(), chunks), expected)
