"""Finds the files that are consecutive pieces of one recording, and so cannot validate each other.

Files that are adjacent by name are tested for a waveform that continues from the end of one to the start of the next.
Pieces of spliced or separately encoded audio have no such continuity, and are recognized only by their names.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from mdetorch.io.audio import read_audio
from mdetorch.io.corpus import Recording
from mdetorch.io.text import format_list

EDGE_SAMPLES = 8192  # at each end of a file, from which the autocorrelation is estimated
JUNCTION_SAMPLES = 256  # on each side of a junction; the test's cost is cubic in this
DIAGONAL_LOADING = 1e-7  # of the variance, which keeps the covariance of band-limited audio invertible
MIN_LOG_LIKELIHOOD_RATIO = 12.0  # unrelated Gaussian signals exceed this with a probability under exp(-12)
# If more junctions than this favour continuity, the data set was cut into pieces, and any positive ratio is accepted.
MIN_CONTINUOUS_FRACTION = 0.5
MAX_PROBED_JUNCTIONS = 32  # if none of this many is continuous, the others are not tested, which bounds the cost
MIN_POOLED_JUNCTIONS = 4  # fewer can have positive ratios by chance

# A piece's name ends in a counter after a word for a piece, or after its source's number: "pump_part3", "take01_3".
# A counter after any other word, as in "idle_3", and a longer one usually number independent recordings.
PIECE_NAME_PATTERN = re.compile(
    r"(?P<source>.*(?:\d[-_. ]|[^/][-_. ](?:part|piece|chunk|segment|seg)[-_. ]?))(?P<counter>\d{1,3})\.\w+",
    re.IGNORECASE,
)
MAX_DURATION_SPREAD_SECONDS = 0.1  # among the pieces of one source, except the last


class GroupedRecordings(NamedTuple):
    """`recordings` in an order in which each of `groups`, a range of indices, is one continuous recording."""

    recordings: list[Recording]
    groups: list[range]
    notes: list[str]


def group_pieces(recordings: Sequence[Recording], channel: int | None) -> GroupedRecordings:
    """Group the consecutive pieces among `recordings`. If there are none, the order is unchanged."""
    ordered = sorted(recordings, key=_get_natural_sort_key)
    is_continuous = _find_continuous_junctions(ordered, channel) | _find_named_junctions(ordered)
    if not is_continuous.any():
        return GroupedRecordings(list(recordings), [range(index, index + 1) for index in range(len(recordings))], [])
    boundaries = [0, *(np.flatnonzero(~is_continuous) + 1).tolist(), len(ordered)]
    groups = [range(start, stop) for start, stop in pairwise(boundaries)]
    names = [f"{ordered[group[0]].name} to {ordered[group[-1]].name}" for group in groups if len(group) > 1]
    note = f"Consecutive pieces count as one recording in validation and calibration: {format_list(names)}."
    return GroupedRecordings(ordered, groups, [note])


def _find_continuous_junctions(recordings: Sequence[Recording], channel: int | None) -> np.ndarray:
    """Return a mask [junction] of whether each of `recordings` is continued by the next."""
    pairs = list(pairwise(recordings))

    @cache
    def score_junction(index: int) -> float:
        return _score_continuity(*pairs[index], channel)

    probed_indices = np.random.default_rng(0).permutation(len(pairs))[:MAX_PROBED_JUNCTIONS].tolist()
    if sum(max(0.0, score_junction(index)) for index in probed_indices) < MIN_LOG_LIKELIHOOD_RATIO:
        return np.zeros(len(pairs), bool)
    ratios = np.array([score_junction(index) for index in range(len(pairs))])
    if (ratios > 0).sum() >= max(MIN_POOLED_JUNCTIONS, MIN_CONTINUOUS_FRACTION * len(ratios)):
        return ratios > 0
    return ratios >= MIN_LOG_LIKELIHOOD_RATIO


def _find_named_junctions(recordings: Sequence[Recording]) -> np.ndarray:
    """Return a mask [junction] within each run of equally long files that are numbered from 0 or 1 as pieces.

    A single run is not evidence, since the files of a whole data set are often numbered in that way.
    """
    matches = [PIECE_NAME_PATTERN.fullmatch(recording.name) for recording in recordings]
    counters = np.array([int(match["counter"]) if match else -1 for match in matches])
    sources = [match["source"] if match else "" for match in matches]
    mask = np.zeros(len(recordings) - 1, bool)
    if len(set(sources) - {""}) < 2:
        return mask
    for source, run in groupby(range(len(recordings)), sources.__getitem__):
        indices = list(run)
        if not source or len(indices) < 2:
            continue
        is_numbered = counters[indices[0]] <= 1 and (np.diff(counters[indices]) == 1).all()
        duration_spread = np.ptp([recordings[index].duration for index in indices[:-1]])
        mask[indices[:-1]] = is_numbered and duration_spread <= MAX_DURATION_SPREAD_SECONDS
    return mask


def _get_natural_sort_key(recording: Recording) -> list[str | int]:
    """Order "piece2" before "piece10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", recording.name))]


def _read_head(recording: Recording, channel: int | None) -> np.ndarray:
    return read_audio(recording.path, channel=channel, stop=EDGE_SAMPLES / recording.sample_rate).mean(0, dtype=float)


def _read_tail(recording: Recording, channel: int | None) -> np.ndarray:
    start = recording.duration - EDGE_SAMPLES / recording.sample_rate
    return read_audio(recording.path, channel=channel, start=start).mean(0, dtype=float)


def _score_continuity(first: Recording, second: Recording, channel: int | None) -> float:
    """Return the log-likelihood ratio that `second` continues `first`, or -inf if the reverse order also fits.

    Fades, and tones that start at the same phase in every file, fit in either order.
    """
    if first.sample_rate != second.sample_rate:
        return -np.inf
    ratio = _compute_log_likelihood_ratio(_read_tail(first, channel), _read_head(second, channel))
    if ratio <= 0:
        return ratio
    reverse_ratio = _compute_log_likelihood_ratio(_read_tail(second, channel), _read_head(first, channel))
    return -np.inf if reverse_ratio > max(0.0, ratio - MIN_LOG_LIKELIHOOD_RATIO) else ratio


def _compute_log_likelihood_ratio(tail: np.ndarray, head: np.ndarray) -> float:
    """Compare one stationary Gaussian process across the junction with two independent ones of the same spectrum."""
    size = JUNCTION_SAMPLES
    if min(len(tail), len(head)) < 4 * size or not np.ptp(tail[-size:]) or not np.ptp(head[:size]):
        return -np.inf
    mean = np.concatenate([tail, head]).mean()
    power = sum(np.abs(fft.rfft((edge - mean) * np.hanning(len(edge)), 2 * EDGE_SAMPLES)) ** 2 for edge in (tail, head))
    autocorrelation = fft.irfft(power)[: 2 * size]
    autocorrelation[0] *= 1 + DIAGONAL_LOADING
    factor = linalg.cholesky(linalg.toeplitz(autocorrelation), lower=True, check_finite=False)
    samples = np.concatenate([tail[-size:], head[:size]]) - mean
    joint_energy = np.square(linalg.solve_triangular(factor, samples, lower=True)).sum()
    separate_energy = np.square(
        linalg.solve_triangular(factor[:size, :size], samples.reshape(2, -1).T, lower=True)
    ).sum()
    log_deviations = np.log(factor.diagonal())
    log_determinant_gain = log_deviations[:size].sum() - log_deviations[size:].sum()
    return float(log_determinant_gain + size * np.log(separate_energy / joint_energy))
