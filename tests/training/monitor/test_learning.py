"""What monitors learn from realistic data sets, in training and in fine-tuning."""

import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

import mdetorch
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.training.monitor.data.unlabelled import pseudo_label_recordings

SAMPLE_RATE = 8000
FEW_STEPS = "trainer.max_steps=3"


def generate_tone(hz, seconds):
    return 0.1 * np.sin(2 * np.pi * hz * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE)


def generate_scene(seconds, events, seed=0):
    """Return low-level noise with a tone for each event, whose label is its frequency in hertz."""
    audio = 0.003 * np.random.default_rng(seed).normal(size=round(seconds * SAMPLE_RATE))
    for onset, offset, label in events:
        sound = generate_tone(float(label), offset - onset)
        audio[round(onset * SAMPLE_RATE) :][: len(sound)] += sound
    return audio


def generate_machine_hum(seconds, seed):
    return 5 * generate_scene(seconds, [(0, seconds, 150), (0, seconds, 450)], seed)


def get_labels_at(events, time):
    return {event.label for event in events if event.onset < time < event.offset}


def test_normal_only_monitor_detects_anomalies_and_reports_anomalous_training_audio(
    train_small_monitor, write_audio, tmp_path
):
    for index in range(4):
        audio = generate_machine_hum(10, index)
        if index == 2:
            audio[5 * SAMPLE_RATE : 6 * SAMPLE_RATE] += generate_tone(2000, 1)
        write_audio(tmp_path / "data" / f"{index}.wav", audio / 2)
    monitor = train_small_monitor(tmp_path / "data", out=tmp_path / "run")
    knocking = generate_machine_hum(20, 8)
    knocking[10 * SAMPLE_RATE : 10 * SAMPLE_RATE + 2000] += 0.2 * np.random.default_rng(0).normal(size=2000)
    stopping = np.concatenate([generate_machine_hum(10, 9), generate_scene(50, [])])

    assert (
        monitor.labels == ["background", "irregular"]
        and monitor.detect(generate_machine_hum(20, 7) / 2, SAMPLE_RATE) == []
    )
    assert [event.onset for event in monitor.detect(knocking / 2, SAMPLE_RATE)] == [pytest.approx(10, abs=0.15)]
    assert all(get_labels_at(monitor.detect(stopping / 2, SAMPLE_RATE), time) == {"irregular"} for time in (12, 30, 59))
    most_anomalous = json.loads((tmp_path / "run" / "metrics.json").read_text())["unfamiliar"][0]
    assert most_anomalous["file"] == "2.wav" and most_anomalous["onset"] < 6 and most_anomalous["offset"] > 5


def test_classes_overlap_if_their_labels_overlap(train_small_monitor, write_audio, tmp_path):
    events = []
    for onset in range(1, 40, 3):
        events += [(onset, onset + 1, "700"), (onset + 0.3 + onset % 4 / 5, onset + 1.6, "2100")]
    monitor = train_small_monitor(write_audio(tmp_path / "a.wav", generate_scene(42, events), events))
    detections = monitor.detect(generate_scene(9, [(4, 5, 700), (4.5, 5.5, 2100)], seed=1), SAMPLE_RATE)
    assert [get_labels_at(detections, time) for time in (3.8, 4.2, 4.75, 5.3)] == [
        set(),
        {"700"},
        {"700", "2100"},
        {"2100"},
    ]


def test_fully_labelled_audio_gives_no_background_class(train_small_monitor, write_audio, tmp_path):
    events = [(onset, onset + 1, ["700", "2100"][onset % 2]) for onset in range(30)]
    monitor = train_small_monitor(write_audio(tmp_path / "a.wav", generate_scene(30, events), events))
    detections = monitor.detect(generate_scene(12, events[:12], seed=1), SAMPLE_RATE)
    assert monitor.labels == ["2100", "700", "irregular"]
    assert [get_labels_at(detections, onset + 0.5) for onset, *_ in events[:12]] == [
        {label} for *_, label in events[:12]
    ]


def test_warm_up_stops_early_when_loss_is_constant(scene, tmp_path):
    overrides = ["monitor.optimiser.rate=1e-9", "monitor.patience=0.04", "monitor.warm_up_steps=50", "monitor.steps=1"]
    mdetorch.train(scene / "train", *overrides, "monitor.held_out=0", out=tmp_path)
    assert 1 < len((tmp_path / "logs" / "warm-up" / "metrics.csv").read_text().splitlines()) < 15


