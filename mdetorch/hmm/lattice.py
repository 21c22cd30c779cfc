"""The forward-backward algorithm over many clips, as one numba kernel."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from mdetorch.numba_cache import enable_disk_cache

MIN_LOG_RATIO = -16.0  # nats relative to a state's best predecessor; smaller terms are below float32 precision
MIN_POSTERIOR = 1e-10  # smaller posteriors are flushed to zero, because they would lead to slow denormal arithmetic


class ForwardBackwardResult(NamedTuple):
    """The log likelihood of each clip, the state posteriors, and the expected counts summed over all clips."""

    log_likelihoods: np.ndarray  # [clip]
    posteriors: np.ndarray  # [state, frame]
    start_counts: np.ndarray  # [state]
    transition_counts: np.ndarray  # [from state, to state]


@enable_disk_cache
@njit(nogil=True, error_model="numpy")
def run_forward_backward(
    log_emissions: np.ndarray, lengths: np.ndarray, log_start: np.ndarray, log_transitions: np.ndarray
) -> ForwardBackwardResult:
    """Run the algorithm on `log_emissions` [state, frame], the log densities of concatenated clips of `lengths` frames.

    The forward pass stays in the log domain, because in a left-to-right model a state with negligible probability can
    dominate later. It stores P(previous state | current state) as `predecessor_weights / weight_sums`, so the backward
    pass only multiplies probabilities.
    """
    state_count, frame_count = log_emissions.shape
    log_likelihoods = np.empty(len(lengths))
    posteriors = np.empty((state_count, frame_count), np.float32)
    start_counts = np.zeros(state_count)
    transition_counts = np.zeros((state_count, state_count))
    predecessor_weights = np.empty((lengths.max(), state_count, state_count), np.float32)
    weight_sums = np.empty((lengths.max(), state_count), np.float32)
    current = np.empty(state_count)
    previous = np.empty(state_count)
    predecessor_ranges = np.zeros((state_count, 2), np.uint32)  # start and stop of each state's predecessors
    for j in range(state_count):
        is_allowed = log_transitions[:, j] > -np.inf
        predecessor_ranges[j, 0] = is_allowed.argmax()
        predecessor_ranges[j, 1] = state_count - is_allowed[::-1].argmax()

    offset = 0
    for clip, length in enumerate(lengths):
        # Forward pass: `current` holds log alpha.
        current[:] = log_start + log_emissions[:, offset]
        for t in range(1, length):
            current, previous = previous, current
            for j in range(state_count):
                best = -1e300  # finite, so that an unreachable state gives no NaN
                for i in range(predecessor_ranges[j, 0], predecessor_ranges[j, 1]):
                    best = max(best, previous[i] + log_transitions[i, j])
                weight_sum = 0.0
                for i in range(predecessor_ranges[j, 0], predecessor_ranges[j, 1]):
                    log_ratio = previous[i] + log_transitions[i, j] - best
                    if log_ratio < MIN_LOG_RATIO:
                        weight = 0.0
                    elif log_ratio == 0.0:
                        weight = 1.0
                    else:
                        weight = math.exp(log_ratio)
                    predecessor_weights[t, j, i] = weight
                    weight_sum += weight
                weight_sums[t, j] = weight_sum
                if weight_sum > 1.0:
                    best += math.log(weight_sum)
                current[j] = best + log_emissions[j, offset + t]
        log_likelihoods[clip] = current.max() + math.log(np.exp(current - current.max()).sum())

        # Backward pass: `previous` holds the posteriors of frame t, and `current` accumulates those of frame t - 1.
        current[:] = np.exp(current - log_likelihoods[clip])
        for t in range(length - 1, 0, -1):
            current, previous = previous, current
            current[:] = 0.0
            for j in range(state_count):
                is_visited = previous[j] > MIN_POSTERIOR
                posteriors[j, offset + t] = previous[j] if is_visited else 0.0
                if is_visited:
                    scale = previous[j] / weight_sums[t, j]
                    for i in range(predecessor_ranges[j, 0], predecessor_ranges[j, 1]):
                        transition_posterior = scale * predecessor_weights[t, j, i]
                        current[i] += transition_posterior
                        transition_counts[i, j] += transition_posterior
        posteriors[:, offset] = current
        start_counts += current
        offset += length
    return ForwardBackwardResult(log_likelihoods, posteriors, start_counts, transition_counts)
