"""Two criteria for matching detected events to reference events.

Both take the events of one label as `tracks.EVENT_DTYPE` arrays, sorted by onset.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from mdetorch.evaluation.tracks import TICKS_PER_SECOND

COLLAR_SECONDS = 0.2


class _Pairs(NamedTuple):
    reference_indices: np.ndarray
    detected_indices: np.ndarray


def count_overlap_matches(reference: np.ndarray, detected: np.ndarray) -> int:
    """Count the reference events that have a detection with an intersection over union above 0.5."""
    pairs = _find_candidate_pairs(reference, detected, reference["offset"] - reference["onset"])
    targets = reference[pairs.reference_indices]
    candidates = detected[pairs.detected_indices]
    intersection = np.minimum(targets["offset"], candidates["offset"]) - np.maximum(
        targets["onset"], candidates["onset"]
    )
    union = np.maximum(targets["offset"], candidates["offset"]) - np.minimum(targets["onset"], candidates["onset"])
    return len(np.unique(pairs.reference_indices[2 * intersection > union]))


def count_collar_matches(reference: np.ndarray, detected: np.ndarray) -> int:
    """Return the size of the largest one-to-one matching under DCASE's criterion.

    Onsets must be within `COLLAR_SECONDS`, and offsets within that or half of the reference event's duration.
    """
    pairs = _find_candidate_pairs(reference, detected, COLLAR_SECONDS)
    targets = reference[pairs.reference_indices]
    candidates = detected[pairs.detected_indices]
    offset_tolerance = np.maximum(COLLAR_SECONDS, 0.5 * (targets["offset"] - targets["onset"]))
    onset_matches = np.abs(targets["onset"] - candidates["onset"]) <= COLLAR_SECONDS
    offset_matches = np.abs(targets["offset"] - candidates["offset"]) <= offset_tolerance
    is_match = onset_matches & offset_matches
    edges = (pairs.reference_indices[is_match], pairs.detected_indices[is_match])
    graph = csr_array((np.ones(is_match.sum()), edges), shape=(len(reference), len(detected)))
    return int((maximum_bipartite_matching(graph) >= 0).sum())


def _find_candidate_pairs(reference: np.ndarray, detected: np.ndarray, max_seconds: np.ndarray | float) -> _Pairs:
    """Return a superset of the pairs in the same recording whose onsets are within `max_seconds` of each other."""
    radius = max_seconds * TICKS_PER_SECOND + 2  # allows for the rounding to ticks
    first_indices = detected["start"].searchsorted(reference["start"] - radius)
    counts = detected["start"].searchsorted(reference["start"] + radius) - first_indices
    reference_indices = np.repeat(np.arange(len(reference)), counts)
    detected_indices = np.arange(counts.sum()) + np.repeat(first_indices - (np.cumsum(counts) - counts), counts)
    is_same_recording = reference["recording_index"][reference_indices] == detected["recording_index"][detected_indices]
    return _Pairs(reference_indices[is_same_recording], detected_indices[is_same_recording])
