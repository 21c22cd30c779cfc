"""Exporting a classifier in each format, as a map from a mono waveform of any length to one score per label."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mdetorch.classifier import Classifier
from mdetorch.export import onnx, pt2, torchscript
from mdetorch.export.formats import ExportFormat, copy_for_export, get_export_format
from mdetorch.export.verification import verify_scores, wrap_export_errors
from mdetorch.io.atomic import write_bytes

EXAMPLE_FRAMES = 250


def export_classifier(classifier: Classifier, path: str | Path) -> None:
    """Write `classifier` in the format that the suffix of `path` selects, with its `labels` and `sample_rate`."""
    export_format = get_export_format(path)
    if export_format is ExportFormat.ONNX:
        onnx.require_onnx()
    classifier = copy_for_export(classifier)
    with wrap_export_errors(export_format.value):
        if export_format is ExportFormat.TORCHSCRIPT:
            content = _export_torchscript(classifier)
        elif export_format is ExportFormat.PT2:
            content = _export_pt2(classifier)
        else:
            content = _export_onnx(classifier)
    write_bytes(path, content)


def _export_torchscript(classifier: Classifier) -> bytes:
    example = _create_example_waveform(classifier)
    content = torchscript.trace_to_bytes(classifier, example, classifier.labels, classifier.sample_rate)
    with torchscript.load_unoptimized(content) as exported:
        verify_scores(exported, classifier, classifier.front_end.filterbank)
    return content


def _export_pt2(classifier: Classifier) -> bytes:
    program = pt2.capture_any_length(classifier, _create_example_waveform(classifier))
    content = pt2.serialize_program(program, _collect_metadata(classifier))
    verify_scores(pt2.load_program(content), classifier, classifier.front_end.filterbank)
    return content


def _export_onnx(classifier: Classifier) -> bytes:
    program = pt2.capture_any_length(classifier, _create_example_waveform(classifier))
    content = onnx.convert_to_onnx(
        program, _collect_metadata(classifier), output_names=["scores"], dynamic_shapes=({0: "samples"},)
    )
    verify_scores(onnx.load_scoring_function(content), classifier, classifier.front_end.filterbank)
    return content


def _create_example_waveform(classifier: Classifier) -> Tensor:
    return torch.zeros(classifier.front_end.filterbank.count_samples(EXAMPLE_FRAMES))


def _collect_metadata(classifier: Classifier) -> dict[str, Any]:
    return {"labels": classifier.labels, "sample_rate": classifier.sample_rate}
