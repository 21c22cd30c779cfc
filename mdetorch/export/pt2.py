"""Capturing and serialising graphs with torch.export."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram


def capture_any_length(module: nn.Module, example_waveform: Tensor) -> ExportedProgram:
    """Capture `module` for a waveform of any length."""
    return torch.export.export(module.eval(), (example_waveform,), dynamic_shapes=[{0: Dim.DYNAMIC}])


def serialize_program(program: ExportedProgram, metadata: Mapping[str, Any]) -> bytes:
    """Return the content of a .pt2 file that has each value of `metadata` as an extra file of JSON."""
    program.example_inputs = None  # they would add a check of strides that rejects a single frame
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={name: json.dumps(value) for name, value in metadata.items()})
    return buffer.getvalue()


def load_program(content: bytes) -> Callable[[Tensor], Tensor]:
    return torch.export.load(io.BytesIO(content)).module()
