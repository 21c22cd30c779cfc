"""The Gaussian mixture part of the E-step, as numba kernels. Densities have the shape [state, component, frame]."""

import numpy as np
from numba import njit

from mdetorch.numba_cache import enable_disk_cache

MIN_LOG_RATIO = np.float32(-20.0)  # nats relative to a state's best component; smaller is below float32 precision
MIN_RESPONSIBILITY = np.float32(1e-5)  # a frame with less does not count toward a component
TAYLOR_FACTORS = tuple(np.float32(1 / (32 * order)) for order in range(7, 0, -1))


@enable_disk_cache
@njit(nogil=True, fastmath=True, error_model="numpy")
def normalize_densities(densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace log `densities`, in place, by the ratios of the densities to each state's maximum.

    Returns the log maxima and the sums of the ratios, both [state, frame].
    """
    state_count, component_count, frame_count = densities.shape
    log_maxima = densities[:, 0].copy()
    ratio_sums = np.zeros((state_count, frame_count), np.float32)
    for state in range(state_count):
        log_maximum = log_maxima[state]
        ratio_sum = ratio_sums[state]
        for component in range(1, component_count):
            row = densities[state, component]
            for t in range(frame_count):
                log_maximum[t] = max(log_maximum[t], row[t])
        for component in range(component_count):
            row = densities[state, component]
            for t in range(frame_count):
                row[t] = _compute_exp(max(row[t] - log_maximum[t], MIN_LOG_RATIO))
                ratio_sum[t] += row[t]
    return log_maxima, ratio_sums


@njit(inline="always", fastmath=True)
def _compute_exp(x: np.float32) -> np.float32:
    """Approximate exp(x) as exp(x / 32) ** 32, for MIN_LOG_RATIO <= x <= 0. Unlike libm's exp, this vectorises."""
    value = np.float32(1)
    for order in range(7):
        value = np.float32(1) + value * x * TAYLOR_FACTORS[order]
    for _ in range(5):
        value *= value
    return value


@enable_disk_cache
@njit(nogil=True, fastmath=True, error_model="numpy")
def compute_moments(densities: np.ndarray, scales: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Sum `terms` [frame, term] for each component, weighted by `densities` times `scales` [state, frame].

    The result is [state, component, term]. This is a sparse matrix product: each frame belongs to few components, and
    the others are skipped.
    """
    state_count, component_count, _ = densities.shape
    moments = np.zeros((state_count, component_count, terms.shape[1]), np.float32)
    for state in range(state_count):
        active_frames = np.flatnonzero(scales[state] > MIN_RESPONSIBILITY)
        for component in range(component_count):
            total = moments[state, component]
            for t in active_frames:
                responsibility = densities[state, component, t] * scales[state, t]
                if responsibility > MIN_RESPONSIBILITY:
                    frame_terms = terms[t]
                    for index in range(len(total)):
                        total[index] += responsibility * frame_terms[index]
    return moments
