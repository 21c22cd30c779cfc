"""A faster single step for one stream. The step's tensors are so small that Python takes over half of its time."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from itertools import accumulate
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from mdetorch.features import StreamState
from mdetorch.monitor.flat_step import FlatStep, StateLayout
from mdetorch.monitor.pipeline import Pipeline, StepOutput

type Graph = Callable[..., tuple[Tensor, ...]]

# For each pipeline: the bytes of its tensors, and the graphs that were traced from them, by the number of channels.
_graph_cache: WeakKeyDictionary[Pipeline, tuple[bytes, dict[int, Graph]]] = WeakKeyDictionary()


def can_trace(pipeline: Pipeline) -> bool:
    """Whether this torch has a tracer, and `pipeline` has no custom module, which might branch on its input."""
    is_built_in = all(type(module).__module__.startswith(("mdetorch.", "torch.nn.")) for module in pipeline.modules())
    tensor = pipeline.offsets.classes
    is_plain = tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.is_inference()
    return hasattr(torch.jit, "trace") and is_built_in and is_plain and not pipeline.training


class TracedStep:
    """Equivalent to `Pipeline.step` on a single step of a running stream.

    The graph has the pipeline's tensors as constants. Streams share it, and it is traced again if any tensor changes.
    """

    def __init__(self, pipeline: Pipeline, state: StreamState) -> None:
        self.pipeline = pipeline
        self.layout = StateLayout(pipeline, state)
        tensors = [*pipeline.parameters(), *pipeline.buffers()]
        self.tensor_views = [tensor.detach().numpy().ravel(order="K") for tensor in tensors]
        self.byte_offsets = list(accumulate((view.nbytes for view in self.tensor_views[:-1]), initial=0))

    def __call__(self, samples: Tensor, state: StreamState) -> StepOutput:
        inputs = (samples, state.sample_count, *self.layout.flatten_state(state))
        graph = self._get_graph(samples.shape[1], inputs)
        with torch.jit.optimized_execution(False):
            output, flat_state = FlatStep.unflatten_output(graph(*inputs))
        updated = self.layout.unflatten_state(state.sample_count, flat_state)
        state.frame_count = updated.frame_count
        state.buffers = updated.buffers
        return output

    def _get_graph(self, channel_count: int, inputs: tuple[Tensor, ...]) -> Graph:
        content, graphs = _graph_cache.get(self.pipeline, (b"", {}))
        if not all(map(content.startswith, self.tensor_views, self.byte_offsets, strict=True)):  # no copy
            graphs = {}
            _graph_cache[self.pipeline] = b"".join(self.tensor_views), graphs
        if channel_count not in graphs:
            with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
                step = FlatStep(deepcopy(self.pipeline).requires_grad_(False))
                graph = torch.jit.trace(_Closure(step).eval(), tuple(x.clone() for x in inputs), check_trace=False)
                graphs[channel_count] = torch.jit.freeze(graph)
        return graphs[channel_count]


class _Closure(torch.nn.Module):
    """Calls `step` without registering it as a submodule, so that tracing records its tensors as constants."""

    def __init__(self, step: FlatStep) -> None:
        super().__init__()
        self.function = step.forward

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)
