"""Run-length encoding of frame masks."""

from torch import Tensor, nn


def find_runs(mask: Tensor) -> list[range]:
    """Return the indices of each run of true values in the one-dimensional `mask`, in order."""
    boundaries = nn.functional.pad(mask, [1, 1]).diff().nonzero().view(-1, 2)
    return [range(start, stop) for start, stop in boundaries.tolist()]
