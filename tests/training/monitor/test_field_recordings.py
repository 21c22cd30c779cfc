"""Field recordings: class frequency bands, simultaneous species and survey monitors."""

import json
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import mdetorch
from mdetorch import UserError
from mdetorch.events import Event
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.training.monitor.data.class_bands import ClassBands, estimate_class_bands, find_disjoint_classes

SAMPLE_RATE = 8000
SWEEPS = {  # start and end frequency in Hz
    "pigeon": (280, 320),
    "dove": (650, 550),
    "warbler": (3200, 2700),
    "whale": (24, 17),
    "thump": (70, 55),
    "other": (1100, 900),
}


class Soundscape(NamedTuple):
    audio: np.ndarray
    events: list[Event]


def synthesize_soundscape(call_groups, seed):
    """Add one of `call_groups` to white noise every 2 s. A group names simultaneous sweeps, separated by spaces."""
    generator = np.random.default_rng(seed)
    audio = 0.003 * generator.normal(size=(2 * len(call_groups) + 1) * SAMPLE_RATE)
    events = []
    for group_index, call_group in enumerate(call_groups):
        for label in call_group.split():
            start = round((2 * group_index + generator.uniform(1, 1.1)) * SAMPLE_RATE)
            sample_count = round(generator.uniform(0.7, 0.8) * SAMPLE_RATE)
            stop = start + sample_count
            phase = 2 * np.pi * np.cumsum(np.linspace(*SWEEPS[label], sample_count)) / SAMPLE_RATE
            audio[start:stop] += generator.uniform(0.03, 0.06) * np.sin(phase) * np.hanning(sample_count) ** 0.2
            events.append(Event(start / SAMPLE_RATE, stop / SAMPLE_RATE, label))
    return Soundscape(audio, events)


def write_dataset(write_audio, directory, call_groups, labelled_classes):
    for seed in range(3):
        audio, events = synthesize_soundscape(call_groups, seed)
        write_audio(directory / f"{seed}.wav", audio, [event for event in events if event.label in labelled_classes])
    return directory


def estimate_directory_bands(directory):
    return estimate_class_bands(find_recordings(directory, DataOptions()).recordings, channel=None)


def get_times(events):
    return [(event.onset, event.offset) for event in events]


def assert_events_match(events, expected_events):
    events = sorted(events, key=attrgetter("label", "onset"))
    expected_events = sorted(expected_events, key=attrgetter("label", "onset"))
    assert [event.label for event in events] == [event.label for event in expected_events]
    assert_allclose(get_times(events), get_times(expected_events), atol=0.15)


def has_survey_hint(run_directory):
    notes = json.loads((run_directory / "metrics.json").read_text())["notes"]
    return any("experiment=survey" in note for note in notes)


@pytest.fixture(scope="module")
def survey_run(train_small_monitor, write_audio, tmp_path_factory):
    directory = tmp_path_factory.mktemp("survey")
    call_groups = ["whale", "thump", "dove", "other", "thump other"] * 2
    data_directory = write_dataset(write_audio, directory / "data", call_groups, ["whale", "dove"])
    train_small_monitor(data_directory, "experiment=survey", out=directory / "run")
    return directory / "run"


def test_estimated_class_bands_match_synthesized_frequencies(write_audio, tmp_path):
    classes = ["whale", "dove", "warbler"]
    class_bands = estimate_directory_bands(write_dataset(write_audio, tmp_path, classes * 2, classes))
    assert not class_bands.has_labelled_bands
    assert find_disjoint_classes(classes, class_bands.bands).sum() == 6
    for label in classes:
        assert class_bands.bands[label] == pytest.approx(sorted(SWEEPS[label]), rel=0.1, abs=8)


def test_class_band_includes_second_call_type(write_audio, tmp_path):
    audio, events = synthesize_soundscape(["dove"] * 7 + ["warbler"] * 3, seed=0)
    write_audio(tmp_path / "a.wav", audio, [event._replace(label="owl") for event in events])
    assert estimate_directory_bands(tmp_path).bands["owl"] == pytest.approx([550, 3200], rel=0.1)


def test_labelled_frequency_limits_take_precedence_over_audio(write_audio, tmp_path):
    audio, (event,) = synthesize_soundscape(["dove"], seed=0)
    write_audio(tmp_path / "a.wav", audio)
    (tmp_path / "a.txt").write_text(f"{event.onset}\t{event.offset}\tdove\n\\\t400\t1500\n")
    assert estimate_directory_bands(tmp_path) == ClassBands({"dove": [400, 1500]}, has_labelled_bands=True)


