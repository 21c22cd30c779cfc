"""Localization of weak and point labels, checked against the known times of synthetic tones."""

import csv
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import torch

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.features import FilterbankConfig, LogFilterbank
from mdetorch.io.corpus import Recording
from mdetorch.training.composition import load_run_config
from mdetorch.training.monitor.weak.contrast import ContrastReader, compute_contrast
from mdetorch.training.monitor.weak.localization import localize_events

SAMPLE_RATE = 8000
FREQUENCIES = {"owl": 600, "frog": 1500, "insect": 3000}


class Clip(NamedTuple):
    recording: Recording
    expected_events: list[Event]


def write_recording(path, seconds, tones, sample_rate=SAMPLE_RATE, frequencies=FREQUENCIES, events=(), **labels):
    """Write `tones` over white noise. The insect is never labelled, and has ten times the amplitude of the others."""
    audio = 0.003 * np.random.default_rng(list(path.name.encode())).normal(size=round(seconds * sample_rate))
    for tone in tones:
        times = np.arange(round(tone.duration * sample_rate)) / sample_rate
        envelope = np.minimum(1, 20 * np.minimum(times, times[::-1]) / times[-1])
        waveform = np.sin(2 * np.pi * frequencies[tone.label] * times) * envelope
        amplitude = 0.3 if tone.label == "insect" else 0.03
        start = round(tone.onset * sample_rate)
        audio[start : start + len(times)] += amplitude * waveform
    soundfile.write(path, audio, sample_rate)
    return Recording(path, path.name, seconds, sample_rate, list(events), **labels)


def create_events(label, onsets, duration):
    return [Event(onset, onset + duration, label) for onset in onsets]


def to_point_labels(events):
    midpoints = [event.onset + event.duration / 2 for event in events]
    return [Event(midpoint, midpoint, event.label) for midpoint, event in zip(midpoints, events, strict=True)]


def assert_events_match(recording, expected_events, tolerance_seconds):
    events = [event for event in recording.events if event.label != "ignore"]
    expected_events = sorted(expected_events)
    assert [event.label for event in events] == [event.label for event in expected_events]
    assert [(event.onset, event.offset) for event in events] == [
        pytest.approx((event.onset, event.offset), abs=tolerance_seconds) for event in expected_events
    ]


