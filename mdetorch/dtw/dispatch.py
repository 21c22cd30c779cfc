"""Selection between the torch and the fused implementation of equation 6, which agree to float32 rounding error."""

import torch
from torch import Tensor

from mdetorch.dtw.recursion import compute_discriminant_torch
from mdetorch.features.fast_paths import is_capturing

MIN_FUSED_CELLS = 4_000_000  # number of distances times block length: about 15 ms in the torch implementation

_always_use_kernel = False


def compute_discriminant(distances: Tensor, before: int, after: int, gamma: float) -> Tensor:
    """Compute the minimum mean distance over all paths in the block around each frame (Watanabe et al., eq. 6).

    `distances` [..., state, frame] must be finite, and the result is [..., frame]. A block extends `before` (L1) and
    `after` (L2) frames from its centre, and is truncated at both ends of the input. The result is infinite where the
    truncated block has fewer frames than states. `gamma` smooths the minima as in `softmin`; the paper uses 0.
    """
    if _is_kernel_supported(distances) and _should_use_kernel(distances, block_length=before + after + 1):
        from mdetorch.dtw.fused import compute_discriminant_fused

        return compute_discriminant_fused(distances, before, after, gamma)
    return compute_discriminant_torch(distances, before, after, gamma)


def load_kernel() -> None:
    """Use the fused kernel for every supported input from now on, so that rounding is independent of input size."""
    global _always_use_kernel
    _always_use_kernel = True


def _is_kernel_supported(distances: Tensor) -> bool:
    if torch.compiler.is_compiling() or is_capturing():
        return False
    return distances.is_cpu and distances.dtype == torch.float32 and distances.numel() > 0


def _should_use_kernel(distances: Tensor, block_length: int) -> bool:
    """Return whether the input justifies importing numba, which takes 0.5 s and 100 MB.

    The kernel is faster at every size. Earlier calls are deliberately ignored, so that neither rounding nor memory
    use changes in the middle of a long recording.
    """
    return _always_use_kernel or distances.requires_grad or block_length * distances.numel() >= MIN_FUSED_CELLS
