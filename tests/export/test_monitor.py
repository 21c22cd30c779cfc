"""Each kind of monitor, exported and then run in a process that cannot import mdetorch."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from numpy.testing import assert_allclose

import mdetorch

ROOT = Path(__file__).parents[2]
MONITOR_NAMES = ["default", "normal", "paper", "mlp"]
GRAPH_FILES = ["default.onnx", "normal.pt2", "mlp.onnx", "mlp.pt2"]  # ONNX is converted from the .pt2 graph


@pytest.fixture(scope="module")
def monitors(monitor_run, scene, tmp_path_factory):
    normal_path = tmp_path_factory.mktemp("normal") / "a.wav"
    soundfile.write(normal_path, 0.003 * np.random.default_rng(0).normal(size=240_000), 8000)
    paper = [scene / "train", "trainer.max_steps=30", "experiment=mde_dmd"]
    mlp = ["monitor.detector.kind=mlp", "monitor.optimiser.name=adam", "monitor.optimiser.rate=0.01"]
    monitors = {
        "default": mdetorch.load(monitor_run),
        "normal": mdetorch.train(normal_path),
        "paper": mdetorch.train(*paper, "monitor.detector.before=4", "monitor.detector.after=3"),
        "mlp": mdetorch.train(*paper, *mlp, "features.window_ms=50"),  # not a power of two
    }
    for monitor in monitors.values():
        monitor.configure(sensitivity=-0.25, min_duration=0.1, thresholds={monitor.label_set.classes[-1]: 0.125})
        monitor.configure(max_gaps=0.3, min_durations=0.15)
    return monitors


@pytest.fixture(scope="module")
def waveforms(scene):
    room, _ = soundfile.read(scene / "test" / "room.wav", dtype="float32")
    return {
        **{str(count): room[8000 : 8000 + count] for count in (0, 8, 512, 777, 9001)},
        "room": room,
        "long": np.tile(room, 32),  # longer than `max_chunk_frames`
        "dropout": np.concatenate([room, np.zeros(30_000, np.float32), room]),
        "background": 0.003 * np.random.default_rng(1).standard_normal(80_000, np.float32),
    }


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="module")
def get_export(monitors, directory):
    """A function from a name such as "paper.pt" to the path of that export, which is written once."""

    @cache
    def export_once(file_name):
        monitors[Path(file_name).stem].export(directory / file_name)
        return directory / file_name

    return export_once


@pytest.fixture(scope="module")
def run_exports(get_export, directory, waveforms):
    """A function from file names to each export's results for `waveforms`, by monitor name."""
    np.savez(directory / "waveforms.npz", **waveforms)

    def run_in_subprocess(*file_names):
        script = Path(__file__).with_name("run_exports.py")
        subprocess.run([sys.executable, script, directory / "waveforms.npz", *map(get_export, file_names)], check=True)
        return {Path(name).stem: dict(np.load(directory / f"{name}.npz")) for name in file_names}

    return run_in_subprocess


@pytest.fixture(scope="module")
def torchscript_results(run_exports):
    return run_exports(*(f"{name}.pt" for name in MONITOR_NAMES))


def assert_scores_match(results, monitor, waveforms):
    assert results["labels"].tolist() == monitor.labels
    assert results["sample_rate"] == monitor.sample_rate
    for name, samples in waveforms.items():
        with torch.no_grad():
            expected = monitor(torch.from_numpy(samples)).numpy()
        assert_allclose(results[f"scores {name}"], expected, rtol=1e-3, atol=2e-3, err_msg=name, strict=True)


def assert_rows_match(rows, events, monitor):
    expected = [[onset, offset, monitor.labels.index(label), score] for onset, offset, label, score in events]
    assert_allclose(np.ravel(rows), np.ravel(expected), atol=1e-3)


@pytest.mark.torchscript
@pytest.mark.parametrize("name", MONITOR_NAMES)
def test_torchscript_scores_match_at_any_length(name, torchscript_results, monitors, waveforms):
    assert_scores_match(torchscript_results[name], monitors[name], waveforms)


