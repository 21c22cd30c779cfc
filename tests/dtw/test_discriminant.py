"""Both implementations of equation 6, compared with an enumeration of every span and path."""

import math
from itertools import combinations
from typing import NamedTuple

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from mdetorch.dtw import softmin
from mdetorch.dtw.fused import compute_discriminant_fused
from mdetorch.dtw.recursion import compute_discriminant_torch

IMPLEMENTATIONS = [compute_discriminant_torch, compute_discriminant_fused]


class Evaluation(NamedTuple):
    value: torch.Tensor
    gradient: torch.Tensor


def compute_reference_softmin(values, gamma):
    minimum = values.min()
    return minimum - gamma * ((minimum - values) / gamma).exp().mean().log() if gamma else minimum


def enumerate_paths(distances, before, after, gamma):
    """Compute equation 6 for `distances` [state, frame] literally, as the paper defines it."""
    state_count, frame_count = distances.shape
    span_means = {}
    for first in range(frame_count):
        for last in range(first + state_count - 1, min(frame_count, first + before + after + 1)):
            span = range(first, last + 1)
            paths = [
                [sum(t >= transition for transition in transitions) for t in span]
                for transitions in combinations(span[1:], state_count - 1)
            ]
            path_sums = distances[torch.tensor(paths), torch.tensor(span)].sum(1)
            span_means[first, last] = compute_reference_softmin(path_sums, gamma) / len(span)
    discriminant = []
    for t in range(frame_count):
        means = [mean for (first, last), mean in span_means.items() if t - before <= first <= t <= last <= t + after]
        if means:
            discriminant.append(compute_reference_softmin(torch.stack(means), gamma))
        else:
            discriminant.append(distances[0, 0] * 0 + math.inf)
    return torch.stack(discriminant)


def sample_uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def evaluate(implementation, distances, output_grad, before, after, gamma):
    distances = distances.clone().requires_grad_()
    value = implementation(distances, before, after, gamma)
    (gradient,) = torch.autograd.grad(value, distances, output_grad.to(value))
    return Evaluation(value.detach().float(), gradient.float())


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    state_count=st.integers(1, 4),
    frame_count=st.integers(1, 12),
    before=st.integers(0, 5),
    after=st.integers(0, 5),
    gamma=st.sampled_from([0.0, 0.05, 1.0, 10.0]),
    seed=st.integers(0, 1000),
)
@example(state_count=3, frame_count=12, before=5, after=1, gamma=1.0, seed=0)
@example(state_count=1, frame_count=6, before=0, after=0, gamma=1.0, seed=0)
@example(state_count=3, frame_count=4, before=5, after=5, gamma=0.0, seed=0)
@example(state_count=3, frame_count=2, before=2, after=2, gamma=1.0, seed=0)
@example(state_count=4, frame_count=9, before=1, after=1, gamma=1.0, seed=0)
def test_values_and_gradients_match_enumeration(state_count, frame_count, before, after, gamma, seed):
    distances = 4 * sample_uniform(state_count, frame_count, seed=seed)
    output_grad = sample_uniform(frame_count, seed=seed + 1) - 0.5
    expected = evaluate(enumerate_paths, distances.double(), output_grad, before, after, gamma)
    for implementation in IMPLEMENTATIONS:
        actual = evaluate(implementation, distances, output_grad, before, after, gamma)
        assert_close(actual, expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 0.5])
def test_kernel_matches_enumeration_across_tile_boundaries(gamma):
    distances = sample_uniform(2, 530)
    output_grad = sample_uniform(530, seed=1)
    expected = evaluate(enumerate_paths, distances.double(), output_grad, 2, 1, gamma)
    assert_close(evaluate(compute_discriminant_fused, distances, output_grad, 2, 1, gamma), expected)


