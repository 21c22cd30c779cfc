import itertools

import numpy as np
import pytest
import torch
from hmmlearn.hmm import GMMHMM
from hypothesis import given, settings
from hypothesis import strategies as st

from mdetorch.hmm import KINDS, Topology, build_topology_grid
from mdetorch.hmm.candidates import evaluate_candidates
from mdetorch.hmm.lattice import run_forward_backward
from mdetorch.hmm.model import SufficientStatistics, TopologyHMM
from mdetorch.hmm.stack import PARAMETER_NAMES, HMMStack


def generate_clips(clip_count=12, seed=0, levels=(-2, 0, 2), max_duration=20):
    """Return concatenated clips and their lengths. Each passes through `levels` in order, with two modes per level."""
    rng = np.random.default_rng(seed)
    clips = []
    for _ in range(clip_count):
        level = np.repeat(levels, rng.integers(max_duration // 2, max_duration, len(levels)))
        mode = rng.choice([-1.0, 1.0], len(level))
        clips.append(np.stack([level, mode, 0 * mode], 1) + 0.3 * rng.normal(size=(len(level), 3)))
    return np.concatenate(clips), np.array([len(clip) for clip in clips])


def create_models(topologies):
    return [TopologyHMM(topology, tol=1e-3) for topology in topologies]


def to_hmmlearn(model):
    reference = GMMHMM(model.n_components, model.n_mix, n_iter=1, init_params="")
    for name in PARAMETER_NAMES:
        setattr(reference, f"{name}_", getattr(model, f"{name}_").copy())
    return reference


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(KINDS), st.integers(1, 4), st.integers(1, 5), st.sampled_from([1, 30, 3000]), st.integers(0, 99))
def test_forward_backward_matches_enumeration_of_paths(kind, state_count, frame_count, emission_scale, seed):
    rng = np.random.default_rng(seed)
    topology = Topology(kind, state_count, 1)
    log_emissions = (emission_scale * rng.normal(size=(state_count, frame_count))).astype(np.float32)
    log_start = np.where(topology.allowed_starts(), -rng.random(state_count), -np.inf)
    log_transitions = np.where(topology.allowed_transitions(), -rng.random((state_count, state_count)), -np.inf)
    paths = np.array(list(itertools.product(range(state_count), repeat=frame_count)))
    path_scores = log_start[paths[:, 0]] + log_transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    path_scores += log_emissions[paths, range(frame_count)].sum(1, np.float64)
    log_likelihood = np.logaddexp.reduce(path_scores)
    path_posteriors = np.exp(path_scores - log_likelihood)
    visits = np.eye(state_count)[paths]
    transition_counts = np.einsum("p,pti,ptj->ij", path_posteriors, visits[:, :-1], visits[:, 1:])

    result = run_forward_backward(log_emissions, np.array([frame_count]), log_start, log_transitions)

    assert result.log_likelihoods[0] == pytest.approx(log_likelihood, abs=1e-5)
    assert result.posteriors == pytest.approx(np.einsum("p,pts->st", path_posteriors, visits), abs=1e-5)
    assert result.start_counts == pytest.approx(path_posteriors @ visits[:, 0], abs=1e-5)
    assert result.transition_counts == pytest.approx(transition_counts, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_one_em_iteration_without_prior_matches_hmmlearn(kind, monkeypatch):
    monkeypatch.setattr("mdetorch.hmm.model.DENSITIES_PER_BATCH", 600)  # forces several batches
    data = generate_clips()
    model = TopologyHMM(Topology(kind, 3, 2), n_iter=1).fit(*data)
    reference = to_hmmlearn(model)
    previous_means = model.means_.copy()
    model.prior_ = SufficientStatistics(0.0, 0.0, 0.0)
    model.fit(*data)
    reference.fit(*data)
    for name in ("startprob_", "transmat_", "weights_", "means_"):
        assert getattr(model, name) == pytest.approx(getattr(reference, name), abs=1e-3)
    # hmmlearn computes its variances around the means of the previous iteration.
    assert model.covars_ + (model.means_ - previous_means) ** 2 == pytest.approx(reference.covars_, abs=1e-3)


@pytest.mark.parametrize("name", ["A1x1", "A3x3", "B5x2", "C4x4", "D6x1"])
def test_numba_and_torch_likelihoods_match_hmmlearn_including_reversed_clips(name, monkeypatch):
    topology = Topology.named(name)
    model = TopologyHMM(topology).fit(*generate_clips())
    assert (model.transmat_ > 0).tolist() == topology.allowed_transitions().tolist()
    stack = HMMStack(1, topology, 3)
    stack.copy_from_model(0, model)
    typical_clip, _ = generate_clips(1, seed=1)
    reversed_clip, _ = generate_clips(1, seed=2, levels=(2, 0, -2, -2), max_duration=200)
    for clip in (typical_clip, reversed_clip, np.zeros((1, 3))):
        expected = pytest.approx(to_hmmlearn(model).score(clip), rel=1e-5, abs=1e-3)
        frames = torch.tensor(clip[None], dtype=torch.float32)
        assert model.compute_log_likelihoods(clip, [len(clip)])[0] == expected
        assert stack(frames, max_frame_count=len(clip)).item() == expected
        with monkeypatch.context() as patch:
            patch.setattr("mdetorch.hmm.stack.is_capturing", lambda: True)
            assert stack(frames, max_frame_count=len(clip)).item() == expected
            assert stack(frames, max_frame_count=1001).item() == expected


def test_fit_recovers_generating_means_deterministically():
    first, second = (TopologyHMM(Topology("B", 3, 2)).fit(*generate_clips(40)) for _ in range(2))
    assert first.means_[..., 0] == pytest.approx(np.array([[-2, -2], [0, 0], [2, 2]]), abs=0.1)
    assert np.sort(first.means_[..., 1]) == pytest.approx(np.array([[-1, 1]] * 3), abs=0.1)
    assert np.array_equal(first.means_, second.means_)


@pytest.mark.parametrize("name", ["B3x1", "B5x2", "D5x4", "A5x8"])
@pytest.mark.parametrize("clip_count", [1, 20])
def test_three_frame_clips_with_constant_feature_give_finite_model(name, clip_count):
    frames = np.random.default_rng(0).normal(size=(3 * clip_count, 2)) * [1, 0]
    model = TopologyHMM(Topology.named(name)).fit(frames, [3] * clip_count)
    assert model.covars_.min() >= model.min_covar
    assert np.isfinite(model.score(np.full((30, 2), 5.0)))


def test_map_adaptation_weights_prior_by_relevance():
    model = TopologyHMM(Topology("A", 1, 1)).fit(np.array([[-1.0], [1.0]] * 50), [100])
    model.adapt(np.full((30, 1), 2.0), np.array([30]), relevance=10)
    assert model.means_.item() == pytest.approx(1.5)


def test_generating_topology_has_minimum_description_length():
    data = generate_clips(30)
    candidates = []
    for kind, state_count in itertools.product("AB", (2, 3, 6)):
        candidates += evaluate_candidates(create_models(build_topology_grid([kind], [state_count], [1, 2, 4])), *data)
    accepted = [candidate for candidate in candidates if not candidate.rejection_reason]
    assert min(accepted, key=lambda candidate: candidate.description_length).topology == Topology("B", 3, 2)


def test_candidates_with_insufficient_data_have_rejection_reason():
    frames = np.random.default_rng(0).normal(size=(90, 2))
    lengths = np.full(30, 3)
    small, large = evaluate_candidates(create_models(build_topology_grid("B", [3], [1, 4])), frames, lengths)
    (long,) = evaluate_candidates(create_models([Topology("B", 5, 1)]), frames, lengths)
    assert small.rejection_reason is None
    assert np.isfinite(small.description_length)
    assert large.description_length is None
    assert large.rejection_reason == "fewer than 10 frames for each Gaussian"
    assert long.rejection_reason == "more states than the longest clip has frames"
