"""Samples the examples of each memory bank's descriptor from the normal training audio."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import Features, StreamState, subtract_floor
from mdetorch.features.frame_ops import sum_windows
from mdetorch.monitor import LabelSet
from mdetorch.monitor.network import Network, split_margins
from mdetorch.monitor.scorers import NoveltyScorer
from mdetorch.novelty import BankGroup, BankKey, NoveltyConfig, TransientNovelty
from mdetorch.novelty.fitting import BankSpec, Examples
from mdetorch.novelty.long_term import WindowDescriptors
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, CachedSegment, FeatureCache
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.module import Batch

CANDIDATE_COUNT = 8000  # expected points per descriptor; a bank stores a subset, and its scale comes from all
MAX_FOLD_COUNT = 12
AUGMENTED_BATCH_COUNT = 20
EMBEDDING_KEY = BankKey(BankGroup.EMBEDDING, "embedding")
RISE_KEY = BankKey(BankGroup.TRANSIENT, "rise")
SPECTRUM_KEY = BankKey(BankGroup.TRANSIENT, "spectrum")
FRAME_BANK_GROUPS = frozenset({BankGroup.EMBEDDING, BankGroup.TRANSIENT})


class Candidates(NamedTuple):
    """One segment's `points` [n, dimension] for the bank `key`. The other tensors are [n].

    `probabilities` sums to about 1 over all segments. `groups` is as in `Examples`, and `support` is the number of
    blocks that a point is based on.
    """

    key: BankKey
    points: Tensor
    probabilities: Tensor
    groups: Tensor
    support: Tensor


class BankSample(NamedTuple):
    """The examples for one memory bank, and how to fit it."""

    examples: Examples
    spec: BankSpec


class SegmentFeatures(NamedTuple):
    """A segment's `frames`, in whole blocks and without lag, and its `windows`, `scorer.long_term.lag` blocks late."""

    frames: Features
    windows: WindowDescriptors


class _SampledPoints(NamedTuple):
    """Candidates in order of increasing `priorities` are a weighted random sample."""

    priorities: Tensor
    points: Tensor
    folds: Tensor
    groups: Tensor
    support: Tensor


type FrameDescriber = Callable[[CachedSegment, Features, Targets], list[Candidates]]


def sample_examples(
    scorer: NoveltyScorer, describe_frames: FrameDescriber, cache: FeatureCache, targets: Targets, config: NoveltyConfig
) -> dict[BankKey, BankSample]:
    """Sample examples for the long-term banks, and for those of `describe_frames`. A bank without any is omitted."""
    block_probabilities = _compute_block_probabilities(cache, targets, config.long_term.radius)
    parts_by_key = defaultdict(list)
    for fold, segment in iterate_folds(scorer, cache, targets):
        features = compute_segment_features(scorer, segment)
        window_candidates = _describe_windows(scorer, segment, features.windows, block_probabilities)
        for candidates in [*window_candidates, *describe_frames(segment, features.frames, targets)]:
            priorities = torch.rand(len(candidates.points)) / candidates.probabilities
            folds = torch.full_like(candidates.groups, fold)
            part = _SampledPoints(priorities, candidates.points, folds, candidates.groups, candidates.support)
            parts_by_key[candidates.key].append([column[priorities < CANDIDATE_COUNT] for column in part])
    samples = {}
    for key, parts in parts_by_key.items():
        sampled = _SampledPoints(*map(torch.cat, zip(*parts, strict=True)))
        if len(sampled.points):
            spec = _create_bank_spec(key, float(sampled.support.median()), config)
            order = sampled.priorities.argsort()
            order = order[2 * sampled.support[order] >= spec.support]
            samples[key] = BankSample(Examples(sampled.points, sampled.folds, sampled.groups).select(order), spec)
    return samples


def iterate_folds(scorer: NoveltyScorer, cache: FeatureCache, targets: Targets) -> Iterator[tuple[int, CachedSegment]]:
    """Yield each segment's fold, and the segment with the context that `scorer` needs.

    More than `MAX_FOLD_COUNT` folds are merged. Adjacent folds are the most correlated, so they are merged first,
    unless there are events: one merged fold could then hold all of a class.
    """
    fold_count = len(targets.fold_starts)
    for segment in cache.iterate_segments(scorer.left_context, cache.extractor.lag + scorer.lag, targets.fold_starts):
        fold = int(targets.get_fold_indices(segment.rows[0] + cache.rows_per_block - 1))
        if targets.has_events:
            yield fold % MAX_FOLD_COUNT, segment
        else:
            yield fold * min(fold_count, MAX_FOLD_COUNT) // fold_count, segment


