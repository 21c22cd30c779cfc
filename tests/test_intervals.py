"""`IntervalSet`, compared with Python sets of enumerated ticks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdetorch.events import Event
from mdetorch.intervals import IntervalSet

TICKS = range(-10, 31)
# Integer ticks, and float seconds on a grid that is exact in binary. Pairs may be empty or reversed.
UNITS = pytest.mark.parametrize("unit", [1, 0.125])
tick_pairs = st.tuples(st.sampled_from(TICKS), st.sampled_from(TICKS))
tick_pair_lists = st.lists(tick_pairs, max_size=6)
deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def create_set(pairs, unit):
    return IntervalSet.from_pairs((start * unit, stop * unit) for start, stop in pairs)


def enumerate_ticks(pairs):
    return {tick for start, stop in pairs for tick in range(start, stop)}


def assert_has_ticks(interval_set, expected_ticks, unit):
    assert interval_set.contains(np.array(TICKS) * unit).tolist() == [tick in expected_ticks for tick in TICKS]
    assert interval_set.length == len(expected_ticks) * unit
    assert (np.diff(interval_set.edges) > 0).all()
    starts = sorted(tick * unit for tick in expected_ticks if tick - 1 not in expected_ticks)
    stops = sorted((tick + 1) * unit for tick in expected_ticks if tick + 1 not in expected_ticks)
    assert list(interval_set) == list(zip(starts, stops, strict=True))
    assert len(interval_set) == len(starts)


@UNITS
@deterministic
@given(tick_pair_lists, tick_pair_lists)
def test_set_operations_match_enumeration(unit, left_pairs, right_pairs):
    left = create_set(left_pairs, unit)
    right = create_set(right_pairs, unit)
    left_ticks = enumerate_ticks(left_pairs)
    right_ticks = enumerate_ticks(right_pairs)
    assert_has_ticks(left, left_ticks, unit)
    assert_has_ticks(left & right, left_ticks & right_ticks, unit)
    assert_has_ticks(left | right, left_ticks | right_ticks, unit)
    assert_has_ticks(left - right, left_ticks - right_ticks, unit)
    assert_has_ticks(IntervalSet.union([left, right]), left_ticks | right_ticks, unit)


@UNITS
@deterministic
@given(tick_pair_lists, tick_pairs)
def test_clip_complement_and_overlap_match_enumeration(unit, pairs, window):
    interval_set = create_set(pairs, unit)
    ticks = enumerate_ticks(pairs)
    window_ticks = set(range(min(window), max(window)))
    start = min(window) * unit
    stop = max(window) * unit
    assert_has_ticks(interval_set.clip(start, stop), ticks & window_ticks, unit)
    assert_has_ticks(interval_set.complement(start, stop), window_ticks - ticks, unit)
    assert interval_set.compute_overlap([start], [stop]).tolist() == [len(ticks & window_ticks) * unit]


@UNITS
@deterministic
@given(tick_pair_lists, st.integers(0, 8))
def test_merge_gaps_matches_enumeration(unit, pairs, max_gap):
    ticks = enumerate_ticks(pairs)
    close_pairs = [(first, last + 1) for first in ticks for last in ticks if last - first - 1 <= max_gap]
    assert_has_ticks(create_set(pairs, unit).merge_gaps(max_gap * unit), enumerate_ticks(close_pairs), unit)


@UNITS
@deterministic
@given(tick_pair_lists)
def test_segment_indices_match_enumeration(unit, pairs):
    indices = create_set(pairs, unit).to_segment_indices(7 * unit)
    assert_has_ticks(indices, {tick // 7 for tick in enumerate_ticks(pairs)}, 1)


def test_integer_bounds_stay_exact_beyond_float_precision():
    start = 2**60 + 1
    interval_set = IntervalSet.from_pairs([(start, start + 2)]) | IntervalSet.from_pairs([])
    assert list(interval_set - IntervalSet()) == [(start, start + 2)]
    assert isinstance(interval_set.length, int)


def test_float_bounds_are_not_rounded():
    events = [Event(0.1, 0.3, "a"), Event(0.1 + 0.2, 0.7, "b")]
    assert list(IntervalSet.from_pairs(events).complement(0, 1)) == [(0, 0.1), (0.3, 0.1 + 0.2), (0.7, 1)]