def test_short_and_single_example_events_are_reported_and_weights_are_finite(
    train_small_monitor, write_audio, tmp_path
):
    events = [*[(onset, onset + 0.5, "700") for onset in range(1, 9)], (9, 9.001, "2100"), (10, 10, "700")]
    monitor = train_small_monitor(
        write_audio(tmp_path / "data" / "a.wav", generate_scene(12, events), events), FEW_STEPS, out=tmp_path / "run"
    )
    notes = " ".join(json.loads((tmp_path / "run" / "metrics.json").read_text())["notes"])
    assert "single example: 2100" in notes and "Events shorter than" in notes
    assert all(tensor.isfinite().all() for tensor in monitor.state_dict().values())


def test_unlabelled_remainder_of_recording_is_excluded(train_small_monitor, write_audio, tmp_path):
    events = [(onset, onset + 0.5, "700") for onset in range(1, 90, 2)]
    train_small_monitor(
        write_audio(tmp_path / "data" / "a.wav", generate_scene(90, events), events[:10]),
        FEW_STEPS,
        out=tmp_path / "run",
    )
    notes = " ".join(json.loads((tmp_path / "run" / "metrics.json").read_text())["notes"])
    assert "no labels from 20 to 90 s" in notes and "`reviewed`" in notes


def test_labels_at_level_crossings_give_subframe_boundaries(train_small_monitor, write_audio, tmp_path):
    random = np.random.default_rng(0)
    events = [(onset + random.uniform(0, 0.1), onset + random.uniform(0.5, 0.6), "700") for onset in range(1, 50)]
    monitor = train_small_monitor(write_audio(tmp_path / "a.wav", generate_scene(40, events[:39]), events[:39]))
    detections = [
        event for event in monitor.detect(generate_scene(51, events, seed=1), SAMPLE_RATE) if event.onset > 40
    ]
    errors = np.array([event[:2] for event in detections]) - [event[:2] for event in events[39:]]
    assert np.abs(errors).mean() < 0.12 * monitor.hop_seconds


@pytest.fixture(scope="module")
def initial_monitor(scene, train_small_monitor):
    return train_small_monitor(scene / "train")


def finetune_small_monitor(monitor, data, *overrides):
    return mdetorch.finetune(monitor, data, "monitor.batch.frames=64", *overrides)


def test_finetuning_learns_relabelled_irregular_event(initial_monitor, scene, write_audio, tmp_path):
    before = {name: tensor.clone() for name, tensor in initial_monitor.state_dict().items()}
    room = scene / "test" / "room.wav"
    audio = np.concatenate(
        [
            generate_scene(4, []),
            soundfile.read(room)[0][round(3.4 * SAMPLE_RATE) : 5 * SAMPLE_RATE],
            generate_scene(4, [], 1),
        ]
    )
    (event,) = initial_monitor.detect(audio, SAMPLE_RATE)
    finetuned = finetune_small_monitor(
        initial_monitor, write_audio(tmp_path / "new.wav", audio, [(event.onset, event.offset, "warble")])
    )

    assert event.label == "irregular" and finetuned.labels == ["background", "beep", "hiss", "warble", "irregular"]
    assert [event.label for event in finetuned.detect(room)] == ["beep", "hiss", "warble", "hiss", "beep"]
    assert all(torch.equal(tensor, before[name]) for name, tensor in initial_monitor.state_dict().items())


def test_class_tolerance_falls_as_finetuning_adds_examples(initial_monitor, write_audio, tmp_path):
    tolerances = []
    monitor = initial_monitor
    for count in (1, 1, 6):
        events = [(2 * index + 1, 2 * index + 1.5, "2100") for index in range(count)]
        monitor = finetune_small_monitor(
            monitor,
            write_audio(tmp_path / f"{len(tolerances)}" / "a.wav", generate_scene(14, events), events),
            FEW_STEPS,
        )
        tolerances.append(
            float(monitor.pipeline.scorer.frame_scorer.compute_tolerances()[monitor.labels.index("2100")])
        )
    assert tolerances[0] > tolerances[1] > tolerances[2] == 0


def test_finetuning_removes_deleted_false_alarm(initial_monitor, scene, write_audio, tmp_path):
    room = scene / "test" / "room.wav"
    known_events = [event for event in initial_monitor.detect(room) if event.label != "irregular"]
    finetuned = finetune_small_monitor(
        initial_monitor, write_audio(tmp_path / "room.wav", soundfile.read(room)[0], known_events)
    )
    assert [event.label for event in finetuned.detect(room)] == ["beep", "hiss", "hiss", "beep"]


