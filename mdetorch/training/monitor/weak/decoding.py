"""Decoding of a trained tagger's frame probabilities into events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.events import Event
from mdetorch.io.corpus import Recording
from mdetorch.training.monitor.data.runs import find_runs
from mdetorch.training.monitor.weak.bags import ABSENT, POSSIBLE, BagDataset
from mdetorch.training.monitor.weak.config import WeakConfig
from mdetorch.training.monitor.weak.tagger import CONTEXT_FRAMES, ChunkPrediction, Tagger

SCORE_FRAMES = 5  # an event's score is its highest mean probability over this many frames, so that no outlier sets it


class Candidates(NamedTuple):
    """The events of one recording with a score of at least `monitor.weak.sure`, and those with a lower score."""

    confident: list[Event]
    uncertain: list[Event]


class _ClassTemplates(NamedTuple):
    """Band `weights` [class, band], and each class's typical level [class, 1] under those weights."""

    weights: Tensor
    typical_levels: Tensor


def decode_candidates(
    recordings: Sequence[Recording], dataset: BagDataset, tagger: Tagger, config: WeakConfig
) -> list[Candidates]:
    """Return the candidate events inside the weak labels of each recording, with scores from 0 to 1."""
    templates = _estimate_templates(dataset, tagger)
    fragments: list[list[Event]] = [[] for _ in recordings]
    for chunk in dataset.chunks:
        prediction = tagger.predict_chunk(dataset, chunk)
        active_masks = _find_active_frames(prediction, templates, config)
        scores = nn.functional.avg_pool1d(
            prediction.probabilities, SCORE_FRAMES, stride=1, padding=SCORE_FRAMES // 2, count_include_pad=False
        )
        for label, active_mask, class_scores in zip(dataset.classes, active_masks, scores, strict=True):
            for run in find_runs(active_mask):
                onset = (chunk.start + run.start) * dataset.hop_seconds
                offset = min((chunk.start + run.stop) * dataset.hop_seconds, recordings[chunk.recording_index].duration)
                score = float(class_scores[run.start : run.stop].max())
                fragments[chunk.recording_index].append(Event(onset, offset, label, score))

    max_gaps = _estimate_max_gaps(recordings, dataset.classes, config.gap_seconds)
    candidates = []
    for recording_fragments in fragments:
        # A run may continue in the next chunk, so fragments are joined before thresholding.
        events = _merge_events(recording_fragments, max_gaps=dict.fromkeys(dataset.classes, 0.0))
        confident = _merge_events([event for event in events if event.score >= config.sure], max_gaps)
        candidates.append(Candidates(confident, uncertain=[event for event in events if event.score < config.sure]))
    return candidates


def _find_active_frames(prediction: ChunkPrediction, templates: _ClassTemplates, config: WeakConfig) -> Tensor:
    """Return a mask [class, frame] of the frames that may belong to an event.

    The tagger's receptive field extends its probabilities past an event's boundaries, so the level in the class's
    bands determines the boundaries.
    """
    levels = templates.weights @ prediction.contrast
    peak_levels = nn.functional.max_pool1d(levels, 2 * CONTEXT_FRAMES + 1, stride=1).maximum(templates.typical_levels)
    exceeds_level = levels[:, CONTEXT_FRAMES:-CONTEXT_FRAMES] > config.edge_share * peak_levels
    return (prediction.states == POSSIBLE) & exceeds_level & (prediction.probabilities > config.unsure)


def _estimate_templates(dataset: BagDataset, tagger: Tagger) -> _ClassTemplates:
    """Weight each band by the rise of its contrast where a class is present, relative to where the class is absent."""
    contrast_sums = torch.zeros(2, len(dataset.classes), dataset.band_count)  # where present, and where absent
    weight_sums = torch.zeros(2, len(dataset.classes), 1)
    for chunk in dataset.chunks:
        contrast, states, probabilities = tagger.predict_chunk(dataset, chunk)
        frame_weights = torch.stack([probabilities * (states >= POSSIBLE), states == ABSENT])
        contrast_sums += frame_weights @ contrast[:, CONTEXT_FRAMES:-CONTEXT_FRAMES].T
        weight_sums += frame_weights.sum(2, keepdim=True)
    present_means, absent_means = contrast_sums / weight_sums.clamp_min(1e-9)
    weights = (present_means - absent_means).clamp_min(0).square() / (absent_means + 0.1)
    return _ClassTemplates(weights, typical_levels=(weights * present_means).sum(1, keepdim=True))


def _estimate_max_gaps(recordings: Sequence[Recording], classes: Sequence[str], limit: float) -> dict[str, float]:
    """Return each class's longest gap within an event: `limit`, or half the median gap between its timed events."""
    gaps_by_label = defaultdict(list)
    for recording in recordings:
        for previous, event in pairwise(sorted(recording.events, key=lambda event: (event.label, event.onset))):
            if previous.label == event.label:
                gaps_by_label[event.label].append(event.onset - previous.offset)
    max_gaps = dict.fromkeys(classes, limit)
    for label, gaps in gaps_by_label.items():
        max_gaps[label] = min(limit, float(torch.tensor(gaps).median()) / 2)
    return max_gaps


def _merge_events(events: list[Event], max_gaps: Mapping[str, float]) -> list[Event]:
    """Merge events of one class that are at most its `max_gaps` seconds apart, keeping the highest score."""
    merged: list[Event] = []
    for event in sorted(events, key=lambda event: (event.label, event.onset)):
        if merged and merged[-1].label == event.label and event.onset - merged[-1].offset <= max_gaps[event.label]:
            merged[-1] = merged[-1]._replace(offset=event.offset, score=max(event.score, merged[-1].score))
        else:
            merged.append(event)
    return sorted(merged)
