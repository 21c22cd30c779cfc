"""Converting captured graphs to ONNX, and running them for verification."""

import json
import logging
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from mdetorch.errors import UserError


def require_onnx() -> None:
    if not all(find_spec(name) for name in ("onnx", "onnxruntime", "onnxscript")):
        raise UserError("Exporting to ONNX needs the onnx extra. In the clone, run: pip install '.[onnx]'")


def convert_to_onnx(program: ExportedProgram, metadata: Mapping[str, Any], **options: Any) -> bytes:
    """Return the content of an .onnx file, with `metadata` as JSON. `options` go to `torch.onnx.export`."""
    require_onnx()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is not installed
    onnx_program: Any = torch.onnx.export(
        program, custom_translation_table=_build_translations(), verbose=False, **options
    )
    onnx_program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    return onnx_program.model_proto.SerializeToString()


def create_session(content: bytes) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def load_scoring_function(content: bytes) -> Callable[[Tensor], Tensor]:
    """Return a function that runs a graph from `waveform` to `scores`."""
    session = create_session(content)
    return lambda waveform: torch.from_numpy(session.run(["scores"], {"waveform": waveform.numpy()})[0])


def _build_translations() -> dict[Any, Any]:
    """Return replacements for the default translations that lose accuracy."""
    from onnxscript import opset20

    op: Any = opset20

    def translate_logaddexp(first: Any, second: Any) -> Any:  # the default, log(exp + exp), overflows
        return op.Add(op.Max(first, second), op.Softplus(op.Neg(op.Abs(op.Sub(first, second)))))

    def translate_sigmoid(values: Any) -> Any:  # onnxruntime's polynomial has a large relative error near 0
        return op.Reciprocal(op.Add(op.CastLike(1.0, values), op.Exp(op.Neg(values))))

    return {torch.ops.aten.logaddexp.default: translate_logaddexp, torch.ops.aten.sigmoid.default: translate_sigmoid}