def compute_segment_features(scorer: NoveltyScorer, segment: CachedSegment) -> SegmentFeatures:
    """Run the stateful stages of feature extraction on `segment`, as a stream of its own."""
    extractor = segment.extractor
    state = StreamState.create()
    features = extractor.track_floor(segment.pad_features(scorer.long_term_lag), state)
    assert features.blocks is not None
    frames = slice(extractor.lag, extractor.lag + segment.block_count * extractor.step_frames)
    aligned_features = Features(
        log_bands=features.log_bands[..., frames],
        floor=features.floor[..., frames],
        envelope=features.envelope[..., frames],
        valid_mask=features.valid_mask[..., frames],
        imputed_mask=features.imputed_mask[..., frames],
    )
    return SegmentFeatures(aligned_features, scorer.long_term.describe_windows(features.blocks, state))


def describe_embeddings(
    network: Network, segment: CachedSegment, features: Features, targets: Targets
) -> list[Candidates]:
    """Return the embedding of each frame. If there are events, only they determine the bank's scale."""
    first_frame = max(0, segment.start - network.left_context)
    inputs = subtract_floor(features.log_bands, features.floor)[..., first_frame : segment.frame_count]
    points = network.embed(inputs)[0].T[segment.start - first_frame : segment.stop - first_frame]
    if targets.has_events:
        in_event = targets.get_labels(segment.rows).in_any_event
        groups = torch.where(in_event, targets.get_interval_indices(segment.rows), -1)
    else:
        groups = segment.rows // segment.extractor.step_frames
    probabilities = _compute_frame_probabilities(segment, features, targets)
    return [Candidates(EMBEDDING_KEY, points, probabilities, groups, torch.ones(len(points)))]


def describe_transients(
    transient: TransientNovelty, segment: CachedSegment, features: Features, targets: Targets
) -> list[Candidates]:
    """Return both transient descriptors of every `transient.config.frames` frames."""
    size = transient.config.frames
    frames = slice(segment.start, segment.stop + -segment.stop % size)
    descriptors = transient.describe_segments(
        features.log_bands[..., frames], features.floor[..., frames], features.valid_mask[..., frames]
    )
    probabilities = size * _compute_frame_probabilities(segment, features, targets)[::size] * descriptors.valid_mask[0]
    groups = segment.rows[::size]
    support = torch.ones(len(groups))
    return [
        Candidates(RISE_KEY, descriptors.rise[0], probabilities, groups, support),
        Candidates(SPECTRUM_KEY, descriptors.spectrum[0], probabilities, groups, support),
    ]


def sample_augmented_embeddings(
    network: Network, sample_batch: Callable[[], Batch], label_set: LabelSet, count: int
) -> Tensor:
    """Return embeddings [count, width] of augmented events, from crops that have no synthetic anomaly."""
    parts = []
    for _ in range(AUGMENTED_BATCH_COUNT):
        batch = sample_batch()
        assert batch.weight is not None
        labels = split_margins(batch.present.transpose(0, 1))
        in_event = labels.classes[label_set.first_event_index :].any(0)
        is_usable = batch.weight[:, 0] > 0
        has_anomaly = labels.unknown.any(1, keepdim=True)
        parts.append(network.embed(batch.features).mT[in_event & is_usable & ~has_anomaly])
    points = torch.cat(parts)
    return points[torch.randperm(len(points))[:count]]


def _create_bank_spec(key: BankKey, median_support: float, config: NoveltyConfig) -> BankSpec:
    resolution = getattr(config.banks.resolution, key.descriptor)
    if key.group is BankGroup.EMBEDDING:
        return BankSpec("neighbour", config.banks.frame_size, resolution)
    if key.group is BankGroup.TRANSIENT:
        return BankSpec("full" if key == SPECTRUM_KEY else "diagonal", config.banks.frame_size, resolution)
    if key.group is BankGroup.LEVEL:
        return BankSpec("diagonal", config.banks.long_term_size, resolution)
    max_support = config.banks.floor_support_blocks if key.group is BankGroup.FLOOR else config.long_term.radius + 1
    return BankSpec("diagonal", config.banks.long_term_size, resolution, min(max_support, median_support))


