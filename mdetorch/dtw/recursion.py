"""Equation 6 in plain torch: the reference implementation, which also runs on GPUs and in exported models.

A path starts in the first state and ends in the last. At each frame it stays or advances by one state:

    C[u, l] = softmin, over the paths through frames u .. u+l-1, of the summed distances
    g[t]    = softmin of C[u, l] / l, over the spans with t-before <= u <= t <= u+l-1 <= t+after

The recursion operates on scores, -distance / gamma, whose soft maximum is a log-sum-exp. Subtracting the log of the
number of terms turns each sum into the mean that `softmin` defines.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

IMPOSSIBLE_SCORE = -1e30  # finite, because the difference of two infinities would put NaN in the gradient


def softmin(values: Tensor, dim: int, gamma: float) -> Tensor:
    """Compute -gamma log mean exp(-values / gamma) along `dim`: the minimum at gamma 0, and the mean as gamma grows."""
    count = int(values.shape[dim])
    if gamma == 0 or count == 1:
        return values.amin(dim)
    return -gamma * (torch.logsumexp(values / -gamma, dim) - math.log(count))


def compute_discriminant_torch(distances: Tensor, before: int, after: int, gamma: float) -> Tensor:
    """Map `distances` [..., state, frame] to the discriminant [..., frame] in O(frames * states * (before + after))."""
    if before > after:  # solve the same problem with time and states reversed
        return compute_discriminant_torch(distances.flip(-2, -1), after, before, gamma).flip(-1)
    is_soft = gamma > 0
    span_scores = _compute_span_scores(to_scores(distances, gamma), before, after, is_soft)
    block_scores = _reduce_spans(span_scores, before, after, is_soft)
    return to_distances(block_scores, int(distances.shape[-2]), before, after, gamma).to(distances.dtype)


def to_scores(distances: Tensor, gamma: float) -> Tensor:
    """Convert `distances` to scores, -distance / gamma (-distance at gamma 0), in at least float32 precision."""
    return distances.to(torch.promote_types(distances.dtype, torch.float32)) / (-gamma if gamma > 0 else -1.0)


def to_distances(block_scores: Tensor, state_count: int, before: int, after: int, gamma: float) -> Tensor:
    """Convert `block_scores` [..., frame] back to distances, which are infinite where a block contains no span."""
    frame_count = block_scores.shape[-1]
    frame_indices = torch.arange(frame_count, device=block_scores.device)
    start_counts = (frame_indices + 1).clamp_max(before + 1)
    end_counts = (frame_count - frame_indices).clamp_max(after + 1)
    span_counts = count_spans(start_counts, end_counts, state_count)
    if gamma > 0:
        distances = -gamma * (block_scores - span_counts.clamp_min(1).to(block_scores.dtype).log())
    else:
        distances = -block_scores
    return distances.masked_fill(span_counts == 0, math.inf)


def count_spans(start_counts: Tensor, end_counts: Tensor, state_count: int) -> Tensor:
    """Count the spans that contain a frame and are at least `state_count` frames long.

    `start_counts` and `end_counts` are the numbers of frames, including that frame, where a span may start and end.
    """
    span_counts = start_counts * end_counts
    for offset in range(state_count - 1):
        span_counts = span_counts - (start_counts > offset) * end_counts.clamp_max(state_count - 1 - offset)
    return span_counts


def _compute_span_scores(scores: Tensor, before: int, after: int, is_soft: bool) -> list[Tensor]:
    """Compute C[u, l] / l as scores: one tensor per length l >= 1, over the starts u from -before to the last frame."""
    state_count = int(scores.shape[-2])
    start_count = scores.shape[-1] + before
    scores = pad(scores, [before, before + after], value=IMPOSSIBLE_SCORE)
    path_scores = scores[..., :1, :start_count]  # one row per state that is reachable at the current length
    # A span needs one frame per state.
    span_scores = [path_scores[..., 0, :] + (0.0 if state_count == 1 else IMPOSSIBLE_SCORE)]
    log_path_count = 0.0  # there are (length - 1) choose (state_count - 1) paths
    for length in range(2, before + after + 2):
        rows = [path_scores[..., :1, :]]
        if length > 2 and state_count > 1:  # stay or advance
            rows.append(_merge_scores(path_scores[..., 1:, :], path_scores[..., :-1, :], is_soft))
        if length <= state_count:
            rows.append(path_scores[..., -1:, :])
        path_scores = torch.cat(rows, -2) + scores[..., :length, :].narrow(-1, length - 1, start_count)
        if is_soft and length > state_count:
            log_path_count += math.log((length - 1) / (length - state_count))
        if length >= state_count:
            span_scores.append((path_scores[..., -1, :] - log_path_count) / length)
        else:
            span_scores.append(span_scores[0])
    return span_scores


def _reduce_spans(span_scores: list[Tensor], before: int, after: int, is_soft: bool) -> Tensor:
    """Merge the spans that contain each frame. `span_scores` is overwritten.

    The spans that start `offset` frames earlier are `span_scores[offset .. offset + after]`. Since before <= after,
    each such range contains index `after`, so one scan down from there and one scan up give every range.
    """
    for index in range(after - 1, -1, -1):
        span_scores[index] = _merge_scores(span_scores[index], span_scores[index + 1], is_soft)
    for index in range(after + 2, len(span_scores)):
        span_scores[index] = _merge_scores(span_scores[index], span_scores[index - 1], is_soft)
    frame_count = span_scores[0].shape[-1] - before
    lower = [span_scores[offset].narrow(-1, before - offset, frame_count) for offset in range(before + 1)]
    upper = [span_scores[offset + after].narrow(-1, before - offset, frame_count) for offset in range(1, before + 1)]
    partial_scores = torch.stack(lower + upper)
    return partial_scores.logsumexp(0) if is_soft else partial_scores.amax(0)


def _merge_scores(first: Tensor, second: Tensor, is_soft: bool) -> Tensor:
    """Compute the soft or hard maximum of the scores of two alternatives."""
    if not is_soft:
        return torch.maximum(first, second)
    if torch.compiler.is_exporting():  # ONNX translates logaddexp to log(exp + exp), which overflows
        return torch.maximum(first, second) + softplus(-(first - second).abs())
    return torch.logaddexp(first, second)
