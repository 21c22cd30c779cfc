"""Description lengths of the candidate topologies for one class (Betkowska et al., section 3.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdetorch.hmm.model import TopologyHMM
from mdetorch.hmm.topology import Topology

MIN_FRAMES_PER_GAUSSIAN = 10
MIN_STATE_OCCUPANCY = 0.5  # expected number of frames


class Candidate(NamedTuple):
    """A topology with either its `description_length` in nats or a `rejection_reason`."""

    topology: Topology
    description_length: float | None
    rejection_reason: str | None


def evaluate_candidates(models: Sequence[TopologyHMM], X: np.ndarray, lengths: np.ndarray) -> list[Candidate]:
    """Fit `models` to the concatenated clips `X` [frame, feature], and return one candidate per model.

    The models must differ only in their number of mixture components, in ascending order, so that each can be
    initialised from the previous one.
    """
    candidates = []
    previous_model = None
    for model in models:
        topology = model.topology
        if reason := _find_rejection_reason(topology, lengths):
            candidates.append(Candidate(topology, None, reason))
            continue
        if previous_model is not None and model.n_mix <= 2 * previous_model.n_mix:
            model.initialize_by_splitting(previous_model)
        previous_model = model.fit(X, lengths)
        if model.occupancy_.min() < MIN_STATE_OCCUPANCY:
            candidates.append(Candidate(topology, None, "a state is never visited"))
            continue
        log_likelihood = float(model.compute_log_likelihoods(X, lengths).sum())
        candidates.append(Candidate(topology, topology.compute_description_length(log_likelihood, *X.shape), None))
    return candidates


def _find_rejection_reason(topology: Topology, lengths: np.ndarray) -> str | None:
    """Return why clips of these `lengths` are too little data for `topology`, or None if they suffice."""
    if topology.kind != "A" and topology.states > lengths.max():
        return "more states than the longest clip has frames"
    if topology.states * topology.mixtures * MIN_FRAMES_PER_GAUSSIAN > lengths.sum():
        return f"fewer than {MIN_FRAMES_PER_GAUSSIAN} frames for each Gaussian"
    return None
