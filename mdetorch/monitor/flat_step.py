"""`Pipeline.step` as a function of plain tensors, which is the form that tracing and ONNX export need."""

import torch
from torch import Tensor, nn

from mdetorch.features.stream_state import StatefulModule, StreamState
from mdetorch.monitor.event_decoder import DecodedEvents
from mdetorch.monitor.pipeline import Pipeline, StepOutput
from mdetorch.monitor.scorers import Scores


class StateLayout:
    """The order and names of the tensors in a flat state: the frame count, then each buffer under its module's path.

    `state` must have been through one step, so that it has all of its buffers.
    """

    def __init__(self, pipeline: Pipeline, state: StreamState) -> None:
        keys_by_path = {
            path: module.buffer_key
            for path, module in pipeline.named_modules()
            if isinstance(module, StatefulModule) and module.buffer_key in state.buffers
        }
        self.names = ["frame_count", *keys_by_path]
        self.buffer_keys = list(keys_by_path.values())

    def flatten_state(self, state: StreamState) -> tuple[Tensor, ...]:
        return state.frame_count, *(state.buffers[key] for key in self.buffer_keys)

    def unflatten_state(self, sample_count: Tensor, flat_state: tuple[Tensor, ...]) -> StreamState:
        frame_count, *buffers = flat_state
        return StreamState(sample_count, frame_count, dict(zip(self.buffer_keys, buffers, strict=True)))


class FlatStep(nn.Module):
    """One stream's step, with its state as positional tensors. `initial_state` has their names and initial zeros."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.chunk_samples = pipeline.front_end.count_samples(pipeline.step_frames)
        state = StreamState.create()
        with torch.no_grad():
            pipeline.step(torch.zeros(1, 1, self.chunk_samples), state)
        self.layout = StateLayout(pipeline, state)
        self.initial_state = {
            name: torch.zeros_like(tensor, memory_format=torch.contiguous_format)
            for name, tensor in zip(self.layout.names, self.layout.flatten_state(state), strict=True)
        }

    def forward(self, samples: Tensor, sample_count: Tensor, *flat_state: Tensor) -> tuple[Tensor, ...]:
        """Return the fields of `Scores`, those of `DecodedEvents`, and the next state. See `unflatten_output`."""
        state = self.layout.unflatten_state(sample_count, flat_state)
        scores, events = self.pipeline.step(samples, state)
        return *scores, *events, *self.layout.flatten_state(state)

    @staticmethod
    def unflatten_output(outputs: tuple[Tensor, ...]) -> tuple[StepOutput, tuple[Tensor, ...]]:
        """Split the result of `forward` into the step's output and the next flat state."""
        events_start = len(Scores._fields)
        state_start = events_start + len(DecodedEvents._fields)
        output = StepOutput(Scores(*outputs[:events_start]), DecodedEvents(*outputs[events_start:state_start]))
        return output, outputs[state_start:]
