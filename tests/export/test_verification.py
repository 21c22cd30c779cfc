"""Exports that must be rejected, and the absence of side effects on the model and on existing files."""

import sys

import pytest
import torch
from torch import nn

from mdetorch import UserError
from mdetorch.export.verification import verify_events
from mdetorch.features import FilterbankConfig
from mdetorch.monitor import DetectorConfig, Monitor, PaperConfig

requires_torchscript = pytest.mark.torchscript


class CustomDetector(nn.Module):
    before = after = 0

    def __init__(self):
        super().__init__()
        self.layer = nn.Conv1d(8, 2, 1)

    def forward(self, features):
        return self.layer(features)


class BranchingDetector(CustomDetector):
    def forward(self, features):
        return self.layer(features) + (1.0 if bool(features.max() > 100) else 0.0)


class UnscriptableDetector(CustomDetector):
    def forward(self, features):
        return (lambda: self.layer(features))()


class WrongWhenLoud(CustomDetector):
    def forward(self, features):
        return self.layer(features) + int(torch.jit.is_scripting() and bool(features.max() > 15))


class WrongWhenShort(CustomDetector):
    def forward(self, features):
        return self.layer(features) + int(torch.jit.is_scripting() and features.shape[2] < 20)


class NanInSilence(CustomDetector):
    def forward(self, features):
        return self.layer(features) + (features[:, :1] > -29).float().log().abs()


class NumpyDetector(CustomDetector):
    def forward(self, features):
        return self.layer(torch.from_numpy(features.numpy()))


def create_monitor(detector):
    design = PaperConfig(
        bands=FilterbankConfig(sample_rate=8000, window=128, hop=64, count=8, scale="linear", top_hz=3700),
        classes=["background", "beep"],
        encoder=None,
        detector=DetectorConfig(kind="mlp", states=1, kernels=1, before=0, after=0, gamma=0, hidden=1),
    )
    return Monitor(design, detector=detector)


@requires_torchscript
@pytest.mark.parametrize("detector_type", [CustomDetector, BranchingDetector, UnscriptableDetector])
def test_custom_detector_is_exported_without_changing_the_model(detector_type, tmp_path):
    monitor = create_monitor(detector_type()).train()
    path = tmp_path / "new directory" / "café, 1.pt"
    rng_state = torch.get_rng_state()
    monitor.export(path)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert monitor.pipeline.training and all(parameter.requires_grad for parameter in monitor.parameters())
    waveform = torch.randn(1000)
    torch.testing.assert_close(torch.jit.load(path)(waveform), monitor(waveform))


@pytest.mark.parametrize(
    ("detector_type", "suffix", "message"),
    [
        pytest.param(WrongWhenLoud, ".pt", "far above full scale differ", marks=requires_torchscript),
        pytest.param(WrongWhenShort, ".pt", "128 samples differ", marks=requires_torchscript),
        pytest.param(NanInSilence, ".pt", "silence are not finite", marks=requires_torchscript),
        pytest.param(NumpyDetector, ".pt", "(?s)TorchScript cannot export.*NumPy", marks=requires_torchscript),
        (NumpyDetector, ".pt2", "(?s)torch.export cannot export.*numpy"),
        (CustomDetector, ".ckpt", "end the name with .pt"),
    ],
)
def test_rejected_export_writes_nothing(detector_type, suffix, message, tmp_path):
    path = tmp_path / f"existing{suffix}"
    path.write_text("existing content")
    with pytest.raises(UserError, match=message):
        create_monitor(detector_type()).export(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing content"]


def test_events_with_swapped_labels_are_rejected_and_reordered_events_are_not():
    expected = torch.tensor([[1.0, 2, 1, 0.5], [3, 4, 2, 0.5]])
    verify_events(expected.flip(0), expected, "events")
    with pytest.raises(UserError, match="events differ"):
        verify_events(torch.tensor([[1.0, 2, 2, 0.5], [3, 4, 1, 0.5]]), expected, "events")


def test_torch_without_torchscript_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with pytest.raises(UserError, match=r"\.\[torchscript\]"):
        create_monitor(CustomDetector()).export(tmp_path / "model.pt")


def test_missing_onnxruntime_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"\.\[onnx\]"):
        create_monitor(CustomDetector()).export(tmp_path / "model.onnx")
