"""One step of a monitor's stream as an ONNX graph, with the state among its inputs and outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdetorch.export.onnx import convert_to_onnx, create_session
from mdetorch.export.verification import build_probes, verify_close, verify_events
from mdetorch.monitor import Monitor
from mdetorch.monitor.flat_step import FlatStep


class StreamingGraph(nn.Module):
    """One step of one mono stream. `length` is the number of real samples so far, including those of this step."""

    def __init__(self, step: FlatStep) -> None:
        super().__init__()
        self.step = step

    def forward(self, samples: Tensor, length: Tensor, *flat_state: Tensor) -> tuple[Tensor, ...]:
        (scores, events), next_state = self.step.unflatten_output(self.step(samples[None, None], length, *flat_state))
        return scores.labels[0], scores.novelty[0], events.to_rows(), *next_state


def export_streaming_onnx(monitor: Monitor, metadata: Mapping[str, Any]) -> bytes:
    """Return the verified content of the .onnx file."""
    pipeline = monitor.pipeline
    step = FlatStep(pipeline)
    inputs = (torch.zeros(step.chunk_samples), torch.zeros(1, dtype=torch.int64), *step.initial_state.values())
    timing = {
        "chunk_samples": step.chunk_samples,
        "step_samples": pipeline.step_frames * pipeline.front_end.hop,
        "lag_frames": pipeline.lag,
        "delay": pipeline.delay,
    }
    content = convert_to_onnx(
        torch.export.export(StreamingGraph(step).eval(), inputs),
        {**metadata, **timing},
        input_names=["samples", "length", *(f"state.{name}" for name in step.initial_state)],
        output_names=["scores", "novelty", "events", *(f"next.{name}" for name in step.initial_state)],
    )
    session = create_session(content)
    for name, waveform in build_probes(pipeline.front_end).items():
        _verify_stream(session, monitor, step, waveform, name)
    return content


def _verify_stream(session: Any, monitor: Monitor, step: FlatStep, waveform: Tensor, probe_name: str) -> None:
    pipeline = monitor.pipeline
    expected = monitor(waveform)
    state = {f"state.{name}": tensor.numpy() for name, tensor in step.initial_state.items()}
    score_chunks = []
    event_chunks = []
    for frame in range(0, expected.shape[1] + pipeline.lag + 1, pipeline.step_frames):
        start = frame * pipeline.front_end.hop
        chunk = waveform[start : start + step.chunk_samples].numpy()
        inputs = {
            "samples": np.pad(chunk, (0, step.chunk_samples - len(chunk))),
            "length": np.array([min(len(waveform), start + step.chunk_samples)]),
        }
        step_scores, _, step_events, *next_state = session.run(None, inputs | state)
        state = dict(zip(state, next_state, strict=True))
        score_chunks.append(torch.from_numpy(step_scores))
        event_chunks.append(torch.from_numpy(step_events))
    scores = torch.cat(score_chunks, 1).narrow(1, pipeline.lag, expected.shape[1])
    verify_close(scores, expected, f"streamed scores for {probe_name}")
    # The graph's own scores are decoded, since rounding can change the sign of a score near zero.
    events = pipeline.event_decoder.decode_recording(scores, len(waveform) / monitor.sample_rate)
    verify_events(torch.cat(event_chunks), events.to_rows(), f"events for {probe_name}")
