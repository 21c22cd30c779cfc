"""Operations along the last (time) axis that hold for any number of frames, in eager mode and in a captured graph."""

from torch import Tensor, nn


def slice_at_lag(frames: Tensor, lag: int, frame_count: int) -> Tensor:
    """Return the `frame_count` frames that end `lag` frames before the end of `frames`."""
    return frames.narrow(-1, frames.shape[-1] - lag - frame_count, frame_count)


def shift_frames(frames: Tensor, shift: int, fill_value: float = 0.0) -> Tensor:
    """Move `frames` later by a positive `shift`, keeping their number."""
    return nn.functional.pad(frames, [shift, 0], value=fill_value)[..., :-shift]


def upsample_frames(frames: Tensor, factor: int) -> Tensor:
    """Repeat each frame `factor` times."""
    return frames.unsqueeze(-1).expand(*frames.shape, factor).flatten(-2)


def sum_windows(frames: Tensor, width: int) -> Tensor:
    """Return the sum over each run of `width` consecutive frames, without padding."""
    return frames.unfold(-1, width, 1).sum(-1)


def apply_max_filter(frames: Tensor, radius: int) -> Tensor:
    """Return the maximum of `frames` [batch, frame] within `radius` of each frame."""
    return nn.functional.max_pool1d(frames[:, None], 2 * radius + 1, 1, radius)[:, 0]
