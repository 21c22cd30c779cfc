"""Optimisations for eager mode. Each gives the same values as the plain form, which a captured graph uses."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mdetorch.features.stream_state import StreamState

CPU_CACHE_VALUES = 1 << 19  # float32 values of an intermediate tensor that still fits in the CPU cache


def is_capturing() -> bool:
    """Whether torch.export or torch.jit.trace is recording a graph, which must not branch on the input's size."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


@cache
def raise_mmap_threshold() -> None:
    """Free one 31 MiB block, after which glibc reuses freed memory and does not map it again. See mallopt(3)."""
    np.empty(31 << 20, np.uint8)


def split_for_cache(rows: Tensor, values_per_row: int) -> list[Tensor]:
    """Split `rows` so that an intermediate result with `values_per_row` values for each row fits in the CPU cache."""
    if is_capturing():
        return [rows]
    return list(rows.split(max(1, CPU_CACHE_VALUES // values_per_row)))


class ActiveRange(NamedTuple):
    """The `length` frames from `start` that a stage has to compute, out of `total`."""

    start: int
    length: int
    total: int

    def crop(self, frames: Tensor) -> Tensor:
        return frames.narrow(2, self.start, self.length)

    def pad(self, frames: Tensor, fill_value: float = 0.0) -> Tensor:
        """Invert `crop`, with `fill_value` outside the range."""
        if is_capturing() or frames.shape[-1] == self.total:
            return frames
        padding = [0, 0, self.start, self.total - self.start - frames.shape[-1]]
        return nn.functional.pad(frames.mT, padding, value=fill_value).mT


def find_active_range(mask: Tensor, state: StreamState, min_lag: int, max_lag: int) -> ActiveRange:
    """Return the frames to compute for a stage whose output lags `mask` [batch, 1, frame] by `min_lag` to `max_lag`.

    These are all frames, unless the step covers whole recordings, whose padding can be skipped. The start is even and
    precedes the first nonzero frame of `mask`, for stages that process frames in pairs.
    """
    total = mask.shape[2]
    if not state.is_single_step or not bool(mask.any()):
        return ActiveRange(0, total, total)
    indices = mask.amax([0, 1]).nonzero()
    start = max(0, int(indices[0]) - 1 + min_lag) // 2 * 2
    stop = (int(indices[-1]) + max_lag + 2) // 2 * 2
    return ActiveRange(start, min(stop, total) - start, total)


def select_smallest(values: Tensor, count: int) -> Tensor:
    """Return the `count` smallest values along the last axis, in ascending order."""
    is_eager = not (torch.compiler.is_compiling() or is_capturing())
    if is_eager and values.is_cpu and values.dtype == torch.float32 and not values.requires_grad:
        return torch.from_numpy(np.sort(values.numpy())[..., :count])  # numpy's SIMD sort is five times as fast
    return values.topk(count, largest=False).values
