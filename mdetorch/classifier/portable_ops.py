"""Tensor operations that a captured graph can run at any input length.

torch's own operations either fix a size when captured or have no ONNX translation. Where one is faster, eager mode
still calls it, and the branch under `is_capturing()` computes the same values up to rounding.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mdetorch.features.fast_paths import is_capturing

MATRIX_LOG_FACTOR_COUNT = 26  # enough for a ratio of 4e6 between a matrix's trace and its smallest eigenvalue
# Coefficients of log(1 + x) / x on [0, 1], in ascending order, accurate to 1e-8.
LOG1P_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, 9, domain=[0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)


def clamp_size(size: Any, minimum: int | None = None, maximum: int | None = None) -> Any:
    """Clamp a size, which is an int in eager mode, a SymInt under torch.export and a tensor under torch.jit.trace."""
    if isinstance(size, Tensor):
        return size.clamp(minimum, maximum)
    if maximum is not None:
        size = torch.sym_min(size, maximum)
    if minimum is not None:
        size = torch.sym_max(size, minimum)
    return size


def find_largest_indices(values: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` largest `values`, in ascending order. The lower index wins a tie."""
    # A stable sort has no ONNX translation, and topk may break ties either way, so it is given distinct keys.
    threshold = values.topk(count).values[-1]
    priorities = (values > threshold).long() + (values >= threshold).long()
    keys = priorities * values.shape[0] - torch.arange(values.shape[0], device=values.device)
    return keys.topk(count).indices.sort().values


def pool_mean(values: Tensor, rows: int, columns: int) -> Tensor:
    """Average `values` [clip, row, column] over cells of `rows` by `columns`. The last cells may be incomplete."""
    if not is_capturing():
        return functional.avg_pool2d(values, (rows, columns), ceil_mode=True)
    for cell_size in (columns, rows):
        if cell_size > 1:
            indices = _get_cell_indices(values, cell_size)
            in_range_mask = (indices < values.shape[-1]).to(values.dtype)
            cells = values[..., indices * (indices < values.shape[-1])]
            values = (cells * in_range_mask).sum(-1) / in_range_mask.sum(-1)
        values = values.transpose(1, 2)
    return values


def pool_max(values: Tensor, cell_size: int) -> Tensor:
    """Take the maximum of `values` [clip, frame] in each cell of `cell_size` frames. The last may be incomplete."""
    if not is_capturing():
        return functional.max_pool1d(values, cell_size, ceil_mode=True)
    padded = functional.pad(values, (0, cell_size), value=-torch.inf)
    return padded[..., _get_cell_indices(values, cell_size)].amax(-1)


def pool_adaptive_mean(values: Tensor, output_size: int) -> Tensor:
    """Compute `adaptive_avg_pool1d`: the means of `output_size` possibly overlapping ranges of the last axis."""
    if not is_capturing():
        return functional.adaptive_avg_pool1d(values, output_size)
    input_size = values.shape[-1]
    inputs = torch.arange(input_size, device=values.device)[:, None]
    outputs = torch.arange(output_size, device=values.device)
    # Input i covers [i, i + 1) / input_size, and output j covers [j, j + 1) / output_size.
    starts_before_end = inputs * output_size < (outputs + 1) * input_size
    ends_after_start = (inputs + 1) * output_size > outputs * input_size
    overlaps = (starts_before_end & ends_after_start).to(values.dtype)
    return values @ (overlaps / overlaps.sum(0))


def search_sorted(sorted_values: Tensor, queries: Tensor) -> Tensor:
    """Count the `sorted_values` [clip, value] that are below each of `queries` [query]. The result is [clip, query]."""
    if not is_capturing():
        return torch.searchsorted(sorted_values, queries.repeat(sorted_values.shape[0], 1))
    return (sorted_values[:, None, :] < queries[:, None]).sum(2)


def gather_windows(values: Tensor, starts: Tensor, size: int) -> Tensor:
    """Gather windows of `size` frames from `values` [clip, row, frame] at `starts` [clip, window].

    The result is [clip, window, row, frame].
    """
    clip_indices = torch.arange(values.shape[0], device=values.device)[:, None]
    if not is_capturing():
        return values.unfold(2, size, 1).transpose(1, 2)[clip_indices, starts]
    frame_indices = starts[:, :, None] + torch.arange(size, device=values.device)
    return values.transpose(1, 2)[clip_indices[:, :, None], frame_indices].transpose(2, 3)


def compute_quantiles(values: Tensor, levels: Tensor) -> Tensor:
    """Compute linearly interpolated quantiles of `values` [clip, row, frame]. The result is [level, clip, row]."""
    if not is_capturing():
        return values.quantile(levels, 2)
    sorted_values = values.sort(2).values.permute(2, 0, 1)
    ranks = levels * (values.shape[2] - 1)
    lower = sorted_values[ranks.floor().long()]
    upper = sorted_values[ranks.ceil().long()]
    return lower + (ranks - ranks.floor())[:, None, None] * (upper - lower)


def compute_matrix_log(matrices: Tensor, ridge: float) -> Tensor:
    """Compute log(M + `ridge` I) for each positive semidefinite float64 matrix M of `matrices` [clip, size, size]."""
    if not is_capturing():
        eigenvalues, eigenvectors = torch.linalg.eigh(matrices)
        return (eigenvectors * (eigenvalues[:, None] + ridge).log()) @ eigenvectors.mT
    # ONNX has no eigendecomposition. With A = M + ridge I and R = I - A / trace(A), whose eigenvalues are in [0, 1):
    # log A = log(trace(A)) I - Σ_k log(I + R^(2^k)), and each term is a polynomial in its power of R.
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    matrices = matrices + ridge * identity
    traces = (matrices * identity).sum((1, 2), keepdim=True)
    powers = [identity - matrices / traces]
    for _ in range(MATRIX_LOG_FACTOR_COUNT - 1):
        powers.append(powers[-1] @ powers[-1])
    stacked_powers = torch.stack(powers)
    terms = LOG1P_COEFFICIENTS[-1] * stacked_powers
    for coefficient in reversed(LOG1P_COEFFICIENTS[:-1]):
        terms = (terms + coefficient * identity) @ stacked_powers
    return traces.log() * identity - terms.sum(0)


def _get_cell_indices(values: Tensor, cell_size: int) -> Tensor:
    """Return the indices [cell, offset] that tile the last axis of `values`. The last cell may extend past its end."""
    cell_count = (values.shape[-1] + cell_size - 1) // cell_size
    cell_starts = cell_size * torch.arange(cell_count, device=values.device)
    return cell_starts[:, None] + torch.arange(cell_size, device=values.device)
