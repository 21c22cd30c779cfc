"""Exporting a monitor in each format."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from mdetorch.errors import UserError
from mdetorch.export import onnx, pt2, torchscript
from mdetorch.export.formats import ExportFormat, copy_for_export, get_export_format
from mdetorch.export.streaming import export_streaming_onnx
from mdetorch.export.verification import build_probes, verify_close, verify_events, verify_scores, wrap_export_errors
from mdetorch.io.atomic import write_bytes
from mdetorch.monitor import Monitor
from mdetorch.monitor.pipeline import Pipeline

EXAMPLE_FRAMES = 500


def export_monitor(monitor: Monitor, path: str | Path, streaming: bool = False) -> None:
    """Write `monitor` in the format that the suffix of `path` selects. TorchScript always supports streaming."""
    export_format = get_export_format(path)
    if streaming and export_format is ExportFormat.PT2:
        raise UserError(f"{path}: a .pt2 graph does not stream. End the name with .onnx or .pt.")
    if export_format is ExportFormat.ONNX:
        onnx.require_onnx()
    monitor = copy_for_export(monitor)
    with wrap_export_errors(export_format.value):
        if export_format is ExportFormat.TORCHSCRIPT:
            content = _export_torchscript(monitor)
        elif export_format is ExportFormat.PT2:
            content = _export_pt2(monitor)
        elif streaming:
            content = export_streaming_onnx(monitor, collect_metadata(monitor))
        else:
            content = _export_onnx(monitor)
    write_bytes(path, content)


def collect_metadata(monitor: Monitor) -> dict[str, Any]:
    """Return the values that a runtime needs to convert scores to events."""
    decoder = monitor.pipeline.event_decoder
    return {
        "labels": monitor.labels,
        "sample_rate": monitor.sample_rate,
        "hop_seconds": monitor.hop_seconds,
        "first_time": monitor.first_time,
        "min_duration": round(float(decoder.min_duration), 6),
        "min_durations": [round(seconds, 6) for seconds in decoder.min_durations.tolist()],
        "max_gaps": [round(seconds, 6) for seconds in decoder.max_gaps.tolist()],
    }


class ScoreGraph(nn.Module):
    """Maps a mono waveform of any length to scores [label, frame], without a branch on that length.

    torch.export assumes that a dynamic size is never 0 or 1. So two steps of out-of-range frames are always appended,
    and only the final slice can be that small.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, waveform: Tensor) -> Tensor:
        pipeline = self.pipeline
        front_end = pipeline.front_end
        sample_count = waveform.shape[0]
        step_count = sample_count // (pipeline.step_frames * front_end.hop) + 2
        padding = front_end.count_samples(step_count * pipeline.step_frames) - sample_count
        sample_counts = torch.full([1], sample_count, dtype=torch.int64)
        scores = pipeline.score_padded(nn.functional.pad(waveform, [0, padding])[None, None], sample_counts)[0]
        frame_ends = front_end.window + front_end.hop * torch.arange(scores.shape[1])
        return scores[:, frame_ends <= sample_counts]


def _capture_scores(monitor: Monitor) -> ExportedProgram:
    example = torch.zeros(monitor.pipeline.front_end.count_samples(EXAMPLE_FRAMES))
    return pt2.capture_any_length(ScoreGraph(monitor.pipeline), example)


def _export_pt2(monitor: Monitor) -> bytes:
    content = pt2.serialize_program(_capture_scores(monitor), collect_metadata(monitor))
    verify_scores(pt2.load_program(content), monitor, monitor.pipeline.front_end)
    return content


def _export_onnx(monitor: Monitor) -> bytes:
    content = onnx.convert_to_onnx(
        _capture_scores(monitor), collect_metadata(monitor), output_names=["scores"], dynamic_shapes=({0: "samples"},)
    )
    verify_scores(onnx.load_scoring_function(content), monitor, monitor.pipeline.front_end)
    return content


def _export_torchscript(monitor: Monitor) -> bytes:
    content = torchscript.script_monitor(copy_for_export(monitor))
    with torchscript.load_unoptimized(content) as exported:
        verify_scores(exported, monitor, monitor.pipeline.front_end)
        for name, waveform in build_probes(monitor.pipeline.front_end).items():
            early_scores, _, state = exported.push(waveform, exported.start())
            late_scores, _ = exported.flush(state)
            scores = torch.cat([early_scores, late_scores], 1)
            verify_close(scores, monitor(waveform), f"streamed scores for {name}")
            # The export's own scores are decoded, since rounding can change the sign of a score near zero.
            events = monitor.pipeline.event_decoder.decode_recording(scores, len(waveform) / monitor.sample_rate)
            verify_events(exported.detect(waveform), events.to_rows(), f"events for {name}")
    return content
