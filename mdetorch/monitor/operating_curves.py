"""Each class's precision and recall at a range of thresholds, measured on held-out audio."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.confidence import compute_binomial_interval

# The thresholds are symmetric about 0: evenly spaced up to LINEAR_RANGE, and geometrically from there.
THRESHOLDS_PER_SIDE = 24
LINEAR_RANGE = 0.5
MAX_THRESHOLD = 32.0

type Metric = Literal["precision", "recall"]


class OperatingPoint(NamedTuple):
    """A class's event counts at one threshold. A matched event has an IoU above 0.5 with a reference event."""

    threshold: float
    matched: int
    detected: int
    reference: int

    def get_denominator(self, metric: Metric) -> int:
        return self.detected if metric == "precision" else self.reference

    def compute_metric(self, metric: Metric) -> float:
        return self.matched / max(1, self.get_denominator(metric))

    def format_metric(self, metric: Metric) -> str:
        total = self.get_denominator(metric)
        low, high = compute_binomial_interval(self.matched, total)
        details = f"{self.matched} of {total}; 95% interval {low:.0%} to {high:.0%}"
        return f"{metric} {self.compute_metric(metric):.0%} ({details})"


class PrecisionRecallCurves(nn.Module):
    """`counts` [class, threshold, 3] has the matched, detected and reference events. It is 0 until measured."""

    thresholds: Tensor
    counts: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        fractions = torch.arange(-THRESHOLDS_PER_SIDE, THRESHOLDS_PER_SIDE + 1) / THRESHOLDS_PER_SIDE
        steps = fractions * torch.tensor(MAX_THRESHOLD / LINEAR_RANGE).asinh()
        self.register_buffer("thresholds", (LINEAR_RANGE * steps.sinh()).round(decimals=2))
        self.register_buffer("counts", torch.zeros(class_count, len(steps), 3, dtype=torch.int32))

    def select_point(self, class_index: int, metric: Metric, target: float) -> OperatingPoint | None:
        """Return the point that is best in the other metric among those where `metric` reaches `target`.

        A threshold on the side of 0 that lowers `metric` qualifies only if the whole confidence interval reaches
        `target`. Ties go to the threshold nearest 0. If no point reaches `target`, the one with the highest lower
        bound is returned. A class that was never detected has no point.
        """
        rows = zip(self.thresholds.tolist(), self.counts[class_index].tolist(), strict=True)
        points = [OperatingPoint(round(threshold, 2), *counts) for threshold, counts in rows]
        points = sorted((point for point in points if point.matched), key=lambda point: abs(point.threshold))
        other_metric: Metric = "recall" if metric == "precision" else "precision"
        safe_sign = 1 if metric == "precision" else -1
        lower_bounds = {
            point: compute_binomial_interval(point.matched, point.get_denominator(metric))[0] for point in points
        }
        safe_points = [point for point in points if safe_sign * point.threshold >= 0 or lower_bounds[point] >= target]
        points = safe_points or points
        if candidates := [point for point in points if point.compute_metric(metric) >= target]:
            return max(candidates, key=lambda point: (point.compute_metric(other_metric), point.compute_metric(metric)))
        return max(points, key=lambda point: (lower_bounds[point], point.compute_metric(other_metric)), default=None)


class Selection(NamedTuple):
    """A message about a selected threshold, and whether the held-out events support the target."""

    message: str
    is_supported: bool


def describe_selection(label: str, point: OperatingPoint | None, metric: Metric, target: float) -> Selection:
    request = f"a {metric} of {100 * target:g}%"
    if point is None:
        message = f"{label}: no held-out event was detected, so {request} cannot be set. Its threshold is unchanged."
        return Selection(message, False)
    result = f"threshold {point.threshold:g} gave {point.format_metric('precision')}"
    result += f" and {point.format_metric('recall')}"
    if point.compute_metric(metric) < target:
        message = f"{label}: no threshold reached {request} on held-out audio. The nearest is used: {result}."
        return Selection(message, False)
    total = point.get_denominator(metric)
    if compute_binomial_interval(total, total)[0] < target:  # the lower bound even without a single error
        return Selection(f"{label}: the held-out events are too few to support {request}: {result}.", False)
    return Selection(f"{label}: on held-out audio, {result}.", True)
