"""End-to-end tests of a monitor trained on a machine's normal audio: detection, reasons and calibration."""

import copy
import json
import re

import numpy as np
import pytest
import soundfile
import torch
from scipy import signal, stats

import mdetorch
from mdetorch import UserError
from mdetorch.synthetic import faults

SAMPLE_RATE = 8000
FAULT_KINDS = ["whine", "impacts", "knock", "hiss"]
pytestmark = pytest.mark.filterwarnings("ignore:.*too short for a target false-alarm rate")


def generate_normal_audio(seconds, seed):
    """Return a harmonic hum and low-pass noise, whose balance varies slightly with `seed`."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    hum = sum(rng.uniform(0.9, 1.1) * np.sin(2 * np.pi * frequency * time) for frequency in (150, 300, 450))
    return 0.01 * (hum + signal.lfilter([1], [1, -rng.uniform(0.75, 0.8)], rng.normal(size=len(time))))


def generate_fault(kind, sample_count):
    """Return a band-limited fault signal with unit variance."""
    indices = np.arange(sample_count)
    source, band = {
        "whine": (np.sin(2 * np.pi * 3100 * indices / SAMPLE_RATE), [3000, 3200]),
        "impacts": (np.diff(indices * 87 // SAMPLE_RATE, prepend=0), [2200, 3200]),
        "knock": (np.diff(indices * 3 // SAMPLE_RATE, prepend=-1), [600, 1200]),
        "hiss": (np.random.default_rng(0).normal(size=sample_count), [2400, 3400]),
    }[kind]
    fault = signal.sosfilt(signal.butter(2, band, "band", fs=SAMPLE_RATE, output="sos"), source)
    return fault / fault.std()


def generate_faulty_audio(kind, snr_db, onset=20, offset=40, seconds=60):
    audio = generate_normal_audio(seconds, 99)
    fault = generate_fault(kind, (offset - onset) * SAMPLE_RATE)
    audio[onset * SAMPLE_RATE : offset * SAMPLE_RATE] += fault * audio.std() * 10 ** (snr_db / 20)
    return audio


def generate_audio_with_bursts(seconds, seed):
    """Return normal audio with a noise burst of random level every 6 s, which the training audio lacks."""
    audio = generate_normal_audio(seconds, seed)
    rng = np.random.default_rng(seed)
    for onset in range(2, seconds - 2, 6):
        start = onset * SAMPLE_RATE
        audio[start : start + 2000] += rng.normal(size=2000) * 0.01 * rng.lognormal(0, 0.6)
    return audio


def write_recordings(directory, waveforms):
    directory.mkdir(exist_ok=True)
    for index, waveform in enumerate(waveforms):
        soundfile.write(directory / f"{index}.wav", waveform, SAMPLE_RATE, "FLOAT")
    return directory


def compute_flagged_fraction(events, start, stop):
    overlaps = [min(event.offset, stop) - max(event.onset, start) for event in events if event.label == "irregular"]
    return sum(max(0, overlap) for overlap in overlaps) / (stop - start)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("machine"), (generate_normal_audio(20, seed) for seed in range(6)))


@pytest.fixture(scope="module")
def run_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    mdetorch.train(data_directory, out=directory)
    return directory


@pytest.fixture(scope="module")
def model(run_directory):
    return mdetorch.load(run_directory)


def test_normal_audio_returns_no_events(model):
    assert model.detect(generate_normal_audio(120, 50), SAMPLE_RATE) == []


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_anomaly_score_increases_with_fault_snr(model, kind):
    snrs_db = range(-27, 1, 3)
    recordings = [generate_faulty_audio(kind, snr_db, 0, 10, 10) for snr_db in snrs_db]
    scores = [model.summary(audio, sample_rate=SAMPLE_RATE).score[0] for audio in recordings]
    assert stats.spearmanr(snrs_db, scores).statistic >= 0.95
    assert scores[0] < model.threshold < scores[-1]


@pytest.mark.parametrize("kind", FAULT_KINDS)
@pytest.mark.parametrize("seconds", [5, 100])
def test_one_fault_gives_one_event_with_its_onset_and_offset(model, kind, seconds):
    (event,) = model.detect(generate_faulty_audio(kind, -10, 20, 20 + seconds, 40 + seconds), SAMPLE_RATE)
    assert (event.onset, event.offset) == pytest.approx((20, 20 + seconds), abs=2)


@pytest.mark.parametrize(
    ("kind", "reason_pattern"),
    [
        ("whine", r"a new tone near 3\.1 kHz, \d\d dB over normal"),
        ("impacts", r"impacts, 8[678] a second, near [23]\.\d kHz"),
        ("knock", r"impacts, 3 a second, near .*"),
        ("hiss", r"more sound from 2\.\d kHz to 3\.\d kHz, \d+ dB over normal"),
    ],
)
def test_reason_describes_fault_offline_and_streaming(model, kind, reason_pattern):
    audio = generate_faulty_audio(kind, -8)
    stream = model.stream()
    (event,) = model.detect(audio, SAMPLE_RATE)
    (streamed_event,) = [event for chunk in np.split(audio, 240) for event in stream.push(chunk)]
    assert re.fullmatch(reason_pattern, event.reason)
    assert streamed_event.reason == event.reason


@pytest.mark.parametrize(("gain", "reason"), [(0.1, "level down 20 dB"), (10, "level up 20 dB"), (0, "silence")])
def test_gain_change_gives_one_event_with_level_reason(model, gain, reason):
    (event,) = model.detect(gain * generate_normal_audio(30, 50), SAMPLE_RATE)
    assert event.duration > 29
    assert event.reason.startswith(reason)


def test_streaming_scores_match_offline_scores(model):
    audio = generate_faulty_audio("knock", -14, 5, 30, 45).astype("f")
    audio[35 * SAMPLE_RATE : 36 * SAMPLE_RATE] *= 4
    stream = model.stream()
    outputs = [stream.advance(chunk) for chunk in np.array_split(audio, 131)] + [stream.finish()]
    streamed_scores = torch.cat([scores for scores, _ in outputs], 1)
    torch.testing.assert_close(streamed_scores, model(torch.from_numpy(audio)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("start", "seconds"), [(0, 0.2), (0, 0.7), (1.5, 0.05), (10, 0.05), (10, 1), (29.5, 0.5)])
def test_dropout_returns_no_events(model, start, seconds):
    audio = generate_normal_audio(30, 50)
    audio[round(start * SAMPLE_RATE) : round((start + seconds) * SAMPLE_RATE)] = 0
    assert model.detect(audio, SAMPLE_RATE) == []


def test_multichannel_audio_is_flagged_only_if_one_channel_has_fault(model):
    audio = np.stack([generate_normal_audio(60, seed) for seed in range(50, 56)])
    assert model.detect(audio, SAMPLE_RATE) == []
    assert model.detect(audio[:2] * [[1], [0]], SAMPLE_RATE) == []
    audio[3] = generate_faulty_audio("whine", -5)
    assert compute_flagged_fraction(model.detect(audio, SAMPLE_RATE), 22, 38) == pytest.approx(1)
    assert model.detect(audio, SAMPLE_RATE, channel=2) == []


def test_digital_silence_in_training_audio_does_not_mask_faults(tmp_path):
    waveforms = [generate_normal_audio(20, seed) for seed in range(6)]
    waveforms[2][5 * SAMPLE_RATE : 10 * SAMPLE_RATE] = 0
    model = mdetorch.train(write_recordings(tmp_path, waveforms))
    fault_events = model.detect(generate_faulty_audio("hiss", -12), SAMPLE_RATE)
    assert compute_flagged_fraction(fault_events, 22, 38) == pytest.approx(1)
    silence_events = model.detect(np.zeros(10 * SAMPLE_RATE), SAMPLE_RATE)
    assert compute_flagged_fraction(silence_events, 2, 10) == pytest.approx(1)


def test_labelled_events_in_training_audio_do_not_mask_faults(train, write, tmp_path):
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    for seed in range(6):
        audio = generate_normal_audio(20, seed)
        for onset in (4, 14):
            voice = signal.sawtooth(2 * np.pi * (110 + 8 * seed + onset) * time + 9 * np.sin(9 * time))
            audio[onset * SAMPLE_RATE : (onset + 2) * SAMPLE_RATE] += 0.1 * voice * (1.2 + np.sin(25 * time))
        write(tmp_path / f"{seed}.wav", audio, [(4, 6, "speech"), (14, 16, "speech")])
    model = train(tmp_path)
    for kind in ("hiss", "impacts"):
        events = model.detect(generate_faulty_audio(kind, -12), SAMPLE_RATE)
        assert compute_flagged_fraction(events, 22, 38) == pytest.approx(1)
        assert compute_flagged_fraction(events, 0, 18) == 0


def test_reported_detection_limits_hold_on_new_audio(run_directory, model):
    audio = generate_normal_audio(20, 50)

    def measure_flagged_fraction(kind, snr_db):
        fault = audio.std() * faults.generate_fault(kind, len(audio), SAMPLE_RATE)
        return compute_flagged_fraction(model.detect(audio + fault * 10 ** (snr_db / 20), SAMPLE_RATE), 0, 20)

    limits = json.loads((run_directory / "metrics.json").read_text())["faintest"]
    assert [limit["kind"] for limit in limits] == ["whine", "impacts", "hiss"]
    for limit in limits:
        assert measure_flagged_fraction(limit["kind"], limit["db"] - 9) < 0.2
        assert measure_flagged_fraction(limit["kind"], limit["db"] + 3) > 0.9
    assert f"{limits[0]['db']:+d} dB" in (run_directory / "logs" / "train.log").read_text()


def test_calibration_meets_target_rate_on_new_audio_and_changes_only_threshold(model, tmp_path):
    calibration_directory = write_recordings(tmp_path, [generate_audio_with_bursts(1800, 1)])
    test_audio = generate_audio_with_bursts(1800, 2)
    assert len(model.detect(test_audio, SAMPLE_RATE)) > 60
    for target_rate in (20, 60):
        calibrated = model.calibrate(calibration_directory, target_rate)
        alarms_per_hour = 2 * len(calibrated.detect(test_audio, SAMPLE_RATE))
        assert target_rate / 2 < alarms_per_hour < 2 * target_rate
    original_state = model.state_dict()
    changed_keys = [key for key, tensor in calibrated.state_dict().items() if not tensor.equal(original_state[key])]
    changed_modules = {calibrated.get_submodule(key.rpartition(".")[0]) for key in changed_keys}
    assert changed_modules == {calibrated.anomaly_threshold}


def test_calibration_excludes_audio_labelled_irregular(model, write, tmp_path):
    write(tmp_path / "labelled" / "a.wav", generate_faulty_audio("hiss", 0), [(20, 40, "irregular")])
    write(tmp_path / "unlabelled" / "a.wav", generate_faulty_audio("hiss", 0))
    assert model.calibrate(tmp_path / "labelled", 100).threshold < model.threshold
    assert model.calibrate(tmp_path / "unlabelled", 100).threshold > model.threshold


def test_calibration_warns_if_audio_is_too_short_for_target_rate(model, run_directory, tmp_path):
    with pytest.warns(UserWarning, match="1 minutes of normal audio is too short .* at least 3 hours"):
        model.calibrate(write_recordings(tmp_path, [generate_normal_audio(60, 50)]), 1)
    assert "at least 18 minutes" in " ".join(json.loads((run_directory / "metrics.json").read_text())["notes"])
    with pytest.raises(UserError, match="must be from"):
        model.calibrate(tmp_path, 0)


def test_calibration_on_training_audio_warns_and_keeps_threshold(model, data_directory):
    with pytest.warns(UserWarning, match="was trained on"):
        assert model.calibrate(data_directory, 10).threshold == pytest.approx(model.threshold)


def test_target_rate_is_set_in_training_and_kept_by_fine_tuning(model, data_directory, tmp_path):
    strict = mdetorch.train(data_directory, "monitor.alarms_per_hour=0.1")
    finetuned = mdetorch.finetune(strict, write_recordings(tmp_path, [generate_normal_audio(30, 50)]))
    assert strict.threshold > model.threshold + 1
    assert finetuned.threshold == pytest.approx(strict.threshold, abs=0.3)


def test_lower_sensitivity_reduces_event_count_to_zero(model):
    audio = generate_audio_with_bursts(300, 3)
    model = copy.deepcopy(model)
    event_counts = []
    for sensitivity in (0, -1, -2, -4, -8, -40):
        model.configure(sensitivity=sensitivity)
        event_counts.append(len(model.detect(audio, SAMPLE_RATE)))
    assert event_counts == sorted(event_counts, reverse=True)
    assert event_counts[0] > event_counts[2] > event_counts[-1] == 0


def test_summary_has_one_row_per_period(model, tmp_path):
    path = tmp_path / "S4A03895_20190522_001500.wav"
    soundfile.write(path, generate_faulty_audio("hiss", -6, 25, 40, 50), SAMPLE_RATE)
    table = model.summary(path, every=20)
    (event,) = model.detect(path)
    assert list(table) == ["file", "onset", "seconds", "time", "score", "irregular_seconds"]
    assert table.time.tolist() == [f"2019-05-22T00:15:{second:02}" for second in (0, 20, 40)]
    assert table.seconds.tolist() == [20, 20, 10]
    assert table.score.argmax() == 1
    assert table.irregular_seconds.tolist() == pytest.approx([0, 15, 0], abs=1)
    assert table.irregular_seconds.sum() == pytest.approx(event.duration)
    assert model.summary(path).score[0] == pytest.approx(np.average(table.score, weights=table.seconds), abs=0.02)


def test_model_file_keeps_novelty_settings(data_directory, tmp_path):
    mdetorch.train(data_directory, "monitor.novelty.long_term.radius=2").save(tmp_path / "a.ckpt")
    assert mdetorch.load(tmp_path / "a.ckpt").pipeline.scorer.long_term.config.radius == 2