@pytest.mark.parametrize("gamma", [0.0, 0.5])
@pytest.mark.parametrize(
    ("shape", "before", "after"),
    [
        *[((3, frame_count), 16, 16) for frame_count in (495, 496, 497, 992)],
        ((5, 4, 3, 96), 2, 2),
        ((2, 3, 5, 300), 20, 7),
        ((200, 2, 3), 4, 4),
        ((2, 700), 100, 130),
    ],
)
def test_kernel_matches_torch_on_batches_and_long_blocks(shape, before, after, gamma):
    distances = 3 * sample_uniform(*shape)
    output_grad = sample_uniform(*shape[:-2], shape[-1], seed=1)
    expected = evaluate(compute_discriminant_torch, distances.double(), output_grad, before, after, gamma)
    actual = evaluate(compute_discriminant_fused, distances, output_grad, before, after, gamma)
    assert_close(actual, expected, atol=2e-5, rtol=1e-5)


def test_kernel_logaddexp_approximation_is_accurate_at_every_gap():
    gaps = torch.linspace(-60, 60, 20001)
    distances = torch.stack([torch.zeros_like(gaps), gaps], 1)[:, None]
    output_grad = torch.ones(len(gaps), 2)
    expected = evaluate(compute_discriminant_torch, distances.double(), output_grad, 0, 1, 1.0)
    actual = evaluate(compute_discriminant_fused, distances, output_grad, 0, 1, 1.0)
    assert_close(actual, expected, atol=1e-6, rtol=3e-7)


def test_skipping_tiles_with_zero_output_gradient_preserves_gradient():
    distances = sample_uniform(2, 3, 2000)
    output_grad = torch.zeros(2, 2000)
    actual = evaluate(compute_discriminant_fused, distances, output_grad, 16, 16, 1.0)
    assert_close(actual.gradient, torch.zeros_like(distances))

    output_grad[0, 495] = 1
    output_grad[1, 0] = -2
    output_grad[1, 1999] = 3
    expected = evaluate(compute_discriminant_torch, distances, output_grad, 16, 16, 1.0)
    assert_close(evaluate(compute_discriminant_fused, distances, output_grad, 16, 16, 1.0), expected)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("gamma", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("constant", [0.0, 1.0, 1e4])
def test_constant_distance_is_returned_at_every_frame(implementation, constant, gamma):
    assert_close(implementation(torch.full((3, 300), constant), 16, 9, gamma), torch.full((300,), constant))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_distances_much_larger_than_gamma_keep_precision(implementation):
    distances = 10 ** (8 * sample_uniform(3, 400) - 4)
    output_grad = torch.ones(400)
    actual = evaluate(implementation, distances, output_grad, 16, 16, 1.0)
    expected = evaluate(compute_discriminant_torch, distances.double(), output_grad, 16, 16, 1.0)
    assert_close(actual.value, expected.value)
    assert_close(actual.gradient, expected.gradient, atol=2e-3, rtol=2e-3)
    # Adding 1 to every distance adds 1 to each of the 400 outputs.
    assert actual.gradient.sum().item() == pytest.approx(400, rel=1e-4)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("gamma", [0.0, 1.0])
def test_nan_propagates_only_to_blocks_that_contain_it(implementation, gamma):
    distances = sample_uniform(3, 50)
    distances[1, 25] = math.nan
    assert implementation(distances, 3, 3, gamma)[[5, 25, 45]].isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("gamma", [0.0, 0.3])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (4, 2)])
def test_torch_implementation_passes_gradcheck(before, after, gamma):
    distances = sample_uniform(2, 3, 7).double().requires_grad_()
    assert torch.autograd.gradcheck(compute_discriminant_torch, (distances, before, after, gamma))


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient and is not a double")
def test_kernel_passes_gradcheck():
    distances = sample_uniform(2, 3, 7).requires_grad_()
    assert torch.autograd.gradcheck(compute_discriminant_fused, (distances, 3, 2, 1.0), eps=1e-2, atol=3e-4)


@pytest.mark.parametrize("gamma", [0.0, 0.01, 2.0])
@pytest.mark.parametrize("count", [1, 4])
def test_softmin_uses_mean_of_exponentials(count, gamma):
    values = 100 * sample_uniform(count, 5)
    expected = torch.stack([compute_reference_softmin(column, gamma) for column in values.T])
    assert_close(softmin(values, 0, gamma), expected)