@pytest.fixture(scope="module")
def run_localization(tmp_path_factory):
    config = load_run_config(["monitor.weak.steps=100", "trainer.enable_checkpointing=false"])

    def run_localization(recordings, **changes):
        run_directory = tmp_path_factory.mktemp("run")
        (run_directory / "checkpoints").mkdir()
        return localize_events(recordings, config.monitor.weak.replace(**changes), config, run_directory)

    return run_localization


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Sixteen weakly labelled clips of 4 s, which cycle through an owl, a frog, both and neither."""
    directory = tmp_path_factory.mktemp("clips")
    generator = np.random.default_rng(0)
    clips = []
    for index in range(16):
        classes = [["owl"], ["frog"], ["frog", "owl"], []][index % 4]
        onsets = generator.permutation([0.3, 2.2]) + generator.uniform(0, 0.6, 2)
        events = [Event(onset, onset + 0.6, label) for onset, label in zip(onsets, classes, strict=False)]
        insects = create_events("insect", [generator.uniform(0, 3)], 1)
        weak_labels = [Event(0, 4, label) for label in classes]
        recording = write_recording(directory / f"{index}.wav", 4, events + insects, weak_labels=weak_labels)
        clips.append(Clip(recording, events))
    return clips


def test_weak_labels_are_localized_among_louder_sounds(clips, run_localization):
    result = run_localization([clip.recording for clip in clips], steps=250)
    for recording, clip in zip(result.recordings, clips, strict=True):
        assert_events_match(recording, clip.expected_events, 0.08)
    assert len(result.notes) == 1
    assert result.notes[0].startswith("Events that are model-labelled, from weak or point labels: 16.")


def test_localization_is_deterministic(clips, run_localization):
    recordings = [clip.recording for clip in clips]
    assert run_localization(recordings, steps=20, sure=0.3) == run_localization(recordings, steps=20, sure=0.3)


def test_wrong_weak_label_is_ignored_and_existing_events_are_kept(clips, run_localization):
    recordings = [clip.recording for clip in clips]
    existing_events = [Event(0, 4, "ignore")]
    recordings[3] = replace(recordings[3], weak_labels=[Event(1, 2, "owl")])
    recordings[4] = replace(recordings[4], events=existing_events)
    result = run_localization(recordings)
    assert [(event.onset, event.offset, event.label) for event in result.recordings[3].events] == [(1, 2, "ignore")]
    assert result.recordings[4].events == existing_events
    assert "3.wav" in result.notes[1]


def test_sparse_calls_in_long_weak_label_are_localized_with_one_timed_event(tmp_path, run_localization):
    calls = create_events("owl", (3, 47, 81.5, 133), 0.6)
    insects = create_events("insect", range(1, 190, 7), 1)
    weak_labels = [Event(20, 150, "owl")]
    recording = write_recording(tmp_path / "a.wav", 200, calls + insects, events=calls[:1], weak_labels=weak_labels)
    assert_events_match(run_localization([recording]).recordings[0], calls, 0.08)


def test_ambiguous_weak_labels_are_reported(clips, run_localization):
    weak_labels = [Event(0, 4, "frog"), Event(0, 4, "owl")]
    recordings = [replace(clip.recording, weak_labels=weak_labels) for clip in clips[2::4]]
    notes = " ".join(run_localization(recordings, steps=20).notes)
    assert "frog, owl always occur together" in notes
    assert "Almost all audio is labelled frog, owl" in notes


def test_point_labels_on_noise_are_rejected(tmp_path, run_localization):
    recording = write_recording(tmp_path / "a.wav", 6, [], point_labels=create_events("owl", (1, 3, 4), 0))
    with pytest.raises(UserError, match="No event could be localized"):
        run_localization([recording])


@pytest.mark.parametrize(
    ("duration", "period", "sample_rate"),
    [(0.001, 0.1, 96_000), (0.008, 0.035, SAMPLE_RATE), (0.3, 0.35, SAMPLE_RATE), (12, 30, SAMPLE_RATE)],
)
def test_point_labels_expand_to_events_of_any_duration(duration, period, sample_rate, tmp_path, run_localization):
    calls = create_events("owl", [1 + index * period for index in range(4)], duration)
    frequencies = {"owl": sample_rate / 5}
    recording = write_recording(
        tmp_path / "a.wav", 2 + 4 * period, calls, sample_rate, frequencies, point_labels=to_point_labels(calls)
    )
    half_window_seconds = 32 / sample_rate  # of the shortest window
    assert_events_match(run_localization([recording]).recordings[0], calls, 0.2 * duration + half_window_seconds)


def test_points_in_disjoint_bands_overlap_and_point_without_sound_gets_typical_duration(tmp_path, run_localization):
    owls = create_events("owl", (1, 5, 9, 13), 1)
    frogs = create_events("frog", (1.6, 3.5, 5.1, 11), 0.2)
    insects = create_events("insect", (0.2, 6.5, 14.5), 2)
    tones = owls[:3] + frogs + insects
    recording = write_recording(tmp_path / "a.wav", 17, tones, point_labels=to_point_labels(owls + frogs))
    result = run_localization([recording])
    (localized_recording,) = result.recordings
    assert_events_match(localized_recording, owls + frogs, 0.06)
    assert "typical duration: 1 of owl" in result.notes[1]


def test_sequential_excerpts_equal_slices_of_whole_recording(tmp_path):
    recording = write_recording(tmp_path / "a.wav", 35, create_events("owl", range(34), 0.3))
    config = FilterbankConfig(sample_rate=SAMPLE_RATE, window=256, hop=128, count=16, scale="mel", top_hz=3700)
    filterbank = LogFilterbank(config)
    samples, _ = soundfile.read(recording.path, dtype="float32")
    padded_samples = torch.nn.functional.pad(torch.from_numpy(samples), [SAMPLE_RATE, SAMPLE_RATE])
    reader = ContrastReader(recording, SAMPLE_RATE, None)
    for start_time in (-0.5, 9.5, 9.6, 34.2):
        start = round((start_time + 1) * SAMPLE_RATE) - 64
        expected = compute_contrast(filterbank(padded_samples[start : start + filterbank.count_samples(100)]).T)
        torch.testing.assert_close(reader.read_contrast(filterbank, start_time, 100), expected)


def test_train_command_combines_weak_timed_and_point_labels(clips, run_command):
    directory = clips[0].recording.path.parent
    run_directory = directory / "run"
    table_path = directory / "weak.tsv"
    lines = ["filename\tevent_labels"]
    for recording, _ in clips:
        labels = ",".join(event.label for event in recording.weak_labels)
        lines.append(f"{recording.name}\t{labels}" if labels else recording.name)
    table_path.write_text("\n".join(lines) + "\n")
    write_recording(directory / "timed.wav", 4, [Event(0.5, 1.1, "frog"), Event(2.5, 3.1, "frog")])
    (directory / "timed.txt").write_text("0.5\t1.1\tfrog\n2.7\t2.7\tfrog\n")
    overrides = [
        "experiment=survey",
        "monitor.weak.steps=60",
        "monitor.warm_up_steps=2",
        "monitor.steps=2",
        "monitor.held_out=0",
    ]
    arguments = ["train", directory, "--out", run_directory, *overrides]

    assert run_command(*arguments).status == 0
    rows = list(csv.DictReader((run_directory / "located.csv").read_text().splitlines()))
    assert {row["file"] for row in rows if row["label"] == "owl"} == {f"{index}.wav" for index in range(0, 16, 2)}
    (point_row,) = (row for row in rows if row["file"] == "timed.wav")
    assert (float(point_row["onset"]), float(point_row["offset"])) == pytest.approx((2.5, 3.1), abs=0.06)
    assert "model-labelled" in (run_directory / "report.html").read_text()

    assert run_command(*arguments).status == 0  # located.csv is not read as a label file
    table_path.write_text(table_path.read_text().replace("frog,owl", "frog"))
    assert run_command(*arguments).status == 2  # changed weak labels do not match the existing run
