"""The export format that a file name selects, and the copy of a model that is exported."""

from copy import deepcopy
from enum import Enum
from pathlib import Path

from torch import nn

from mdetorch.errors import UserError


class ExportFormat(Enum):
    """The value is the name of the exporter, for messages."""

    TORCHSCRIPT = "TorchScript"
    PT2 = "torch.export"
    ONNX = "ONNX"


SUFFIX_FORMATS = {
    ".pt": ExportFormat.TORCHSCRIPT,
    ".pth": ExportFormat.TORCHSCRIPT,
    ".ts": ExportFormat.TORCHSCRIPT,
    ".pt2": ExportFormat.PT2,
    ".onnx": ExportFormat.ONNX,
}


def get_export_format(path: str | Path) -> ExportFormat:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIX_FORMATS:
        raise UserError(f"{path}: end the name with .pt for TorchScript, .pt2 for torch.export or .onnx for ONNX.")
    return SUFFIX_FORMATS[suffix]


def copy_for_export[T: nn.Module](model: T) -> T:
    """Return a copy of `model` on the CPU, in evaluation mode and without gradients."""
    model = deepcopy(model).cpu().eval().requires_grad_(False)
    for buffer in model.buffers():
        buffer.data = buffer.contiguous()  # torch.export.save warns of any other layout
    return model
