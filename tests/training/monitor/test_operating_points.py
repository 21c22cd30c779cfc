"""The validation split, the precision-recall curves measured on it, and thresholds for a target precision or recall."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mdetorch
from mdetorch import UserError
from mdetorch.evaluation.monitor import evaluate_monitor
from mdetorch.evaluation.threshold_sweep import count_events_by_threshold
from mdetorch.events import Event
from mdetorch.io.corpus import Recording
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.training.monitor.data.split import get_usable_seconds, ignore_interval, split_recordings


def count_usable_events(recordings):
    """Count, by label, the events whose midpoint is not ignored."""
    return Counter(
        label
        for recording in recordings
        for onset, offset, label, _ in recording.events
        if not any(e.label == "ignore" and e.onset <= (onset + offset) / 2 <= e.offset for e in recording.events)
    )


def create_recordings(patterns):
    """Create a recording for each pattern. Each character is two seconds, with an event of that class unless "-"."""
    recordings = []
    for pattern in patterns:
        events = [Event(2 * index + 0.3, 2 * index + 1.1, label) for index, label in enumerate(pattern) if label != "-"]
        recordings.append(Recording(Path(), "", 2.0 * len(pattern), 8000, events))
    return recordings


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("aaab-----c", min_size=1, max_size=15), min_size=1, max_size=8))
def test_class_with_two_events_is_in_both_splits(patterns):
    recordings = create_recordings(patterns)
    training, validation = split_recordings(recordings, 0.2)
    total_counts = count_usable_events(recordings)
    assert count_usable_events(training).keys() == total_counts.keys()
    assert all(count_usable_events(validation)[label] for label, count in total_counts.items() if count > 1)
    assert sum(map(get_usable_seconds, training + validation)) == pytest.approx(
        sum(map(get_usable_seconds, recordings))
    )


def test_rare_class_is_held_out_as_whole_recording_if_possible():
    training, (validation,) = split_recordings(create_recordings(["-a-", "---", "---", "aa-", "---"]), 0.2)
    assert validation.events == [Event(2.3, 3.1, "a")] and count_usable_events(training) == {"a": 2}


def test_curve_counts_match_evaluation_at_each_threshold(monitor, scene):
    recordings = [
        ignore_interval(item, 0, 4.4) for item in find_recordings(scene / "train", DataOptions()).recordings[:2]
    ]
    monitor.configure(thresholds={"beep": 1.0}, max_gaps=0.1, min_durations=0.2)
    counts = count_events_by_threshold(monitor, recordings, None)
    assert len(counts[1].unique(dim=0)) > 2
    for step in (4, 12, 24, 35, 37, 48):
        monitor.configure(thresholds=dict.fromkeys(["beep", "hiss"], float(monitor.operating_curves.thresholds[step])))
        classes = evaluate_monitor(monitor, recordings)["classes"]
        for class_index in (1, 2):
            metrics = classes[monitor.labels[class_index]]
            expected = [metrics[f"{kind}_events"] for kind in ("matched", "detected", "reference")]
            assert counts[class_index, step].tolist() == expected


@pytest.fixture
def monitor_with_curves(monitor):
    """`beep` has 200 events, with 4 fewer matches and 10 fewer false positives per step. `hiss` has 5 events."""
    step = torch.arange(49)
    matched = 200 - 4 * step
    false_positives = (300 - 10 * step).clamp_min(0)
    monitor.operating_curves.counts[1] = torch.stack([matched, matched + false_positives, 0 * step + 200], 1)
    monitor.operating_curves.counts[2] = torch.tensor([4, 5, 5])
    monitor.operating_curves.counts[2, 10] = 5
    return monitor


def test_target_selects_threshold_with_best_tradeoff(monitor_with_curves, tmp_path):
    monitor_with_curves.save(tmp_path / "model.ckpt")
    monitor = mdetorch.load(tmp_path / "model.ckpt")
    thresholds = monitor_with_curves.operating_curves.thresholds.tolist()
    monitor.configure(precision={"beep": 0.8})  # 88 of 108
    assert monitor.settings["thresholds"] == pytest.approx({"beep": thresholds[28]})
    monitor.configure(recall={"beep": 0.9})
    assert monitor.settings["thresholds"] == pytest.approx({"beep": thresholds[5]})


@pytest.mark.parametrize(("precision", "message"), [(0.8, "too few to support"), (0.9, "no threshold reached")])
def test_too_few_events_warn_and_do_not_lower_threshold(monitor_with_curves, precision, message):
    with pytest.warns(UserWarning, match=rf"hiss: .*{message} .*4 of 5; 95% interval 28% to 99%"):
        monitor_with_curves.configure(precision=precision)
    assert list(monitor_with_curves.settings["thresholds"]) == ["beep"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"precision": "high"}, "must be a finite number"),
        ({"precision": 90}, "from 0.01 to 1"),
        ({"recall": {"irregular": 0.5}}, "no class 'irregular'"),
        ({"precision": 0.5, "recall": {"beep": 0.5}}, "one threshold"),
        ({"max_gaps": {"beep": -1}, "sensitivity": 1}, "from 0 to"),
        ({"min_durations": {"owl": 1}}, "no class 'owl'"),
    ],
)
def test_invalid_configure_arguments_change_no_settings(monitor_with_curves, arguments, message):
    before = monitor_with_curves.settings
    with pytest.raises(UserError, match=message):
        monitor_with_curves.configure(**arguments)
    assert monitor_with_curves.settings == before


def test_monitor_without_curves_rejects_recall_target():
    with pytest.raises(UserError, match="no counts of held-out events"):
        mdetorch.load(Path(__file__).parents[2] / "models" / "monitor-1.ckpt").configure(recall=0.9)


def test_per_class_options_override_global_options(run_command, monitor_with_curves, scene, tmp_path):
    model = tmp_path / "model.ckpt"
    monitor_with_curves.save(model)
    options = "--recall 0.9 --threshold hiss=2 --max-gap hiss=1 --max-gap 0.5 --min-duration 0.1 --min-duration beep=2"
    status, _, stderr = run_command("evaluate", model, scene / "test", "--out", tmp_path / "out", *options.split())
    actual = json.loads((tmp_path / "out" / "metrics.json").read_text())["settings"]
    assert status == 0, stderr
    assert actual["thresholds"] == pytest.approx(
        {"beep": float(monitor_with_curves.operating_curves.thresholds[5]), "hiss": 2}
    )
    assert actual["max_gaps"] == {"beep": 0.5, "hiss": 1, "irregular": 0.5}
    assert (actual["min_duration"], actual["min_durations"]["beep"]) == (0.1, 2)


def test_survey_trains_to_recall_target_and_rejects_calibration(run_command, scene, tmp_path):
    overrides = ["experiment=survey", "trainer.max_steps=20", "monitor.batch.frames=64"]
    status, _, stderr = run_command(
        "train", scene / "train", "--out", tmp_path, *overrides, "monitor.recall={beep:0.5}"
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    monitor = mdetorch.load(tmp_path)
    assert status == 0 and "too few to support" in stderr and "of a validation model" in metrics["notes"][-1]
    for name in ("sensitivity", "min_duration", "thresholds"):  # the validation model has its own duration rules
        assert metrics["settings"][name] == monitor.settings[name]
    assert metrics["classes"]["beep"]["event_recall"] >= 50
    assert monitor.operating_curves.counts[1, 0, 2] == metrics["classes"]["beep"]["reference_events"]
    status, _, stderr = run_command(
        "calibrate", tmp_path, scene / "test", "--alarms-per-hour", 1, "--out", tmp_path / "new"
    )
    assert status == 2 and "A survey never" in stderr
    assert "--sensitivity does nothing" in run_command("detect", tmp_path, scene / "test", "--sensitivity", 1).stderr
