"""Fits a `BoundaryRefiner`, if the labelled boundaries lie where the envelope crosses a fixed level.

Labels from amplitude-based segmentation tools do.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from mdetorch.monitor.scorers import OpenSetScorer
from mdetorch.monitor.scorers.boundaries import DISABLED_LEVEL, find_crossings
from mdetorch.training.monitor.calibration.examples import compute_segment_features
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, FeatureCache
from mdetorch.training.monitor.data.targets import Targets

CANDIDATE_LEVELS = torch.arange(1.2, 9, 0.1)  # nats above the floor
MAX_ERROR_FRAMES = 0.15  # for a boundary to match a level crossing
MIN_MATCHED_FRACTION = 0.65  # of the boundaries, for a level to be used
MAX_DELAY_FRAMES = 0.25
MIN_BOUNDARY_COUNT = 30  # of onsets, and of offsets
MAX_BOUNDARY_COUNT = 6000  # of both together
PATCH_FRAMES = torch.arange(-2, 4)  # relative to the last frame before a boundary
SEARCH_FRAMES = slice(1, 4)  # of a patch, after which a crossing may lie
NO_CROSSING = 9  # a position outside every patch
ONSET_INDEX = 0
OFFSET_INDEX = 1


class _Boundary(NamedTuple):
    """The `envelope` [subframe, frame] around a boundary, and the boundary's `position` in hops after its frame.

    An offset is reversed in time, so that it looks like an onset. `side` is `ONSET_INDEX` or `OFFSET_INDEX`.
    """

    side: int
    envelope: Tensor
    position: float


class _LevelFit(NamedTuple):
    """The fraction of the boundaries that crossings of `level` match, after their best `delay` in frames."""

    matched_fraction: float
    level: float
    delay: float


def fit_boundary_refiner(scorer: OpenSetScorer, cache: FeatureCache, targets: Targets) -> None:
    """Set the scorer's level and delay for onsets and for offsets. A side with too few boundaries is unchanged."""
    refiner = scorer.frame_scorer.boundary_refiner
    boundaries = list(islice(_iterate_boundaries(scorer, cache, targets), MAX_BOUNDARY_COUNT))
    for side in (ONSET_INDEX, OFFSET_INDEX):
        selected = [boundary for boundary in boundaries if boundary.side == side]
        if len(selected) >= MIN_BOUNDARY_COUNT:
            envelopes = torch.stack([boundary.envelope for boundary in selected])
            positions = torch.tensor([boundary.position for boundary in selected])
            best_fit = max(_evaluate_level(envelopes, positions, level) for level in CANDIDATE_LEVELS)
            refiner.levels[side] = (
                best_fit.level if best_fit.matched_fraction >= MIN_MATCHED_FRACTION else DISABLED_LEVEL
            )
            refiner.delays[side] = best_fit.delay


def _evaluate_level(envelopes: Tensor, positions: Tensor, level: Tensor) -> _LevelFit:
    crossings = find_crossings(envelopes.transpose(0, 1).flatten(1), level, torch.zeros(()))
    crossings = crossings.view(len(envelopes), -1)[:, SEARCH_FRAMES]
    errors = positions - torch.where(crossings > 0, crossings + PATCH_FRAMES[SEARCH_FRAMES], NO_CROSSING).amin(1)
    delay = errors.median().clamp(-MAX_DELAY_FRAMES, MAX_DELAY_FRAMES)
    matched_fraction = ((errors - delay).abs() < MAX_ERROR_FRAMES).float().mean()
    return _LevelFit(float(matched_fraction), float(level), float(delay))


def _iterate_boundaries(scorer: OpenSetScorer, cache: FeatureCache, targets: Targets) -> Iterator[_Boundary]:
    label_indices = range(targets.label_set.first_event_index, len(targets.label_set.labels))
    intervals = torch.cat([torch.zeros(0, 2), *(targets.get_intervals(index) for index in label_indices)])
    for segment in cache.iterate_segments(scorer.left_context, cache.extractor.lag + scorer.lag):
        in_segment = (intervals >= segment.rows[0]) & (intervals < segment.rows[-1] + ROWS_PER_FRAME)
        if not in_segment.any():
            continue
        envelope = compute_segment_features(scorer, segment).frames.envelope[0, :, : segment.frame_count]
        times = segment.start + (intervals[in_segment] - segment.rows[0]) / ROWS_PER_FRAME
        _, sides = in_segment.nonzero(as_tuple=True)
        for time, side in zip(times.tolist(), sides.tolist(), strict=True):
            frame, position = divmod(time, 1)
            frames = int(frame) + PATCH_FRAMES
            if frames[0] < 0 or frames[-1] >= segment.frame_count:
                continue
            if side == ONSET_INDEX:
                yield _Boundary(side, envelope[:, frames], position)
            else:
                yield _Boundary(side, envelope[:, frames].flip([0, 1]), 1 - position)
