"""Classifiers in each export format, run in a process that cannot import mdetorch."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from numpy.testing import assert_allclose

import mdetorch
from mdetorch import UserError
from mdetorch.classifier import statistics
from mdetorch.export import onnx

# Arguments: the exported model, an .npz file of waveforms, and the .npz file that receives their scores.
RUNTIME_SCRIPT = """
import json, sys
import numpy as np

sys.modules.update(dict.fromkeys(["mdetorch", "numba", "torchaudio", "hmmlearn", "lightning", "soxr"]))
model_path, input_path, output_path = sys.argv[1:]
waveforms = np.load(input_path)
if model_path.endswith(".onnx"):
    sys.modules["torch"] = None
    import onnxruntime

    session = onnxruntime.InferenceSession(model_path)
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    scores = {name: session.run(["scores"], {"waveform": samples})[0] for name, samples in waveforms.items()}
elif model_path.endswith(".pt2"):
    import torch

    extra_files = {"labels": "", "sample_rate": ""}
    model = torch.export.load(model_path, extra_files=extra_files).module()
    metadata = {name: json.loads(text) for name, text in extra_files.items()}
    scores = {name: model(torch.from_numpy(samples)).numpy() for name, samples in waveforms.items()}
else:
    import torch

    model = torch.jit.load(model_path)
    metadata = {"labels": model.labels, "sample_rate": model.sample_rate}
    with torch.jit.optimized_execution(False):
        scores = {name: model(torch.from_numpy(samples)).numpy() for name, samples in waveforms.items()}
np.savez(output_path, **scores)
print(json.dumps(metadata))
"""


@pytest.fixture(scope="module")
def default(classifier_run):
    return mdetorch.load(classifier_run)


@pytest.fixture(scope="module")
def moe_b(clip_directory):
    grid = ["classifier.hmm.states=[2]", "classifier.hmm.mixtures=[1,2]"]
    return mdetorch.train(clip_directory, "trainer.max_steps=30", "experiment=moe_b", *grid)


@pytest.fixture(scope="module")
def waveforms(scene, clip_directory):
    room = soundfile.read(scene / "test" / "room.wav", dtype="float32")[0]
    hum = soundfile.read(clip_directory / "hum" / "0.wav", dtype="float32")[0]
    return {
        **{f"{count} samples": room[8000 : 8000 + count] for count in (0, 1, 8, 300, 512, 777, 9001)},
        "hum": hum,
        "hum in silence": np.pad(hum, 5000),
        "room": room,
        "exactly 30 s": np.resize(room, 240_000),
        "longer than 30 s": np.tile(room, 32),
        "dropout": np.concatenate([room, np.zeros(30_000, np.float32), room]),
        "background": 0.003 * np.random.default_rng(1).standard_normal(80_000, np.float32),
        "silence": np.zeros(8000, np.float32),
        "clipped": 1e11 * np.sign(hum),
    }


@pytest.mark.parametrize(
    ("model_name", "suffix"),
    [
        pytest.param("default", ".pt", marks=pytest.mark.torchscript),
        pytest.param("moe_b", ".pt", marks=pytest.mark.torchscript),
        ("default", ".onnx"),  # converted from the graph that .pt2 holds
        ("moe_b", ".pt2"),
    ],
)
def test_export_matches_classifier_at_any_length(model_name, suffix, waveforms, tmp_path, request):
    classifier = request.getfixturevalue(model_name)
    model_path = tmp_path / f"model{suffix}"
    classifier.export(model_path)
    np.savez(tmp_path / "waveforms.npz", **waveforms)

    command = [sys.executable, "-c", RUNTIME_SCRIPT, model_path, tmp_path / "waveforms.npz", tmp_path / "scores.npz"]
    metadata = json.loads(subprocess.check_output(command))

    assert metadata == {"labels": ["hiss", "hum", "warble"], "sample_rate": 8000}
    scores = np.load(tmp_path / "scores.npz")
    for name, samples in waveforms.items():
        with torch.no_grad():
            expected = classifier(torch.from_numpy(samples)).numpy()
        assert_allclose(scores[name], expected, rtol=1e-3, atol=2e-3, err_msg=name, strict=True)


@pytest.mark.torchscript
def test_torchscript_matches_classifier_to_rounding_error_on_degenerate_input(classifier, waveforms, tmp_path):
    classifier.export(tmp_path / "model.pt")
    exported = torch.jit.load(tmp_path / "model.pt")
    hum = torch.from_numpy(waveforms["hum"])
    degenerate = [torch.zeros(0), hum[:1], hum[:300], torch.zeros(8000), torch.ones(8000), 1e11 * hum.sign()]
    with torch.jit.optimized_execution(False), torch.no_grad():
        for waveform in [hum, hum[None], hum.repeat(63), *degenerate]:
            torch.testing.assert_close(exported(waveform), classifier(waveform))
        with pytest.raises(torch.jit.Error, match="mono"):
            exported(torch.stack([hum, -hum]))


@pytest.mark.torchscript
def test_mismatching_export_keeps_existing_file(classifier, tmp_path, monkeypatch):
    compute_wide_bands = statistics.compute_wide_bands

    def compute_wrong_bands_when_tracing(spectrograms):
        return compute_wide_bands(spectrograms.flip(1) if torch.jit.is_tracing() else spectrograms)

    monkeypatch.setattr(statistics, "compute_wide_bands", compute_wrong_bands_when_tracing)
    path = tmp_path / "model.pt"
    path.write_text("an older file")
    with pytest.raises(UserError, match="differ from the model's"):
        classifier.export(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["an older file"]


def test_onnx_onset_summary_matches_on_silence():
    summary = statistics.Onsets().eval()
    silence = torch.zeros(1, 16, 5)
    session = onnx.create_session(onnx.convert_to_onnx(torch.export.export(summary, (silence,)), metadata={}))
    (features,) = session.run(None, {"spectrograms": silence.numpy()})
    assert_allclose(features, summary(silence), atol=1e-6)


def test_unknown_suffix_raises_error(classifier, tmp_path):
    with pytest.raises(UserError, match=r"end the name with \.pt"):
        classifier.export(tmp_path / "model.ckpt")
