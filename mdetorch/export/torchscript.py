"""TorchScript export: a trace of the model inside a small scripted wrapper.

Only the wrappers in this module are compiled, so no other code has to follow TorchScript's rules.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from mdetorch.errors import UserError
from mdetorch.monitor.detectors import KernelDetector
from mdetorch.monitor.flat_step import FlatStep

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

EXAMPLE_STEPS = 3


def require_torchscript() -> None:
    if not hasattr(torch.jit, "script"):
        raise UserError(
            f"torch {torch.__version__} has no TorchScript. Export to .onnx or .pt2, or install the torchscript extra, "
            "which holds torch under 2.16. In the clone, run: pip install '.[torchscript]'"
        )


def to_mono(waveform: Tensor) -> Tensor:
    """Return [samples] or [1, samples] as float32 [samples], the only shape that a trace holds for."""
    if waveform.dim() == 2 and waveform.shape[0] == 1:
        waveform = waveform[0]
    if waveform.dim() != 1:
        raise ValueError("An exported model takes mono audio, of the shape [samples].")
    return waveform.float()


class TraceableStep(nn.Module):
    """The methods that are traced. The trace of `forward` holds for any whole number of steps."""

    def __init__(self, step: FlatStep) -> None:
        super().__init__()
        self.step = step

    def forward(
        self, samples: Tensor, sample_count: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        outputs = self.step(samples[None, None], sample_count, *state)
        (scores, events), next_state = self.step.unflatten_output(outputs)
        return scores.labels[0], events.to_rows(), list(next_state)

    def get_open_events(self, sample_count: Tensor, state: list[Tensor]) -> Tensor:
        return self.step.pipeline.get_open_events(
            self.step.layout.unflatten_state(sample_count, tuple(state))
        ).to_rows()


class ScriptedMonitor(nn.Module):
    """The interface of an exported monitor. It buffers mono samples, and passes whole steps to the trace."""

    def __init__(self, step: FlatStep, traced_step: Any) -> None:
        super().__init__()
        pipeline = step.pipeline
        self.traced_step = traced_step
        self.state_names = list(step.initial_state)
        self.initial_state = list(step.initial_state.values())
        self.labels = pipeline.labels
        self.sample_rate = pipeline.sample_rate
        self.hop_seconds = pipeline.hop_seconds
        self.first_time = pipeline.first_time
        self.delay = pipeline.delay
        self.window = pipeline.front_end.window
        self.hop = pipeline.front_end.hop
        self.lag = pipeline.lag
        self.step_frames = pipeline.step_frames
        self.max_chunk_frames = pipeline.max_chunk_frames

    def forward(self, waveform: Tensor) -> Tensor:
        """Return the scores [label, frame] of a whole recording."""
        scores, _, _ = self._advance(waveform, self.start(), True)
        return scores

    @torch.jit.export
    def detect(self, waveform: Tensor) -> Tensor:
        """Return the events [n, 4] of a whole recording by onset: onset, offset, index into `labels`, score."""
        _, events, _ = self._advance(waveform, self.start(), True)
        return events[events[:, 0].argsort(stable=True)]

    @torch.jit.export
    def start(self) -> dict[str, Tensor]:
        """Return the state of a new stream."""
        state = {"samples": torch.zeros(0), "sample_count": torch.zeros(1, dtype=torch.int64)}
        for index, name in enumerate(self.state_names):
            state[name] = self.initial_state[index]
        return state

    @torch.jit.export
    def push(self, chunk: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the scores and the events that `chunk` finalises, and the next state."""
        return self._advance(chunk, state, False)

    @torch.jit.export
    def flush(self, state: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the remaining scores and events at the end of the input."""
        scores, events, _ = self._advance(torch.zeros(0), state, True)
        return scores, events

    @torch.jit.export
    def open_events(self, state: dict[str, Tensor]) -> Tensor:
        """Return the events that have begun and will be reported, up to the last finalised frame."""
        return self.traced_step.get_open_events(state["sample_count"], [state[name] for name in self.state_names])

    def _advance(
        self, chunk: Tensor, state: dict[str, Tensor], is_last: bool
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        samples = torch.cat([state["samples"], to_mono(chunk)])
        sample_count = state["sample_count"] + chunk.shape[-1]
        flat_state = [state[name] for name in self.state_names]
        total_frames = max(0, (int(sample_count) - self.window) // self.hop + 1)
        processed_frames = int(state["frame_count"])
        frame_count = total_frames - processed_frames
        if is_last:  # zeros flush the lag, and one more frame ends any open event
            frame_count += self.lag + self.step_frames
        frame_count -= frame_count % self.step_frames

        scores = [torch.zeros(len(self.labels), 0)]
        events = [torch.zeros(0, 4, dtype=torch.float64)]
        for start in range(0, frame_count, self.max_chunk_frames):
            size = (min(self.max_chunk_frames, frame_count - start) - 1) * self.hop + self.window
            step_samples = samples[start * self.hop : start * self.hop + size]
            step_samples = nn.functional.pad(step_samples, [0, size - step_samples.shape[0]])
            step_scores, step_events, flat_state = self.traced_step(step_samples, sample_count, flat_state)
            scores.append(step_scores)
            events.append(step_events)

        next_state = {"samples": samples[frame_count * self.hop :].clone(), "sample_count": sample_count}
        for index, name in enumerate(self.state_names):
            next_state[name] = flat_state[index]
        first_frame = processed_frames - self.lag
        in_range_scores = torch.cat(scores, 1)[:, max(0, -first_frame) : total_frames - first_frame]
        return in_range_scores, torch.cat(events), next_state


class ScriptedClassifier(nn.Module):
    """Adds the attributes `labels` and `sample_rate` to a trace."""

    def __init__(self, traced: Any, labels: list[str], sample_rate: int) -> None:
        super().__init__()
        self.traced = traced
        self.labels = labels
        self.sample_rate = sample_rate

    def forward(self, waveform: Tensor) -> Tensor:
        return self.traced(to_mono(waveform))


def script_monitor(monitor: Monitor) -> bytes:
    """Return the content of a .pt file. Custom modules of `monitor` are replaced in place by compiled ones."""
    with _use_torchscript():
        step = FlatStep(monitor.pipeline)
        _compile_custom_parts(monitor)
        samples = torch.zeros(monitor.pipeline.front_end.count_samples(EXAMPLE_STEPS * monitor.pipeline.step_frames))
        state = (torch.tensor([len(samples)]), list(step.initial_state.values()))
        inputs = {"forward": (samples, *state), "get_open_events": state}
        traced = torch.jit.trace_module(TraceableStep(step).eval(), inputs, check_trace=False, strict=False)
        return _serialize(ScriptedMonitor(step, traced))


def trace_to_bytes(module: nn.Module, example_waveform: Tensor, labels: list[str], sample_rate: int) -> bytes:
    """Return the content of a .pt file with a trace of `module`, and the attributes `labels` and `sample_rate`."""
    with _use_torchscript():
        traced = torch.jit.trace(module.eval(), (example_waveform,), check_trace=False)
        return _serialize(ScriptedClassifier(traced, labels, sample_rate))


@contextmanager
def load_unoptimized(content: bytes) -> Iterator[Any]:
    """Load a .pt file for verification. The JIT's optimisations are disabled, since they stall the first calls."""
    with _use_torchscript():
        yield torch.jit.load(io.BytesIO(content))


@contextmanager
def _use_torchscript() -> Iterator[None]:
    """The tracer warns of each branch on a tensor. This package branches only on constants, but others may not."""
    require_torchscript()
    with warnings.catch_warnings(record=True) as records, torch.no_grad(), torch.jit.optimized_execution(False):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", category=torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"(mdetorch|torch)\.")
        yield
    if records:
        raise RuntimeError(f"{records[0].filename}:{records[0].lineno}: {records[0].message}")


def _compile_custom_parts(monitor: Monitor) -> None:
    """Compile each custom module that TorchScript accepts, which preserves its branches. Any other is traced."""
    for name in monitor.custom_parts:
        module = getattr(monitor.network, name)
        if not isinstance(module, KernelDetector):
            with suppress(Exception):  # the compiler raises many types
                setattr(monitor.network, name, torch.jit.script(module))


def _serialize(wrapper: nn.Module) -> bytes:
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(wrapper.eval()), buffer)
    return buffer.getvalue()
