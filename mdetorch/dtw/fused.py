"""Equation 6 on the fused kernel, as a differentiable torch function. Importing this module imports numba.

All [state, frame] sequences of a batch are packed along the time axis, each followed by one impossible frame so that
no span crosses into the next. Short sequences then fill the kernel's tiles as well as long ones do.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mdetorch.dtw import kernel
from mdetorch.dtw.program import SIMD_LANES, build_program
from mdetorch.dtw.recursion import to_distances, to_scores
from mdetorch.dtw.threads import run_tiles

TILE_FRAMES = 480


def compute_discriminant_fused(distances: Tensor, before: int, after: int, gamma: float) -> Tensor:
    """Compute `compute_discriminant_torch` for float32 on the CPU. The result is independent of the thread count."""
    if before > after:
        return compute_discriminant_fused(distances.flip(-2, -1), after, before, gamma).flip(-1)
    return _FusedDiscriminant.apply(distances, before, after, gamma)


class _FusedDiscriminant(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, distances: Tensor, before: int, after: int, gamma: float) -> Tensor:
        *batch_shape, state_count, frame_count = distances.shape
        sequence_count = math.prod(batch_shape)
        packed_length = sequence_count * (frame_count + 1)
        tile_frames = min(max(TILE_FRAMES, 3 * before), SIMD_LANES * (packed_length // SIMD_LANES + 1))
        program = build_program(state_count, before, after, gamma > 0, tile_frames)
        tile_count = math.ceil(packed_length / program.frame_count)

        scores = to_scores(distances, gamma).numpy().reshape(sequence_count, state_count, frame_count)
        packed_scores = np.full((state_count, before + packed_length), kernel.IMPOSSIBLE_SCORE)
        _unpack_sequences(packed_scores[:, before:], sequence_count, frame_count)[:] = scores.swapaxes(0, 1)
        output = np.empty((tile_count, program.frame_count), np.float32)
        run_tiles(
            kernel.run_forward, kernel.run_forward_parallel, np.arange(tile_count), program, packed_scores, output
        )
        block_scores = torch.from_numpy(_unpack_sequences(output.ravel(), sequence_count, frame_count))
        discriminant = to_distances(block_scores, state_count, before, after, gamma).numpy()

        ctx.program = program
        ctx.packed_scores = packed_scores
        ctx.before = before
        ctx.tile_count = tile_count
        ctx.infinite_frames = np.flatnonzero(np.isinf(discriminant[0]))
        # Reshape in numpy: autograd forbids in-place changes to a torch view that a custom function returns.
        return torch.from_numpy(discriminant.reshape(*batch_shape, frame_count))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        """The factor -1 / gamma from distances to scores cancels against its inverse, so neither appears here."""
        program = ctx.program
        *batch_shape, frame_count = grad.shape
        sequence_count = math.prod(batch_shape)
        state_count = len(ctx.packed_scores)

        output_grad = np.zeros((ctx.tile_count, program.frame_count), np.float32)
        sequence_grads = _unpack_sequences(output_grad.ravel(), sequence_count, frame_count)
        sequence_grads[:] = grad.numpy().reshape(sequence_count, frame_count)
        sequence_grads[:, ctx.infinite_frames] = 0
        tile_indices = np.flatnonzero(output_grad.any(axis=1))  # a saturated loss leaves many tiles without gradient
        tile_grads = np.empty((ctx.tile_count, state_count, program.column_count), np.float32)
        arrays = (ctx.packed_scores, output_grad, tile_grads)
        run_tiles(kernel.run_backward, kernel.run_backward_parallel, tile_indices, program, *arrays)

        packed_grad = np.zeros_like(ctx.packed_scores)
        kernel.add_tile_grads(tile_indices, program, tile_grads, packed_grad)
        scores_grad = _unpack_sequences(packed_grad[:, ctx.before :], sequence_count, frame_count).swapaxes(0, 1)
        return torch.from_numpy(scores_grad.reshape(*batch_shape, state_count, frame_count)), None, None, None


def _unpack_sequences(packed: np.ndarray, sequence_count: int, frame_count: int) -> np.ndarray:
    """Return a view of `packed` [..., column] as [..., sequence, frame], without the separator frames."""
    used_columns = packed[..., : sequence_count * (frame_count + 1)]
    return used_columns.reshape(*packed.shape[:-1], sequence_count, frame_count + 1)[..., :frame_count]
