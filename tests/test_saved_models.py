"""Model files of every format, against the results that a release recorded for them.

In tests/models, NAME.npy has the scores that NAME.ckpt's own release gave for `create_short_probe`. NAME.npz has the
scores and events for `create_long_probe`, from release 0.2.0 or from the release that wrote a later format.
trained-KIND.npz has the same for a model that release 0.2.0 trained with `TRAINING_OVERRIDES`.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import mdetorch
from mdetorch.io.model_file import VERSION, read_model, serialize_as_format_2

SAMPLE_RATE = 8000
MODEL_DIRECTORY = Path(__file__).parent / "models"
MODEL_PATHS = sorted(MODEL_DIRECTORY.glob("*.ckpt"))
FORMAT_1_MONITOR = MODEL_DIRECTORY / "monitor-1.ckpt"
TRAINING_OVERRIDES = {
    "monitor": ["trainer.max_steps=3"],
    "normal": [],
    "survey": ["experiment=survey", "trainer.max_steps=3"],
    "paper": ["experiment=mde_dmd", "trainer.max_steps=3"],
}


def create_short_probe():
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    beep = 0.2 * np.sin(2 * np.pi * 700 * time) * (abs(time - 1) < 0.3)
    return torch.tensor(beep + 0.003 * np.random.default_rng(0).normal(size=len(time))).float()


def create_long_probe():
    """Return 60 s with known and unknown sounds, a steady fault, a change of level and two dropouts."""
    rng = np.random.default_rng(0)
    time = np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE
    sounds = {
        (2, 8, 33, 56): 0.2 * np.sin(2 * np.pi * 700 * time),
        (4, 11, 57.5): 0.07 * np.diff(rng.normal(size=len(time) + 1)),
        (6, 11.2): 0.2 * np.sin(2 * np.pi * 1800 * time + 40 * np.sin(2 * np.pi * 7 * time)),
    }
    audio = 0.003 * rng.normal(size=len(time))
    for centres, sound in sounds.items():
        audio += sound * np.any([abs(time - centre) < 0.3 for centre in centres], 0)
    audio += 0.01 * np.sin(2 * np.pi * 2500 * time) * (abs(time - 34) < 5)
    audio[abs(time - 50) < 2.5] *= 30
    audio[(abs(time - 14) < 0.025) | (abs(time - 43) < 1)] = 0
    return torch.tensor(audio).float()


def compute_results(model):
    probe = create_long_probe()
    with torch.no_grad():
        results = {"scores": model(probe).numpy()}
    if hasattr(model, "detect"):
        events = sorted(model.detect(probe.numpy(), SAMPLE_RATE), key=lambda event: event.label)
        results["labels"] = np.array([event.label for event in events], str)
        results["events"] = np.array([(event.onset, event.offset, event.score) for event in events])
    return results


def assert_results_match(model, path, tolerance, max_mismatch_fraction=0.0):
    results = compute_results(model)
    expected = np.load(path)
    assert results.keys() == set(expected)
    assert results["scores"].shape == expected["scores"].shape
    is_close = np.isclose(results["scores"], expected["scores"], atol=tolerance, rtol=1e-3)
    assert 1 - is_close.mean() <= max_mismatch_fraction
    if "events" in results:
        assert results["labels"].tolist() == expected["labels"].tolist()
        np.testing.assert_allclose(results["events"], expected["events"], atol=tolerance, rtol=1e-3)


def train_seeded_model(kind, scene, write, directory):
    data = scene / "train"
    if kind == "normal":
        data = write(directory / "normal.wav", 0.003 * np.random.default_rng(1).normal(size=40 * SAMPLE_RATE))
    return mdetorch.train(data, *TRAINING_OVERRIDES[kind])


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_saved_model_gives_the_scores_of_its_release(path):
    with torch.no_grad():
        scores = mdetorch.load(path)(create_short_probe())
    expected = np.load(path.with_suffix(".npy"))
    if path == FORMAT_1_MONITOR:  # migration changed the scale of its scores, but not its decisions
        scores = scores > 0
        expected = expected > 0
    np.testing.assert_allclose(scores, expected, atol=0.02)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_saved_model_gives_the_recorded_scores_and_events_for_60_seconds(path):
    assert_results_match(mdetorch.load(path), path.with_suffix(".npz"), tolerance=0.02)


@pytest.mark.parametrize("kind", TRAINING_OVERRIDES)
def test_seeded_training_gives_the_recorded_scores_and_events(kind, scene, write, tmp_path):
    model = train_seeded_model(kind, scene, write, tmp_path)
    # Rounding differs between torch releases, which can change a few scores that lie at a discontinuity.
    assert_results_match(model, MODEL_DIRECTORY / f"trained-{kind}.npz", tolerance=0.1, max_mismatch_fraction=0.01)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_migrated_model_is_saved_in_the_current_format_without_change(path, tmp_path):
    model = mdetorch.load(path)
    model.save(tmp_path / "model.ckpt")
    saved = read_model(tmp_path / "model.ckpt")
    assert saved.version == VERSION and saved.config == model.to_file().config
    torch.testing.assert_close(saved.state, dict(model.state_dict()), atol=0, rtol=0)


@pytest.mark.parametrize("path", sorted(MODEL_DIRECTORY.glob("*-2.ckpt")), ids=lambda path: path.stem)
def test_every_tensor_of_format_2_is_migrated(path, tmp_path):
    (tmp_path / "restored.ckpt").write_bytes(serialize_as_format_2(mdetorch.load(path).to_file()))
    restored = torch.load(tmp_path / "restored.ckpt")
    original = torch.load(path)
    assert restored["spec"] == original["spec"] and list(restored["state"]) == list(original["state"])
    torch.testing.assert_close(restored["state"], original["state"], atol=0, rtol=0)


def test_every_learned_tensor_of_format_1_is_migrated():
    original = torch.load(FORMAT_1_MONITOR)["state"]
    migrated = [tensor.flatten() for tensor in mdetorch.load(FORMAT_1_MONITOR).state_dict().values()]
    keys = [key for key in original if re.search(r"network|rehearsal|examples|snap|overlapping|decoder", key)]
    assert len(keys) > 20
    assert all(any(original[key].flatten().equal(tensor) for tensor in migrated) for key in keys)


def test_format_1_keeps_its_thresholds_and_sensitivity(tmp_path):
    content = torch.load(FORMAT_1_MONITOR)
    content["state"]["pipeline.offsets"] = torch.tensor([0.0, 0.5, -0.25, 2.0])
    torch.save(content, tmp_path / "configured.ckpt")
    settings = mdetorch.load(tmp_path / "configured.ckpt").settings
    assert settings["thresholds"] == {"beep": 0.5, "hiss": -0.25} and settings["sensitivity"] == -2


def test_format_1_monitor_is_fine_tuned_and_calibrated(scene):
    recording = scene / "test" / "room.wav"
    labels = ["beep", "hiss", "irregular", "hiss", "beep"]
    monitor = mdetorch.load(FORMAT_1_MONITOR)
    events = monitor.detect(recording)
    assert [event.label for event in events] == labels and events[2].reason
    tuned = mdetorch.finetune(FORMAT_1_MONITOR, scene / "train", "monitor.batch.frames=64")
    assert [event.label for event in tuned.detect(recording)] == labels
    with pytest.warns(UserWarning, match="too short"):
        assert monitor.calibrate(scene / "train", 0.01).threshold > monitor.threshold


@pytest.mark.parametrize("name", ["monitor-2", "normal-2", "survey-2", "paper-1", "paper-2"])
def test_migrated_monitor_is_fine_tuned(name, scene):
    monitor = mdetorch.load(MODEL_DIRECTORY / f"{name}.ckpt")
    tuned = mdetorch.finetune(monitor, scene / "train", "trainer.max_steps=2")
    assert {*monitor.labels, "beep", "hiss"} == set(tuned.labels)
    assert tuned(create_short_probe()).isfinite().all()


@pytest.mark.torchscript
@pytest.mark.parametrize("name", ["monitor-1", "survey-2"])
def test_migrated_monitor_is_exported(name, tmp_path):
    monitor = mdetorch.load(MODEL_DIRECTORY / f"{name}.ckpt")
    monitor.export(tmp_path / "model.pt")
    probe = create_long_probe()
    with torch.no_grad():
        torch.testing.assert_close(torch.jit.load(tmp_path / "model.pt")(probe), monitor(probe), atol=1e-3, rtol=1e-3)


def test_each_kind_of_model_has_a_file_in_the_current_format():
    expected = {f"{kind}-{VERSION}" for kind in ("monitor", "normal", "survey", "paper", "classifier")}
    assert expected <= {path.stem for path in MODEL_PATHS}
