"""One trained monitor on audio with realistic variations."""

import copy
import json

import numpy as np
import pytest
import soundfile
import soxr
import torch

import mdetorch
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.monitor import Monitor
from mdetorch.monitor.training_files import TrainingFiles
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config
from mdetorch.training.monitor.lookahead import OPEN_SET_REDUCTIONS, limit_lookahead

SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def run_directory(scene, train, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train(scene / "train", out=directory)
    return directory


@pytest.fixture(scope="module")
def model(run_directory):
    return mdetorch.load(run_directory)


@pytest.fixture(scope="module")
def room(scene):
    return soundfile.read(scene / "test" / "room.wav")[0]


@pytest.fixture(scope="module")
def reference(scene):
    return find_recordings(scene / "test", DataOptions()).recordings[0].events


def create_background(seconds):
    return 0.003 * np.random.default_rng(1).normal(size=round(seconds * SAMPLE_RATE))


def create_tone(frequency_hz, seconds):
    return np.sin(2 * np.pi * frequency_hz * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE)


def assert_events_match(events, expected, tolerance_seconds):
    assert [event.label for event in events] == [event.label for event in expected]
    times, expected_times = ([event[:2] for event in items] for items in (events, expected))
    np.testing.assert_allclose(times, expected_times, atol=tolerance_seconds)


def assert_matches_reference(events, reference):
    """The boundaries of an unknown sound get a wider tolerance."""
    assert_events_match(events, reference, 0.12)
    known, expected = ([event for event in items if event.label != "irregular"] for items in (events, reference))
    assert_events_match(known, expected, 0.05)


def compute_flagged_fraction(events, start, stop):
    overlaps = [min(event.offset, stop) - max(event.onset, start) for event in events if event.label == "irregular"]
    return sum(max(0, overlap) for overlap in overlaps) / (stop - start)


def test_known_sounds_are_classified_and_unknown_sound_is_flagged(model, room, reference):
    assert_matches_reference(model.detect(room, SAMPLE_RATE), reference)


def test_unknown_sound_overlapping_a_known_one_is_flagged(model, room, reference):
    hiss = next(event for event in reference if event.label == "hiss")
    start = round((hiss.onset + 0.1) * SAMPLE_RATE)
    stop = start + round(0.3 * SAMPLE_RATE)
    audio = room.copy()
    audio[start:stop] += 2**0.5 * room[start:stop].std() * create_tone(1300, 0.3)
    assert compute_flagged_fraction(model.detect(audio, SAMPLE_RATE), start / SAMPLE_RATE, stop / SAMPLE_RATE) > 0.7


@pytest.mark.parametrize("gain", [0.316, 3.16])
def test_events_are_invariant_to_10_db_of_gain(model, room, gain):
    assert_events_match(model.detect(gain * room, SAMPLE_RATE), model.detect(room, SAMPLE_RATE), 0.001)


@pytest.mark.parametrize("sample_rate", [16_000, 44_100, 96_000])
def test_events_are_invariant_to_sample_rate(model, room, sample_rate):
    events = model.detect(soxr.resample(room, SAMPLE_RATE, sample_rate), sample_rate)
    assert_events_match(events, model.detect(room, SAMPLE_RATE), model.hop_seconds)


def test_insufficient_bandwidth_gives_a_warning_or_an_error(model, room):
    with pytest.warns(UserWarning, match="less bandwidth"):
        model.detect(soxr.resample(room, SAMPLE_RATE, 7350), 7350)
    with pytest.raises(mdetorch.UserError, match=r"less bandwidth .* features.sample_rate=4000"):
        model.detect(soxr.resample(room, SAMPLE_RATE, 4000), 4000)


def test_stereo_channels_are_combined_unless_one_is_selected(model, room, reference):
    right_only = np.stack([create_background(len(room) / SAMPLE_RATE), room])
    assert_matches_reference(model.detect(np.stack([room, -room]), SAMPLE_RATE), reference)
    assert_matches_reference(model.detect(right_only, SAMPLE_RATE), reference)
    assert model.detect(right_only, SAMPLE_RATE, channel=0) == []


def test_forward_scores_a_batch_and_rejects_an_ambiguous_matrix(model, room):
    batch = torch.tensor(np.stack([room, np.roll(room, 4000), 0.5 * room])).float()
    expected = torch.stack([model(waveform) for waveform in batch])
    torch.testing.assert_close(model(batch[:, None]), expected, atol=1e-3, rtol=1e-3)
    assert model(batch[:1]).equal(expected[0])
    assert model(batch[:0, None]).shape == (0, *expected.shape[1:])
    with pytest.raises(mdetorch.UserError, match=r"\[3, \d+\] is ambiguous"):
        model(batch)


@pytest.mark.parametrize("seconds", [0, 0.001, 0.04, 0.07, 0.2, 0.6, 1.1, 20])
def test_background_of_any_length_has_no_events(model, seconds):
    assert model.detect(create_background(seconds), SAMPLE_RATE) == []


def test_clipping_gives_finite_scores_and_dc_offset_changes_no_event(model, room, reference):
    assert model(torch.tensor(np.clip(50 * room, -1, 1)).float()).isfinite().all()
    assert_matches_reference(model.detect(room + 0.2, SAMPLE_RATE), reference)


def test_dead_microphone_is_flagged_for_its_whole_duration(model):
    audio = np.concatenate([create_background(10), np.zeros(60 * SAMPLE_RATE)])
    events = model.detect(audio, SAMPLE_RATE)
    assert model(torch.tensor(audio).float()).isfinite().all()
    assert compute_flagged_fraction(events, 0, 8) == 0
    assert compute_flagged_fraction(events, 12, 70) == pytest.approx(1)


def test_steady_fault_stays_flagged_after_the_noise_floor_adapts(model):
    audio = create_background(120)
    audio[20 * SAMPLE_RATE :] += 0.02 * create_tone(2500, 100)
    events = model.detect(audio, SAMPLE_RATE)
    assert compute_flagged_fraction(events, 0, 19) == 0
    assert compute_flagged_fraction(events, 30, 120) == pytest.approx(1)


def test_spectral_notch_is_not_flagged(model):
    spectrum = np.fft.rfft(create_background(30))
    spectrum[2400 * 30 : 2900 * 30] /= 20
    assert model.detect(np.fft.irfft(spectrum), SAMPLE_RATE) == []


def test_audio_beyond_the_delay_does_not_change_earlier_scores(model, room):
    audio = np.concatenate([room, create_background(model.delay)])
    extended = np.concatenate([audio, 300 * create_background(1)])
    frame_count = round(len(room) / SAMPLE_RATE / model.hop_seconds)
    expected, scores = (model(torch.tensor(samples).float())[:, :frame_count] for samples in (audio, extended))
    torch.testing.assert_close(scores, expected, atol=1e-3, rtol=0)


def test_event_truncated_by_the_end_of_the_recording_keeps_its_class(model, room, reference):
    end_time = reference[-1].onset + 0.3
    event = model.detect(room[: round(end_time * SAMPLE_RATE)], SAMPLE_RATE)[-1]
    assert event.label == reference[-1].label and event.offset == pytest.approx(end_time, abs=1e-3)


def test_configured_settings_change_events_and_are_saved(model, room, tmp_path):
    model = copy.deepcopy(model)
    model.configure(sensitivity=-30, thresholds={"hiss": 100})
    model.save(tmp_path / "configured.ckpt")
    assert {event.label for event in mdetorch.load(tmp_path / "configured.ckpt").detect(room, SAMPLE_RATE)} == {"beep"}


@pytest.mark.filterwarnings("ignore:.*too short")
def test_calibrate_discards_curves_measured_at_the_old_threshold(model, write, tmp_path):
    calibrated = model.calibrate(write(tmp_path / "normal.wav", create_background(20)), alarms_per_hour=0.1)
    assert model.operating_curves.counts.any() and calibrated.threshold != model.threshold
    with pytest.raises(mdetorch.UserError, match="before calibrating"):
        calibrated.configure(precision=0.9)


def test_training_files_differ_even_if_their_middle_is_the_same_silence(write, tmp_path):
    for name, seed in [("first", 0), ("copy", 0), ("second", 1)]:
        audio = 0.1 * np.random.default_rng(seed).normal(size=30 * SAMPLE_RATE)
        audio[5 * SAMPLE_RATE : 25 * SAMPLE_RATE] = 0
        write(tmp_path / f"{name}.wav", audio)
    training_files = TrainingFiles()
    training_files.add([tmp_path / "first.wav"])
    assert training_files.contains(tmp_path / "copy.wav") and not training_files.contains(tmp_path / "second.wav")


def test_training_reports_validation_metrics(run_directory):
    metrics = json.loads((run_directory / "metrics.json").read_text())
    alarms = metrics["false_alarms"]
    assert metrics["recordings"] == 1 and metrics["classes"]["beep"]["error"] < 3
    assert alarms["hours"] == pytest.approx(13 / 3600, rel=0.01) and alarms["upper_bound"] > alarms["per_hour"]


def test_dropouts_change_no_event(model, room, reference):
    audio = room.copy()
    for start, seconds in [(0, 0.3), (reference[0].onset + 0.2, 0.05), (reference[1].offset + 0.3, 0.05)]:
        audio[round(start * SAMPLE_RATE) : round((start + seconds) * SAMPLE_RATE)] = 0
    assert_matches_reference(model.detect(audio, SAMPLE_RATE), reference)


@pytest.mark.parametrize("hop_ms", [2, 4, 8, 16, 32])
@pytest.mark.parametrize("sample_rate", [8000, 22_050, 44_100])
def test_default_monitor_meets_the_default_delay(monitor, novelty_config, hop_ms, sample_rate):
    design = monitor.design.replace(
        bands=infer_filterbank_config(FeaturesConfig(hop_ms=hop_ms), sample_rate, 1),
        encoder=monitor.design.encoder.replace(causal=0),
        novelty=novelty_config,
    )
    assert Monitor(limit_lookahead(design, OPEN_SET_REDUCTIONS, 2.46)).delay <= 2.46


def test_long_and_loud_known_sound_is_not_a_level_anomaly(model):
    audio = create_background(20)
    audio[10 * SAMPLE_RATE : 13 * SAMPLE_RATE] += 0.2 * create_tone(700, 3)
    long_term = model.pipeline.scorer.long_term
    outputs = []
    with long_term.register_forward_hook(lambda module, inputs, novelty: outputs.append(novelty)):
        model.detect(audio, SAMPLE_RATE)
    assert float(outputs[0][0, long_term.lag :].max()) < model.threshold
