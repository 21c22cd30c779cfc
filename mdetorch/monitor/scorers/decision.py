"""The decision of the normal-only and open-set monitors: one anomaly score against one threshold.

    novelty = max(transient novelty of the sound that a frame belongs to, long-term novelty of the window around it)

A frame is `irregular` where its novelty exceeds the threshold. An event whose own novelty is below the threshold gets
the class that its frames vote for. So a machine fault, or an unknown sound that overlaps a known one, is reported in
addition to the class.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.frame_ops import apply_max_filter

DECISION_RADIUS = 2  # the frames on either side that `decide_frames` reads


class FrameScores(NamedTuple):
    """Frame-level evidence. Each field is [batch, frame], except for `votes`, which is [event class, batch, frame].

    Attributes:
        activity_logit: Positive within any event.
        votes: Positive for the event's class.
        event_novelty: The novelty of the whole event.
        transient_novelty: The higher of that and the novelty of a few frames. It is very low between events.
        known_class_mask: 1 near a frame that some class's detector accepts.
    """

    activity_logit: Tensor
    votes: Tensor
    event_novelty: Tensor
    transient_novelty: Tensor
    known_class_mask: Tensor


class Decisions(NamedTuple):
    """Scores of the `event_classes` and of `irregular`, which are positive where active, and the anomaly score."""

    event_classes: Tensor
    irregular: Tensor
    novelty: Tensor


def decide_frames(frames: FrameScores, long_term_novelty: Tensor, threshold: Tensor) -> Decisions:
    """Combine frame-level and long-term evidence, and compare it with `threshold`."""
    novelty = torch.maximum(frames.transient_novelty, long_term_novelty)
    class_scores = torch.minimum(frames.votes, threshold - frames.event_novelty)
    class_scores = _restrict_to_events(class_scores, frames.activity_logit)

    # The score of `irregular` is novelty minus the threshold, adjusted to cross zero at an event's boundary.
    bounded = _restrict_to_events((frames.transient_novelty - threshold)[None], frames.activity_logit)[0]
    has_same_sign = (bounded > 0) == (novelty > threshold)
    uses_bounded = (apply_max_filter(bounded, 1) > 0) & has_same_sign & (long_term_novelty <= threshold)
    return Decisions(class_scores, torch.where(uses_bounded, bounded, novelty - threshold), novelty)


def _restrict_to_events(scores: Tensor, activity_logit: Tensor) -> Tensor:
    """Cap `scores` by `activity_logit`. Frames next to an event are scaled alike, which preserves the zero crossing."""
    scores = torch.minimum(activity_logit, scores)
    ratio = nn.functional.pad(scores.clamp_min(0.0) / activity_logit.clamp_min(1e-6), [1, 1])
    neighbour_ratio = torch.maximum(ratio[..., :-2], ratio[..., 2:])
    return torch.where((activity_logit < 0) & (neighbour_ratio > 0), activity_logit * neighbour_ratio, scores)