@pytest.mark.torchscript
@pytest.mark.parametrize("method", ["events", "streamed"])
@pytest.mark.parametrize("name", MONITOR_NAMES)
def test_torchscript_events_match_detect(name, method, torchscript_results, monitors, waveforms):
    monitor = monitors[name]
    results = torchscript_results[name]
    assert len(results[f"{method} room"]) >= (1 if name == "normal" else 4)
    for key, samples in waveforms.items():
        assert_rows_match(results[f"{method} {key}"], monitor.detect(samples, monitor.sample_rate), monitor)


@pytest.mark.torchscript
def test_torchscript_open_events_match_the_stream(torchscript_results, monitors, waveforms):
    event_count = 0
    for name, monitor in monitors.items():
        for key, samples in waveforms.items():
            stream = monitor.stream()
            stream.push(samples)
            assert_rows_match(sorted(torchscript_results[name][f"open {key}"].tolist()), stream.open_events, monitor)
            event_count += len(stream.open_events)
    assert event_count > 0


@pytest.mark.torchscript
@pytest.mark.parametrize("name", MONITOR_NAMES)
def test_torchscript_finds_no_events_in_background(name, torchscript_results):
    assert torchscript_results[name]["events background"].shape == (0, 4)


@pytest.mark.parametrize("file_name", GRAPH_FILES)
def test_graph_scores_match_at_any_length(file_name, run_exports, monitors, waveforms):
    ((name, results),) = run_exports(file_name).items()
    assert_scores_match(results, monitors[name], waveforms)
    if file_name.endswith(".onnx"):
        times = results["first_time"] + results["hop_seconds"] * np.arange(3)
        assert_allclose(times, monitors[name].frame_times(3))
        assert results["min_duration"] == 0.1


@pytest.mark.torchscript
def test_deployment_examples_match_detect(get_export, monitors, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monitor = monitors["mlp"]
    monitor.save("runs/pump/model.ckpt")
    shutil.copy(scene / "test" / "room.wav", "night.wav")
    for suffix in ("pt", "pt2", "onnx"):
        shutil.copy(get_export(f"mlp.{suffix}"), f"pump.{suffix}")
    expected = monitor.detect("night.wav")

    page = (ROOT / "docs" / "deployment.md").read_text()
    *event_examples, score_example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for example in event_examples:
        namespace = {}
        exec(example, namespace)
        events = sorted(namespace["events"])
        assert [event[2] for event in events] == [event.label for event in expected]
        assert_allclose([event[:2] for event in events], [event[:2] for event in expected], atol=monitor.hop_seconds)
    namespace = {}
    exec(score_example, namespace)
    scores = monitor(torch.from_numpy(soundfile.read("night.wav", dtype="float32")[0]))
    assert torch.equal(namespace["irregular"], scores[monitor.label_set.irregular_index] > 0)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_streaming_onnx_example_matches_without_torch(name, monitors, waveforms, tmp_path):
    monitor = monitors[name]
    samples = (32768 * waveforms["dropout"][:-9000]).astype(np.int16)
    monitor.export(tmp_path / "pump.onnx", streaming=True)
    (tmp_path / "torch.py").write_text("raise ImportError")
    command = [sys.executable, shutil.copy(ROOT / "examples" / "listen_onnx.py", tmp_path), tmp_path / "pump.onnx", "5"]
    output = subprocess.run(command, input=samples.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    records = [json.loads(line) for line in output.splitlines()]
    fields = mdetorch.Event._fields
    events = sorted(mdetorch.Event(*(record[key] for key in fields)) for record in records if record["type"] == "event")
    expected = monitor.detect(samples, monitor.sample_rate)
    assert len(expected) >= 8 and [event.label for event in events] == [event.label for event in expected]
    values, expected_values = ([(e.onset, e.offset, e.score) for e in items] for items in (events, expected))
    assert_allclose(values, expected_values, atol=2e-3)
    scores = [record["score"] for record in records if record["type"] == "score"]
    assert_allclose(scores, monitor.summary(samples, 5, monitor.sample_rate).score, rtol=1e-3, atol=2e-3)
