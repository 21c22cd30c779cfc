"""Set operations on time intervals. Their cost depends on the number of intervals, not on the duration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Interval(NamedTuple):
    """The half-open interval [`start`, `stop`)."""

    start: float
    stop: float


@dataclass(frozen=True, eq=False)
class IntervalSet:
    """An immutable set of disjoint half-open intervals, with union `|`, intersection `&` and difference `-`.

    `edges` is strictly increasing and alternates between starts and stops. It is int64 if all bounds are integers
    (ticks or samples), and float64 otherwise (seconds). Set operations only compare bounds, so they never round.
    Iteration yields each `Interval` in order. `IntervalSet()` is the empty set.
    """

    edges: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def from_bounds(cls, starts: ArrayLike, stops: ArrayLike) -> IntervalSet:
        """Return the union of intervals that may overlap or touch. Those with `stop <= start` are empty."""
        starts = _to_bounds_array(starts)
        stops = _to_bounds_array(stops)
        is_nonempty = starts < stops
        starts = np.sort(starts[is_nonempty])
        stops = np.sort(stops[is_nonempty])
        points = np.union1d(starts, stops)
        is_inside = starts.searchsorted(points, "right") > stops.searchsorted(points, "right")
        return cls._from_membership(points, is_inside)

    @classmethod
    def from_pairs(cls, pairs: Iterable[Sequence[Any]] | np.ndarray) -> IntervalSet:
        """Return the union of rows that begin with a start and a stop: tuples, events or an array [interval, 2]."""
        if isinstance(pairs, np.ndarray) and pairs.ndim == 2:
            return cls.from_bounds(pairs[:, 0], pairs[:, 1])
        rows = list(pairs)
        return cls.from_bounds([row[0] for row in rows], [row[1] for row in rows])

    @classmethod
    def union(cls, interval_sets: Iterable[IntervalSet]) -> IntervalSet:
        """Return the union of any number of sets."""
        edges = np.concatenate([cls().edges, *(interval_set.edges for interval_set in interval_sets)])
        return cls.from_bounds(edges[::2], edges[1::2])

    @classmethod
    def _from_membership(cls, points: np.ndarray, is_inside: np.ndarray) -> IntervalSet:
        """Build a set from sorted `points`, where `is_inside[i]` holds from `points[i]` to the next point."""
        return cls(points[np.diff(is_inside, prepend=False)])

    def _combine(self, other: IntervalSet, operator: np.ufunc) -> IntervalSet:
        points = np.union1d(self.edges, other.edges)
        return self._from_membership(points, operator(self.contains(points), other.contains(points)))

    def __and__(self, other: IntervalSet) -> IntervalSet:
        return self._combine(other, np.logical_and)

    def __or__(self, other: IntervalSet) -> IntervalSet:
        return self._combine(other, np.logical_or)

    def __sub__(self, other: IntervalSet) -> IntervalSet:
        return self._combine(other, np.greater)

    def __len__(self) -> int:
        return len(self.edges) // 2

    def __iter__(self) -> Iterator[Interval]:
        return map(Interval, self.starts.tolist(), self.stops.tolist(), strict=True)

    @property
    def starts(self) -> np.ndarray:
        return self.edges[::2]

    @property
    def stops(self) -> np.ndarray:
        return self.edges[1::2]

    @property
    def length(self) -> float:
        """The total length of the intervals. It is an `int` if the bounds are integers."""
        return (self.stops - self.starts).sum().item()

    def contains(self, points: ArrayLike) -> np.ndarray:
        """Return a boolean mask of the `points` that are in the set."""
        return self.edges.searchsorted(np.asarray(points), "right") % 2 == 1

    def clip(self, start: float, stop: float) -> IntervalSet:
        """Return the part of the set that is in [`start`, `stop`)."""
        return self & IntervalSet.from_bounds([start], [stop])

    def complement(self, start: float, stop: float) -> IntervalSet:
        """Return the part of [`start`, `stop`) that is not in the set."""
        return IntervalSet.from_bounds([start], [stop]) - self

    def merge_gaps(self, max_gap: float) -> IntervalSet:
        """Merge neighbouring intervals that are at most `max_gap` apart."""
        keep_mask = np.ones(len(self.edges), bool)
        keep_mask[1:-1] = np.repeat(self.starts[1:] - self.stops[:-1] > max_gap, 2)
        return IntervalSet(self.edges[keep_mask])

    def compute_overlap(self, starts: ArrayLike, stops: ArrayLike) -> np.ndarray:
        """Return the length of the set within each query interval [`starts[i]`, `stops[i]`), as float64."""
        starts = np.asarray(starts)
        stops = np.asarray(stops)
        if not self:
            return np.zeros(starts.shape)
        length_before_edge = np.zeros_like(self.edges)
        length_before_edge[1::2] = self.stops - self.starts
        length_before_edge = length_before_edge.cumsum()
        return np.interp(stops, self.edges, length_before_edge) - np.interp(starts, self.edges, length_before_edge)

    def to_segment_indices(self, segment_length: float) -> IntervalSet:
        """Divide time into segments of `segment_length`, and return the indices of those that the set intersects."""
        first_indices = self.starts // segment_length
        stop_indices = -(-self.stops // segment_length)
        return IntervalSet.from_bounds(first_indices.astype(np.int64), stop_indices.astype(np.int64))


def _to_bounds_array(bounds: ArrayLike) -> np.ndarray:
    """Convert to int64 or float64. Empty input is int64, so that it does not promote another set to float."""
    array = np.asarray(bounds)
    is_integer = array.dtype.kind in "iu" or not array.size
    return array.astype(np.int64 if is_integer else np.float64, copy=False)