def test_classes_in_same_band_compete_although_each_may_overlap_third_class(monitor):
    class_bands = {"a": [1, 2], "b": [1, 2], "c": [8, 9]}
    frame_scorer = monitor.pipeline.scorer.frame_scorer
    frame_scorer.overlap_mask = torch.zeros(4, dtype=torch.bool)
    frame_scorer.separation_mask = find_disjoint_classes(["background", *class_bands], class_bands)
    votes = frame_scorer._compute_votes(torch.ones(3, 1, 1), torch.tensor([0.2, 0.1, 0.7]).log()[:, None, None])
    assert (votes.flatten() > 0).tolist() == [True, False, True]


def test_simultaneous_classes_in_disjoint_bands_are_detected_without_overlap_in_training(
    train_small_monitor, write_audio, tmp_path
):
    monitor = train_small_monitor(write_dataset(write_audio, tmp_path, ["dove", "warbler"] * 4, SWEEPS))
    audio, expected_events = synthesize_soundscape(["dove warbler"] * 4, seed=9)
    assert_events_match(monitor.detect(audio, SAMPLE_RATE), expected_events)


def test_survey_detects_only_its_target_classes(survey_run):
    monitor = mdetorch.load(survey_run)
    monitor.configure(sensitivity=100)
    audio, events = synthesize_soundscape(["whale", "thump", "warbler", "dove other", "other", "whale dove"], seed=9)
    expected_events = [event for event in events if event.label in ("whale", "dove")]
    assert_events_match(monitor.detect(audio, SAMPLE_RATE), expected_events)
    summary_row = monitor.summary(audio, sample_rate=SAMPLE_RATE).iloc[0]
    assert np.isnan(summary_row.score)
    assert summary_row.whale == 2
    assert summary_row.dove == 2


def test_survey_stream_matches_detect(survey_run):
    monitor = mdetorch.load(survey_run)
    audio = synthesize_soundscape(["whale", "dove", "thump"] * 2, seed=9).audio.astype(np.float32)
    expected_times = get_times(monitor.detect(audio, SAMPLE_RATE))

    stream = monitor.stream()
    streamed_events = [event for chunk in np.array_split(audio, 77) for event in stream.push(chunk)] + stream.flush()
    assert_allclose(get_times(sorted(streamed_events)), expected_times, atol=1e-4)


@pytest.mark.torchscript
def test_survey_torchscript_export_matches_detect(survey_run, tmp_path):
    monitor = mdetorch.load(survey_run)
    audio = synthesize_soundscape(["whale", "dove", "thump"] * 2, seed=9).audio.astype(np.float32)
    expected_times = get_times(monitor.detect(audio, SAMPLE_RATE))

    monitor.export(tmp_path / "survey.pt")
    exported_events = torch.jit.load(tmp_path / "survey.pt").detect(torch.from_numpy(audio))
    assert_allclose(exported_events[:, :2], expected_times, atol=1e-4)


def test_survey_finetuning_adds_target_and_keeps_existing_targets(survey_run, write_audio, tmp_path):
    data_directory = write_dataset(write_audio, tmp_path, ["pigeon", "thump"] * 3, ["pigeon"])
    monitor = mdetorch.finetune(survey_run, data_directory, "monitor.batch.frames=64")
    audio, expected_events = synthesize_soundscape(["whale", "pigeon", "dove"], seed=9)
    assert_events_match(monitor.detect(audio, SAMPLE_RATE), expected_events)
    assert monitor.design.class_bands.keys() == {"whale", "pigeon", "dove"}


def test_survey_finetuning_rejects_class_outside_frequency_range(survey_run, write_audio, tmp_path):
    data_directory = write_dataset(write_audio, tmp_path, ["warbler"], ["warbler"])
    with pytest.raises(UserError, match=r"'warbler' occupies .* outside the monitor's frequency range"):
        mdetorch.finetune(survey_run, data_directory)


def test_default_training_suggests_survey_if_most_sounds_are_unlabelled(survey_run, monitor_run, tmp_path):
    mdetorch.train(survey_run.parent / "data", "trainer.max_steps=1", "monitor.held_out=0", out=tmp_path)
    assert has_survey_hint(tmp_path)
    assert not has_survey_hint(survey_run)
    assert not has_survey_hint(monitor_run)


def test_survey_without_labels_is_rejected(write_audio, tmp_path):
    data_directory = write_audio(tmp_path / "a.wav", synthesize_soundscape(["dove"], seed=0).audio)
    with pytest.raises(UserError, match="labels of its target"):
        mdetorch.train(data_directory, "experiment=survey")
