"""The state that a batch of streams carries from one step to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn


class BufferKey:
    """Identifies one module's buffer in a `StreamState`. The module cannot, since torch.export may wrap it."""


@dataclass
class StreamState:
    """Counters and buffers of a batch of streams. The first axis of every tensor is the batch.

    Attributes:
        sample_count: Samples received so far, int64 [batch].
        frame_count: Frames processed so far, including any padding past the end, int64 [batch].
        buffers: What each `StatefulModule` carries over, by its `buffer_key`. A missing entry stands for zeros.
        is_single_step: The current step covers whole recordings, so that no later step reads the buffers.
    """

    sample_count: Tensor
    frame_count: Tensor
    buffers: dict[BufferKey, Tensor] = field(default_factory=dict)
    is_single_step: bool = False

    @classmethod
    def create(cls, sample_counts: Sequence[int] = (0,)) -> Self:
        """Return the state of new streams that have received `sample_counts` samples and processed none."""
        sample_count = torch.tensor(sample_counts, dtype=torch.int64)
        return cls(sample_count, torch.zeros_like(sample_count))

    @classmethod
    def concatenate(cls, states: Sequence[Self]) -> Self:
        """Join `states`, which must have the same buffers, along the batch axis."""
        return cls(
            torch.cat([state.sample_count for state in states]),
            torch.cat([state.frame_count for state in states]),
            {key: torch.cat([state.buffers[key] for state in states]) for key in states[0].buffers},
        )

    def split(self) -> list[StreamState]:
        """Return one state per stream. Each is a copy, since a view would keep the whole batch in memory."""
        counters = zip(self.sample_count.split(1), self.frame_count.split(1), strict=True)
        states = [StreamState(sample_count.clone(), frame_count.clone()) for sample_count, frame_count in counters]
        for key, batch in self.buffers.items():
            for state, buffer in zip(states, batch.split(1), strict=True):
                state.buffers[key] = buffer.clone()
        return states


class StatefulModule(nn.Module):
    """A module that carries one tensor from step to step, in `state.buffers[self.buffer_key]`."""

    def __init__(self) -> None:
        super().__init__()
        self.buffer_key = BufferKey()


class History(StatefulModule):
    """Declares that a stage needs the previous `length` frames of a tensor whose time axis is `time_dim`.

    The frames are stored in the `StreamState`, so one model serves any number of streams. Call each instance once per
    step. Before the start of a stream, the frames are zeros.
    """

    def __init__(self, length: int, time_dim: int = 2) -> None:
        super().__init__()
        self.length = length
        self.time_dim = time_dim

    def prepend(self, frames: Tensor, state: StreamState) -> Tensor:
        """Prepend the previous `length` frames to `frames`, and update `state` in place."""
        if self.length == 0:
            return frames
        if self.buffer_key in state.buffers:
            extended = torch.cat([state.buffers[self.buffer_key], frames], self.time_dim)
        else:
            trailing_dims = frames.dim() - 1 - self.time_dim
            extended = nn.functional.pad(frames, [0, 0] * trailing_dims + [self.length, 0])
        state.buffers[self.buffer_key] = extended.narrow(self.time_dim, frames.shape[self.time_dim], self.length)
        return extended

    def delay(self, frames: Tensor, state: StreamState) -> Tensor:
        """Return as many frames as `frames` has, from `length` frames earlier."""
        return self.prepend(frames, state).narrow(self.time_dim, 0, frames.shape[self.time_dim])

    def prepend_all(self, tensors: Sequence[Tensor], state: StreamState) -> tuple[Tensor, ...]:
        """Apply `prepend` to several tensors [batch, rows, frame] in one buffer."""
        return self.prepend(torch.cat(list(tensors), 1), state).split([tensor.shape[1] for tensor in tensors], 1)

    def delay_all(self, tensors: Sequence[Tensor], state: StreamState) -> tuple[Tensor, ...]:
        """Apply `delay` to several tensors [batch, rows, frame] in one buffer."""
        if self.length == 0:
            return tuple(tensors)
        return self.delay(torch.cat(list(tensors), 1), state).split([tensor.shape[1] for tensor in tensors], 1)

    def extra_repr(self) -> str:
        return f"length={self.length}"
