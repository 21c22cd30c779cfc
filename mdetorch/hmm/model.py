"""hmmlearn's GMMHMM with a constrained topology, and with its initialisation, E-step and M-step replaced."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from hmmlearn.base import ConvergenceMonitor
from hmmlearn.hmm import GMMHMM

from mdetorch.hmm.lattice import ForwardBackwardResult, run_forward_backward
from mdetorch.hmm.mixtures import compute_moments, normalize_densities
from mdetorch.hmm.topology import Topology

DENSITIES_PER_BATCH = 2**18  # small enough to stay in the CPU cache
WARMUP_ITERATIONS = 3  # for each smaller model that is fitted only to initialise a larger one


class SufficientStatistics(NamedTuple):
    """Expected counts from the E-step, or the pseudo-counts of a prior, which are broadcast to these shapes."""

    start_counts: np.ndarray  # [state]
    transition_counts: np.ndarray  # [from state, to state]
    moments: np.ndarray  # [state, component, 1 + 2 * features]: the weighted sums of 1, x and x²

    def add(self, other: SufficientStatistics) -> SufficientStatistics:
        """Return the element-wise sum."""
        return SufficientStatistics(*(first + second for first, second in zip(self, other, strict=True)))


class _BatchPosteriors(NamedTuple):
    lattice: ForwardBackwardResult
    terms: np.ndarray  # [frame, 1 + 2 * features]
    density_ratios: np.ndarray  # [state, component, frame]
    ratio_sums: np.ndarray  # [state, frame]


class SilentConvergenceMonitor(ConvergenceMonitor):
    """A monitor that does not log a decrease in likelihood, which is legitimate under a prior."""

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1


class TopologyHMM(GMMHMM):
    """A diagonal-covariance GMM-HMM for standardised features.

    `tol` is in nats per frame, and `min_covar` is enforced after every iteration. Each estimate includes the
    pseudo-counts `prior_`, which keep an unvisited state or component finite. Fitting is deterministic. `score`,
    `decode` and `sample` are inherited from hmmlearn. As there, `X` [frame, feature] holds concatenated clips of
    `lengths` frames.
    """

    startprob_: np.ndarray
    transmat_: np.ndarray
    weights_: np.ndarray
    means_: np.ndarray
    covars_: np.ndarray
    prior_: SufficientStatistics
    occupancy_: np.ndarray  # expected number of training frames in each state

    def __init__(self, topology: Topology, n_iter: int = 10, tol: float = 0.01, min_covar: float = 0.01) -> None:
        super().__init__(topology.states, topology.mixtures, min_covar=min_covar, n_iter=n_iter, tol=tol)
        self.topology = topology
        self.monitor_ = SilentConvergenceMonitor(tol, n_iter, verbose=False)

    def has_parameters(self) -> bool:
        """Return whether the model has been fitted, or initialised from another."""
        return hasattr(self, "means_")

    def compute_log_likelihoods(self, X: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Compute `score` separately for each clip."""
        return np.concatenate([batch.lattice.log_likelihoods for batch in self._iterate_posteriors(X, lengths)])

    def initialize_by_splitting(self, smaller: TopologyHMM) -> None:
        """Initialise from a fitted model with at least half as many components, by splitting its heaviest ones."""
        state_indices = np.arange(self.n_components)[:, None]
        component_indices = np.argsort(-smaller.weights_, axis=1, kind="stable")[:, : self.n_mix - smaller.n_mix]
        split = (state_indices, component_indices)
        variances = smaller.covars_[split]
        # The mean of each half of a Gaussian lies 0.8 standard deviations from its centre. Split on the widest axis.
        offsets = 0.8 * np.sqrt(variances) * np.eye(variances.shape[-1])[variances.argmax(-1)]
        weights = smaller.weights_.copy()
        weights[split] /= 2
        means = smaller.means_.copy()
        means[split] -= offsets
        self.startprob_ = smaller.startprob_
        self.transmat_ = smaller.transmat_
        self.weights_ = np.concatenate([weights, weights[split]], 1)
        self.means_ = np.concatenate([means, means[split] + 2 * offsets], 1)
        self.covars_ = np.concatenate([smaller.covars_, variances], 1)

    def adapt(self, X: np.ndarray, lengths: np.ndarray, relevance: float) -> Self:
        """Run MAP adaptation, in which each current component and transition row counts as `relevance` frames."""
        moments = np.concatenate([np.ones_like(self.means_[..., :1]), self.means_, self.covars_ + self.means_**2], -1)
        component_weights = (1 + self.n_mix * self.weights_[..., None]) / 2
        self.prior_ = SufficientStatistics(
            start_counts=relevance * self.startprob_,
            transition_counts=relevance * self.transmat_,
            moments=relevance * (component_weights * moments),
        )
        return self.fit(X, lengths)

    def _init(self, X: np.ndarray, lengths: np.ndarray) -> None:
        self._check_and_set_n_features(X)
        if not hasattr(self, "prior_"):
            self.prior_ = SufficientStatistics(
                start_counts=1.0 * self.topology.allowed_starts(),
                transition_counts=0.1 * self.topology.allowed_transitions(),
                moments=_expand_quadratic(X).mean(0, np.float64),
            )
        if self.has_parameters():
            return
        if self.n_mix == 1:
            self._do_mstep(self._compute_initial_statistics(X, np.asarray(lengths)))
        else:
            smaller_topology = Topology(self.topology.kind, self.n_components, (self.n_mix + 1) // 2)
            smaller = TopologyHMM(smaller_topology, WARMUP_ITERATIONS, self.tol, self.min_covar)
            self.initialize_by_splitting(smaller.fit(X, lengths))

    def _compute_initial_statistics(self, X: np.ndarray, lengths: np.ndarray) -> SufficientStatistics:
        """Assign equally many frames to each state: along the principal axis if ergodic, and otherwise in time."""
        if self.topology.kind == "A":
            centered = X - X.mean(0)
            principal_axis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]
            positions = (centered @ principal_axis).argsort().argsort() / len(X)
        else:
            positions = np.concatenate([np.arange(length) / max(length, self.n_components) for length in lengths])
        state_indices = (positions * self.n_components + 1e-9).astype(int)
        assignments = np.eye(self.n_components, dtype=np.float32)[state_indices]
        return SufficientStatistics(
            start_counts=np.zeros(self.n_components),
            transition_counts=(assignments[:-1].T @ assignments[1:] + 1.0) * self.topology.allowed_transitions(),
            moments=(assignments.T @ _expand_quadratic(X))[:, None],
        )

    def _do_estep(self, X: np.ndarray, lengths: np.ndarray) -> tuple[SufficientStatistics, float]:
        totals = SufficientStatistics(np.zeros(()), np.zeros(()), np.zeros(()))
        log_likelihood = 0.0
        for batch in self._iterate_posteriors(X, lengths):
            lattice = batch.lattice
            log_likelihood += lattice.log_likelihoods.sum()
            moments = compute_moments(batch.density_ratios, lattice.posteriors / batch.ratio_sums, batch.terms)
            statistics = SufficientStatistics(lattice.start_counts, lattice.transition_counts, moments.astype(float))
            totals = totals.add(statistics)
        return totals, log_likelihood / len(X)

    def _iterate_posteriors(self, X: np.ndarray, lengths: np.ndarray) -> Iterator[_BatchPosteriors]:
        """Run forward-backward on a few clips at a time. A batch's log densities are a single matrix product."""
        precisions = 1 / self.covars_
        normalizers = (np.log(2 * np.pi * self.covars_) + precisions * self.means_**2).sum(-1) / 2
        constants = np.log(self.weights_) - normalizers
        coefficients = np.concatenate(
            [constants[..., None], precisions * self.means_, -precisions / 2], -1, dtype=np.float32
        ).reshape(self.weights_.size, -1)
        with np.errstate(divide="ignore"):
            log_start = np.log(self.startprob_)
            log_transitions = np.log(self.transmat_)
        frames_per_batch = DENSITIES_PER_BATCH // self.weights_.size
        for rows, batch_lengths in _split_into_batches(np.asarray(lengths, np.int64), frames_per_batch):
            terms = _expand_quadratic(X[rows])
            densities = (coefficients @ terms.T).reshape(*self.weights_.shape, -1)
            log_maxima, ratio_sums = normalize_densities(densities)
            lattice = run_forward_backward(log_maxima + np.log(ratio_sums), batch_lengths, log_start, log_transitions)
            yield _BatchPosteriors(lattice, terms, densities, ratio_sums)

    def _do_mstep(self, stats: SufficientStatistics) -> None:
        totals = stats.add(self.prior_)
        frame_counts = totals.moments[..., 0]
        self.startprob_ = totals.start_counts / totals.start_counts.sum()
        self.transmat_ = totals.transition_counts / totals.transition_counts.sum(1, keepdims=True)
        self.weights_ = frame_counts / frame_counts.sum(1, keepdims=True)
        self.means_, mean_squares = np.split(totals.moments[..., 1:] / frame_counts[..., None], 2, axis=-1)
        self.covars_ = np.maximum(mean_squares - self.means_**2, self.min_covar)
        self.occupancy_ = stats.moments[..., 0].sum(1)


def _expand_quadratic(X: np.ndarray) -> np.ndarray:
    """Return [1, x, x²] for each frame. A Gaussian's log density and sufficient statistics are both linear in it."""
    return np.concatenate([np.ones_like(X[:, :1]), X, X * X], 1, dtype=np.float32)


def _split_into_batches(lengths: np.ndarray, frames_per_batch: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the row range and clip lengths of each batch of whole clips with about `frames_per_batch` frames."""
    clip_starts = np.cumsum(lengths) - lengths
    batch_indices = clip_starts // max(frames_per_batch, 1)
    start = 0
    for batch_lengths in np.split(lengths, np.flatnonzero(np.diff(batch_indices)) + 1):
        stop = start + batch_lengths.sum()
        yield slice(start, stop), batch_lengths
        start = stop