def test_finetuning_adds_new_background_and_retains_old_one(initial_monitor, scene, write_audio, tmp_path):
    recording = find_recordings(scene / "train", DataOptions()).recordings[0]
    audio = soundfile.read(recording.path)[0]
    humming = audio + generate_tone(3000, len(audio) / SAMPLE_RATE) / 3
    finetuned = finetune_small_monitor(
        initial_monitor, write_audio(tmp_path / "a.wav", humming, recording.events), "freeze=[metrics]"
    )
    assert "irregular" in {event.label for event in initial_monitor.detect(humming, SAMPLE_RATE)}
    for sound in (audio, humming):
        assert [event.label for event in finetuned.detect(sound, SAMPLE_RATE)] == [
            event.label for event in recording.events
        ]
    assert torch.equal(finetuned.network.detector.metrics, initial_monitor.network.detector.metrics)
    assert not torch.equal(finetuned.network.detector.kernels, initial_monitor.network.detector.kernels)


def test_finetuning_without_labels_retains_classes_and_learns_background(initial_monitor, scene, write_audio, tmp_path):
    recordings = find_recordings(scene / "train", DataOptions()).recordings
    first, second = (
        soundfile.read(recording.path)[0] + generate_tone(3000, recording.duration) / 3 for recording in recordings[:2]
    )
    finetuned = finetune_small_monitor(initial_monitor, write_audio(tmp_path / "a.wav", first))
    assert "irregular" in {event.label for event in initial_monitor.detect(second, SAMPLE_RATE)}
    assert [event.label for event in finetuned.detect(second, SAMPLE_RATE)] == [
        event.label for event in recordings[1].events
    ]


def test_pseudo_labelling_ignores_thresholds_that_suppress_events(initial_monitor, scene):
    strict = deepcopy(initial_monitor)
    strict.configure(sensitivity=20, min_duration=5, thresholds={"beep": 100})
    recording = find_recordings(scene / "train", DataOptions()).recordings[0]
    (labelled,) = pseudo_label_recordings(strict, [replace(recording, events=[])], None)
    assert [event.label for event in labelled.events] == [event.label for event in recording.events]
    assert strict.detect(recording.path) != labelled.events


def test_pseudo_labelling_finds_known_classes_in_added_noise(initial_monitor, scene, write_audio, tmp_path):
    recording = find_recordings(scene / "train", DataOptions()).recordings[0]
    audio = soundfile.read(recording.path)[0]
    directory = write_audio(tmp_path / "a.wav", audio + 0.008 * np.random.default_rng(0).normal(size=len(audio)))
    (labelled,) = pseudo_label_recordings(initial_monitor, find_recordings(directory, DataOptions()).recordings, None)
    assert [event.label for event in labelled.events] == [event.label for event in recording.events]


def test_irregular_interval_is_excluded_from_floor_banks(train_small_monitor, write_audio, tmp_path):
    stopped = generate_scene(30, [], seed=3) / 10
    audio = np.concatenate([generate_machine_hum(30, 0), stopped[: 15 * SAMPLE_RATE], generate_machine_hum(30, 1)]) / 2
    monitor = train_small_monitor(write_audio(tmp_path / "a.wav", audio, [(30, 45, "irregular")]), FEW_STEPS)
    assert (monitor(torch.tensor(stopped / 2).float())[-1] > 0).all()


def test_short_training_recordings_cause_no_false_alarms(train_small_monitor, write_audio, tmp_path):
    for index in range(20):
        write_audio(tmp_path / f"{index}.wav", generate_machine_hum(1.1, index) / 2)
    monitor = train_small_monitor(tmp_path, FEW_STEPS)
    assert monitor.detect(generate_machine_hum(20, 99) / 2, SAMPLE_RATE) == []


def test_one_recording_per_class_still_detects_unknown_sounds(train_small_monitor, write_audio, tmp_path):
    for hz in ("400", "1200", "3000"):
        events = [(onset, onset + 0.6, hz) for onset in range(1, 20, 2)]
        write_audio(tmp_path / f"{hz}.wav", generate_scene(21, events, int(hz)), events)
    detections = train_small_monitor(tmp_path).detect(
        generate_scene(12, [(3, 3.6, 1200), (6, 6.6, 1450), (9, 9.6, 400)]), SAMPLE_RATE
    )
    assert [event.label for event in detections] == ["1200", "irregular", "400"]


def test_finetuning_adds_first_classes_to_normal_only_monitor(train_small_monitor, write_audio, scene, tmp_path):
    finetuned = finetune_small_monitor(
        train_small_monitor(write_audio(tmp_path / "quiet.wav", generate_scene(30, []))), scene / "train"
    )
    detections = finetuned.detect(scene / "test" / "room.wav")
    assert [event.label for event in detections] == ["beep", "hiss", "irregular", "hiss", "beep"]


def test_mixed_precision_gives_finite_scores_for_silence(train_small_monitor, scene):
    monitor = train_small_monitor(scene / "train", FEW_STEPS, "trainer.precision=bf16-mixed")
    assert monitor(torch.zeros(SAMPLE_RATE)).isfinite().all()