def _compute_block_probabilities(cache: FeatureCache, targets: Targets, radius: int) -> dict[BankGroup, Tensor]:
    """Return each long-term group's sampling probabilities [block]: 0 where its descriptors would not be normal."""
    floor = cache.noise_floor.config
    mask_parts = defaultdict(list)
    partly_normal_parts = []
    for recording_rows in filter(None, cache.recording_rows):
        block_starts = torch.arange(recording_rows.start, recording_rows.stop, cache.rows_per_block)
        rows = block_starts[:, None] + torch.arange(0, cache.rows_per_block, ROWS_PER_FRAME)
        labels = targets.get_labels(rows.clamp_max(recording_rows.stop - 1))
        is_normal_frame = labels.usable & ~labels.irregular
        is_excluded = ~is_normal_frame.all(1)
        is_masked = is_excluded
        if targets.label_set.has_background:
            is_masked = is_excluded | ~labels.background.all(1)
        excluded_floor_blocks = _count_neighbours(is_excluded, floor.past_blocks, floor.future_blocks)
        mask_parts[BankGroup.WINDOW].append(_count_neighbours(is_masked, radius, radius) == 0)
        mask_parts[BankGroup.SUBWINDOW].append(_count_neighbours(is_masked, 0, radius) == 0)
        mask_parts[BankGroup.FLOOR].append(~is_excluded & (excluded_floor_blocks < 2))
        mask_parts[BankGroup.LEVEL].append(_count_neighbours(is_excluded, radius, radius) == 0)
        partly_normal_parts.append(is_normal_frame.any(1))
    masks = {group: torch.cat(parts) for group, parts in mask_parts.items()}
    is_partly_normal = torch.cat(partly_normal_parts)
    for group in (BankGroup.FLOOR, BankGroup.LEVEL):  # these are robust to short sounds, however frequent
        if masks[group].sum() <= is_partly_normal.sum() / 4:
            masks[group] = is_partly_normal
    return {group: mask / mask.sum().clamp_min(1) for group, mask in masks.items()}


def _count_neighbours(mask: Tensor, left_context: int, right_context: int) -> Tensor:
    """Count the true values of `mask` [block] in a window around each block."""
    return sum_windows(nn.functional.pad(mask, [left_context, right_context]), left_context + right_context + 1)


def _describe_windows(
    scorer: NoveltyScorer,
    segment: CachedSegment,
    windows: WindowDescriptors,
    block_probabilities: dict[BankGroup, Tensor],
) -> Iterator[Candidates]:
    block_indices = (segment.rows // (ROWS_PER_FRAME * scorer.block_frames)).unique()
    start = segment.start // scorer.block_frames + scorer.long_term.lag
    blocks = slice(start, start + len(block_indices))
    descriptors_by_group = {
        BankGroup.WINDOW: windows.window,
        BankGroup.SUBWINDOW: windows.subwindow,
        BankGroup.FLOOR: windows.floor,
        BankGroup.LEVEL: windows.level,
    }
    for group, descriptors in descriptors_by_group.items():
        support = descriptors.support[0, blocks]
        probabilities = block_probabilities[group][block_indices] * (support > 0)
        for name, points in descriptors.points.items():
            yield Candidates(BankKey(group, name), points[0, blocks], probabilities, block_indices, support)


def _compute_frame_probabilities(segment: CachedSegment, features: Features, targets: Targets) -> Tensor:
    """Return sampling probabilities [frame] that weight each class by the square root of its duration."""
    labels = targets.get_labels(segment.rows)
    frame_counts = targets.class_row_counts.float() / ROWS_PER_FRAME
    class_probabilities = frame_counts.sqrt() / frame_counts.sqrt().sum() / frame_counts.clamp_min(1)
    is_normal = labels.usable & ~labels.irregular
    valid_mask = features.valid_mask[0, 0, segment.start : segment.stop]
    return (labels.classes * class_probabilities).amax(1) * is_normal * valid_mask
