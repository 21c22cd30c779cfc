"""Segmental k-means and the minimum-error threshold compared with exhaustive search."""

from itertools import combinations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from mdetorch.training.monitor.kmeans import align_states, find_minimum_error_threshold, fit_segmental_kmeans

deterministic = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@deterministic
@given(
    states=st.integers(1, 4), extra_frames=st.lists(st.integers(0, 5), min_size=1, max_size=3), seed=st.integers(0, 999)
)
def test_alignment_matches_exhaustive_search(states, extra_frames, seed):
    lengths = states + torch.tensor(extra_frames)
    distances = torch.rand(len(extra_frames), max(lengths), states, generator=torch.Generator().manual_seed(seed))
    for costs, length, actual in zip(
        distances.tolist(), lengths.tolist(), align_states(distances, lengths), strict=True
    ):
        frames = range(length)
        paths = [[sum(t >= move for move in moves) for t in frames] for moves in combinations(frames[1:], states - 1)]
        assert actual[:length].tolist() == min(paths, key=lambda path: sum(costs[t][path[t]] for t in frames))


@deterministic
@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1, max_size=15))
def test_threshold_minimizes_error_count(frames):
    def count_errors(threshold):
        return sum((value < threshold) != present for value, present in frames)

    values, present = map(torch.tensor, zip(*frames, strict=True))
    assert count_errors(find_minimum_error_threshold(values.float(), present)) == min(
        count_errors(h - 0.5) for h in range(10)
    )


def test_threshold_is_midway_between_separable_classes():
    assert find_minimum_error_threshold(torch.tensor([9.0, 1, 2, 6]), torch.tensor([False, True, True, False])) == 4


def test_kmeans_recovers_states_of_unequal_length():
    expected = torch.tensor([[0.0, 4], [3, 0], [-3, -1]])
    clean = [expected.repeat_interleave(torch.randint(1, 9, (3,)) + torch.tensor([4, 0, 0]), 0) for _ in range(40)]
    centres, distance = fit_segmental_kmeans(
        [segment + 0.1 * torch.randn_like(segment) for segment in clean], state_count=3, kernel_count=1
    )
    assert_close(centres[:, 0], expected, atol=0.03, rtol=0)
    assert distance == pytest.approx(2 * 0.1**2, rel=0.15)


def test_kmeans_assigns_a_kernel_to_each_variant_of_a_state():
    segments = [torch.tensor([[a], [a], [b], [b]]) + 0.01 * torch.randn(4, 1) for a in (0, 2) for b in (10, 13)] * 5
    centres, _ = fit_segmental_kmeans(segments, state_count=2, kernel_count=2)
    assert_close(centres[..., 0].sort().values, torch.tensor([[0.0, 2], [10, 13]]), atol=0.03, rtol=0)


def test_kmeans_accepts_more_kernels_than_frames():
    segment = torch.tensor([[1.0], [5], [9]])
    centres, distance = fit_segmental_kmeans([segment], state_count=3, kernel_count=4)
    assert_close(centres, segment[:, None].expand(3, 4, 1))
    assert distance == 0
