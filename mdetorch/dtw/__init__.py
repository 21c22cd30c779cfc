"""The dynamic time warping distance from a block of frames to a left-to-right model (Watanabe et al., eq. 6)."""

from mdetorch.dtw.dispatch import compute_discriminant, load_kernel
from mdetorch.dtw.recursion import count_spans, softmin

__all__ = ["compute_discriminant", "count_spans", "load_kernel", "softmin"]
