"""The checks of the training data, on seeded synthetic machine sound."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from scipy.signal import lfilter

import mdetorch
from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.corpus import Recording
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config
from mdetorch.training.monitor.checks.corpus import check_recordings
from mdetorch.training.monitor.checks.duplicates import merge_labels
from mdetorch.training.monitor.checks.outliers import describe_outliers
from mdetorch.training.monitor.checks.pieces import group_pieces
from mdetorch.training.monitor.checks.quality import check_sample_rates
from mdetorch.training.monitor.data.split import get_usable_seconds, split_recordings
from mdetorch.training.run_directory import LOG_FILE

SAMPLE_RATE = 16000
SEEDS = range(3)


def synthesize_machine(rng, seconds=4, is_phase_locked=False):
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    phases = np.zeros(8) if is_phase_locked else rng.uniform(0, 2 * np.pi, 8)
    frequency = 120 if is_phase_locked else rng.uniform(119, 121)
    tones = sum(np.sin(2 * np.pi * (index + 1) * frequency * time + phase) for index, phase in enumerate(phases))
    return 0.02 * tones + 0.01 * lfilter([1], [1, -0.7], rng.normal(size=len(time)))


def write_machines(directory, seed, count=5, **options):
    rng = np.random.default_rng(seed)
    waveforms = [synthesize_machine(rng, **options) for _ in range(count)]
    directory.mkdir(exist_ok=True)
    for index, waveform in enumerate(waveforms):
        soundfile.write(directory / f"take{index}.wav", waveform, SAMPLE_RATE)
    return waveforms


def write_pieces(directory, waveforms, piece_count):
    directory.mkdir(exist_ok=True)
    pieces = [piece for waveform in waveforms for piece in np.array_split(waveform, piece_count)]
    for index, piece in enumerate(pieces):
        soundfile.write(directory / f"piece{index}.wav", piece, SAMPLE_RATE)


def read_recordings(directory):
    return find_recordings(directory, DataOptions()).recordings


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def create_recording(name="a.wav", sample_rate=SAMPLE_RATE, events=()):
    return Recording(Path(name), name, 10.0, sample_rate, [Event(*event) for event in events])


@pytest.mark.parametrize("is_phase_locked", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_clean_data_is_unchanged_and_has_no_findings(tmp_path, seed, is_phase_locked):
    write_machines(tmp_path, seed, count=8, is_phase_locked=is_phase_locked)
    recordings = read_recordings(tmp_path)
    assert check_recordings(recordings, None) == (recordings, [])
    assert group_pieces(recordings, None) == (recordings, [range(index, index + 1) for index in range(8)], [])


@pytest.mark.parametrize(
    ("name", "sample_rate", "gain"),
    [("take1 copy.wav", 16000, 1), ("take1 copy.flac", 16000, 0.3), ("a.ogg", 16000, 1), ("a.mp3", 16000, 1)]
    + [("a.wav", sample_rate, 1) for sample_rate in (8000, 44100)],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_copy_is_dropped_and_named(tmp_path, seed, name, sample_rate, gain):
    waveform = write_machines(tmp_path, seed, count=3)[1]
    originals = read_recordings(tmp_path)
    soundfile.write(tmp_path / name, gain * soxr.resample(waveform, SAMPLE_RATE, sample_rate), sample_rate)
    recordings, (note,) = check_recordings(read_recordings(tmp_path), None)
    assert recordings == originals
    assert f"{name} (copy of take1.wav)" in note


def test_same_background_with_another_sound_is_not_a_duplicate(tmp_path):
    (waveform,) = write_machines(tmp_path, 0, count=1)
    waveform[16000:24000] += 0.02 * np.sin(np.arange(8000))
    soundfile.write(tmp_path / "beep.wav", waveform, SAMPLE_RATE)
    (tmp_path / "beep.txt").write_text("1\t1.5\tbeep\n")
    (tmp_path / "take0.txt").write_text("")
    assert len(check_recordings(read_recordings(tmp_path), None).recordings) == 2


def test_labels_of_all_copies_are_merged():
    original = create_recording(events=[(1, 2, "beep"), (5, 10, "ignore")])
    copy = create_recording("b.wav", events=[(1, 2, "beep"), (3, 4, "irregular"), (6, 7, "hiss")])
    events = [event[:3] for event in merge_labels([original, copy]).events]
    assert events == [(1, 2, "beep"), (3, 4, "irregular"), (5, 6, "ignore"), (6, 7, "hiss"), (7, 10, "ignore")]


DEFECTS = {
    "clipped": ("Clipped", lambda audio: np.clip(audio, -0.08, 0.08)),
    "silent": ("Dead", np.zeros_like),
    "constant": ("Dead", lambda audio: np.full_like(audio, 0.1)),
    "dead_channel": ("Dead", lambda audio: np.stack([audio, 0 * audio], 1)),
    "upsampled": ("Lower bandwidth", lambda audio: soxr.resample(soxr.resample(audio, 2, 1), 1, 2)),
    "whine": ("Spectrum unlike", lambda audio: audio + 0.1 * np.sin(np.arange(len(audio)))),
}


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_only_the_defective_file_is_named(tmp_path, seed, defect):
    title, apply_defect = DEFECTS[defect]
    waveforms = write_machines(tmp_path, seed)
    soundfile.write(tmp_path / "take2.wav", apply_defect(waveforms[2]), SAMPLE_RATE)
    recordings, notes = check_recordings(read_recordings(tmp_path), None)
    assert len(recordings) == 5
    assert notes[0].startswith(title)
    assert all(note.count(".wav") == note.count("take2.wav") == 1 for note in notes)


def test_low_sample_rate_stops_training_unless_it_is_explicit(tmp_path):
    waveforms = write_machines(tmp_path / "data", 0)
    soundfile.write(tmp_path / "data" / "take3.wav", soxr.resample(waveforms[3], 2, 1), 8000)
    with pytest.raises(UserError, match=r"take3\.wav \(8000 Hz\).*features\.sample_rate=8000"):
        mdetorch.train(tmp_path / "data")
    assert mdetorch.train(tmp_path / "data", "features.sample_rate=16000", out=tmp_path / "run").sample_rate == 16000
    assert "Lower bandwidth than the usual 8 kHz: take3.wav" in read_metrics(tmp_path / "run")["notes"][0]


@pytest.mark.parametrize(
    ("sample_rates", "top_hz"), [([44100, 48000, 48000], None), ([8000, 8000, 48000], None), ([8000, 16000], 2000)]
)
def test_harmless_mixed_sample_rates_are_accepted(sample_rates, top_hz):
    features = FeaturesConfig(top_hz=top_hz)
    bands = infer_filterbank_config(features, min(sample_rates), 1.0)
    check_sample_rates([create_recording(sample_rate=rate) for rate in sample_rates], features, bands.top_hz)


@pytest.mark.parametrize("source_count", [1, 2, 5])
@pytest.mark.parametrize("seed", SEEDS)
def test_pieces_are_grouped_and_split_as_their_sources(tmp_path, seed, source_count):
    write_pieces(tmp_path / "pieces", write_machines(tmp_path / "sources", seed, source_count, seconds=7), 6)
    recordings, groups, _ = group_pieces(read_recordings(tmp_path / "pieces"), None)
    assert [recording.name for recording in recordings] == [f"piece{index}.wav" for index in range(6 * source_count)]
    assert groups == [range(6 * index, 6 * index + 6) for index in range(source_count)]
    training = split_recordings(recordings, 0.2, groups).training
    expected = split_recordings(read_recordings(tmp_path / "sources"), 0.2).training
    seconds = [sum(get_usable_seconds(training[index]) for index in group) for group in groups]
    assert seconds == pytest.approx([get_usable_seconds(recording) for recording in expected])


@pytest.mark.parametrize(
    ("template", "group_count"),
    [("take{}_{}.wav", 2), ("pump{}-part{}.wav", 2), ("speed{}_take{}.wav", 6), ("id_{}_{:08}.wav", 6)],
)
def test_discontinuous_pieces_are_grouped_by_name(tmp_path, template, group_count):
    write_machines(tmp_path, 0, count=6)
    for index in range(6):
        (tmp_path / f"take{index}.wav").rename(tmp_path / template.format(*divmod(index, 3)))
    assert len(group_pieces(read_recordings(tmp_path), None).groups) == group_count


def test_duplicates_and_pieces_give_the_monitor_of_the_originals(tmp_path):
    waveforms = write_machines(tmp_path / "data", 0, count=3, seconds=20)
    expected = mdetorch.train(tmp_path / "data", "monitor.held_out=0")
    for index, waveform in enumerate(waveforms):
        soundfile.write(tmp_path / "data" / f"copy of {index}.flac", waveform, SAMPLE_RATE)
    torch.testing.assert_close(
        mdetorch.train(tmp_path / "data", "monitor.held_out=0").state_dict(), expected.state_dict(), rtol=0, atol=0
    )
    write_pieces(tmp_path / "pieces", waveforms, 2)
    monitor = mdetorch.train(tmp_path / "pieces", "monitor.held_out=0")
    assert monitor.threshold == pytest.approx(expected.threshold, rel=0.3)


def test_training_names_a_fault_and_ends_with_a_verdict(tmp_path):
    waveform = write_machines(tmp_path / "data", 0, seconds=20)[2]
    waveform[8 * SAMPLE_RATE : 11 * SAMPLE_RATE] += 0.05 * np.sin(np.arange(3 * SAMPLE_RATE))
    soundfile.write(tmp_path / "data" / "take2.wav", waveform, SAMPLE_RATE)
    for index in range(5):
        (tmp_path / "data" / f"take{index}.txt").write_text("")
    mdetorch.train(tmp_path / "data", out=tmp_path / "run")
    log = (tmp_path / "run" / LOG_FILE).read_text()
    metrics = read_metrics(tmp_path / "run")
    (note,) = [note for note in metrics["notes"] if note.startswith("Outliers")]
    assert note in log and note.count(".wav") == note.count("take2.wav")
    assert "Not validated: Fault detection." in log.partition("Verdict:")[2]
    report = (tmp_path / "run" / "report.html").read_text()
    assert metrics["verdict"]["not_validated"][0] in report
    assert "frame error" not in (log + report).lower()


@pytest.mark.parametrize(
    ("scores", "outlier_count"),
    [([], 0), ([4, 3.5, 3, 2.9], 0), ([30, 3, 2, 2], 1), ([30, 12, 3, 2], 2), ([1, 0.2, 0.1, 0.1], 0)],
)
def test_outliers_are_the_segments_above_a_gap(scores, outlier_count):
    segments = [{"file": "a.wav", "onset": 0.0, "score": score} for score in scores]
    assert "".join(describe_outliers(segments, threshold=5.0)).count("a.wav") == outlier_count
