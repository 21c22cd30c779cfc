"""Segmental k-means and minimum-error thresholds, which initialize MDE training (Watanabe et al., section 4.2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

ITERATION_COUNT = 10


class KMeansResult(NamedTuple):
    """`centres` [state, kernel, dimension], and the mean squared distance of the aligned frames from them."""

    centres: Tensor
    mean_distance: float


def fit_segmental_kmeans(segments: list[Tensor], state_count: int, kernel_count: int) -> KMeansResult:
    """Alternate k-means and left-to-right alignment on `segments`, each [frame >= state_count, dimension]."""
    lengths = torch.tensor([len(segment) for segment in segments])
    frames = nn.utils.rnn.pad_sequence(segments, batch_first=True)
    frame_indices = torch.arange(frames.shape[1])
    valid_mask = frame_indices < lengths[:, None]
    path = frame_indices * state_count // lengths[:, None]
    centres = torch.stack(
        [_sample_points(frames[valid_mask & (path == state)], kernel_count) for state in range(state_count)]
    )
    for _ in range(ITERATION_COUNT):
        for state in range(state_count):
            centres[state] = _update_centres(frames[valid_mask & (path == state)], centres[state])
        kernel_distances = torch.cdist(frames, centres.flatten(0, 1)).square()
        distances = kernel_distances.unflatten(2, [state_count, kernel_count]).amin(3)
        path = align_states(distances, lengths)
    return KMeansResult(centres, float(distances.gather(2, path[..., None])[valid_mask].mean()))


def align_states(distances: Tensor, lengths: Tensor) -> Tensor:
    """Return the cheapest left-to-right state path [segment, frame] through `distances` [segment, frame, state]."""
    segment_count, frame_count, state_count = distances.shape
    cost = nn.functional.pad(distances[:, 0, :1], [0, state_count - 1], value=torch.inf)
    transition_mask = torch.zeros(segment_count, frame_count, state_count, dtype=torch.bool)
    for frame in range(1, frame_count):
        transition_cost = nn.functional.pad(cost[:, :-1], [1, 0], value=torch.inf)
        transition_mask[:, frame] = (transition_cost < cost) & (frame < lengths)[:, None]
        cost = torch.minimum(cost, transition_cost) + distances[:, frame]
    path = torch.full((segment_count, frame_count), state_count - 1)
    for frame in range(frame_count - 1, 0, -1):
        path[:, frame - 1] = path[:, frame] - transition_mask[torch.arange(segment_count), frame, path[:, frame]].long()
    return path


def find_minimum_error_threshold(discriminant: Tensor, present: Tensor) -> float:
    """Return the h that minimizes misses plus false positives of `discriminant < h`. Both inputs are [frame]."""
    values, value_indices = discriminant.unique(return_inverse=True)
    gains = torch.zeros(len(values), dtype=torch.long).index_add(0, value_indices, torch.where(present, 1, -1))
    detected_count = int(nn.functional.pad(gains.cumsum(0), [1, 0]).argmax())
    bounds = torch.cat([values[:1] - 0.02, values, values[-1:] + 0.02])
    return float(bounds[detected_count : detected_count + 2].mean())


def _sample_points(points: Tensor, count: int) -> Tensor:
    """Sample `count` rows of `points`, with repeats only if there are fewer rows than that."""
    return points[torch.randperm(max(len(points), count))[:count] % len(points)]


def _update_centres(points: Tensor, centres: Tensor) -> Tensor:
    """Run one k-means step. A centre that is nearest to no point is unchanged."""
    nearest = torch.cdist(points, centres).argmin(1)
    return centres.scatter_reduce(0, nearest[:, None].expand_as(points), points, "mean", include_self=False)
