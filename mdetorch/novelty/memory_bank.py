"""Memory banks: examples of a descriptor in normal audio, and the scale of distances from them."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from mdetorch.features.fast_paths import split_for_cache

MIN_NOVELTY = -30.0  # sentinel for "no evidence", such as the output of an empty bank


class BankGroup(Enum):
    """What the descriptors of a group of memory banks describe."""

    EMBEDDING = auto()  # the encoder's output for one frame
    TRANSIENT = auto()  # a few frames
    WINDOW = auto()  # the texture of a window of several seconds
    SUBWINDOW = auto()  # the texture of the last part of a window
    FLOOR = auto()  # the noise floor
    LEVEL = auto()  # the median level of a window


class BankKey(NamedTuple):
    """Identifies one memory bank of a scorer."""

    group: BankGroup
    descriptor: str


class ResizableModule(nn.Module):
    """A module whose buffers take their number of rows from the state dict that it loads."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_resize_buffers)


def _resize_buffers(module: nn.Module, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name, buffer in module.named_buffers(recurse=False):
        loaded = state_dict.get(prefix + name, buffer)
        if loaded.dim() == buffer.dim() > 0 and loaded.shape[1:] == buffer.shape[1:]:
            setattr(module, name, buffer.new_empty(loaded.shape))


class MemoryBank(ResizableModule):
    """Scores a point by its log distance to the nearest example, minus `centre`, in units of `scale`.

    A new bank has one placeholder example, and returns `MIN_NOVELTY` until it is fitted.
    """

    examples: Tensor
    whitening: Tensor
    is_fitted: Tensor
    resolution: Tensor
    support: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.register_buffer("examples", torch.zeros(1, dimension))  # whitened
        self.register_buffer("whitening", torch.eye(dimension))
        self.register_buffer("is_fitted", torch.tensor(False))
        self.register_buffer("resolution", torch.zeros(()))  # added to each distance in quadrature
        self.register_buffer("support", torch.ones(()))  # the number of blocks that a typical point is based on
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, points: Tensor, support: Tensor | None = None) -> Tensor:
        """Map `points` [..., dimension] to novelty [...]. Half the typical `support` implies twice the variance."""
        return _compute_novelty(self.compute_squared_distances(points), support, self.stack_calibration())

    def compute_squared_distances(self, points: Tensor) -> Tensor:
        return compute_nearest_squared_distances(points @ self.whitening, self.examples)

    def stack_calibration(self) -> Tensor:
        """Return the bank's five scalars as one tensor, so that several banks can be scaled at once."""
        return torch.stack([self.resolution, self.support, self.centre, self.scale, self.is_fitted.to(self.scale)])


class MemoryBanks(nn.ModuleDict):
    """One memory bank for each descriptor in `dimensions`."""

    def __init__(self, dimensions: Mapping[str, int]) -> None:
        super().__init__({name: MemoryBank(dimension) for name, dimension in dimensions.items()})

    def get_bank(self, descriptor: str) -> MemoryBank:
        return cast(MemoryBank, self[descriptor])

    def forward(self, points: Mapping[str, Tensor], support: Tensor | None) -> Tensor:
        """Map each descriptor's `points` [batch, block, dimension] to novelty [descriptor, batch, block]."""
        squares = torch.stack([self.get_bank(name).compute_squared_distances(points[name]) for name in self])
        calibration = torch.stack([self.get_bank(name).stack_calibration() for name in self], 1)
        return _compute_novelty(squares, support, calibration[:, :, None, None])


def _compute_novelty(squares: Tensor, support: Tensor | None, calibration: Tensor) -> Tensor:
    resolution, typical_support, centre, scale, is_fitted = calibration.unbind(0)
    squares = squares + resolution.square()
    if support is not None:
        squares = squares * (support / typical_support).clamp(1e-6, 1.0)
    return torch.where(is_fitted > 0, (squares.log() - 2 * centre) / (2 * scale), MIN_NOVELTY)


def compute_nearest_squared_distances(points: Tensor, examples: Tensor) -> Tensor:
    """Return the squared distance from each of `points` [..., dimension] to the nearest row of `examples`."""
    example_norms = _compute_squared_norms(examples)
    chunks = split_for_cache(points.reshape(-1, points.shape[-1]), examples.shape[0])
    nearest = torch.cat([torch.addmm(example_norms, chunk, examples.t(), alpha=-2).amin(1) for chunk in chunks])
    return (nearest.view(points.shape[:-1]) + _compute_squared_norms(points)).clamp_min(1e-6)


def compute_partial_distances(points: Tensor, examples: Tensor) -> Tensor:
    """Return squared distances [..., examples] without each point's own squared norm, which preserves their order."""
    return nn.functional.linear(-2 * points, examples, _compute_squared_norms(examples))


def _compute_squared_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1).square()
