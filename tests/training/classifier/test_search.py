import numpy as np
import pytest
import torch
from joblib import parallel_config

import mdetorch
from mdetorch.hmm import Topology
from mdetorch.hmm.candidates import Candidate, evaluate_candidates
from mdetorch.training.classifier import search
from mdetorch.training.classifier.config import HMMTrainingConfig

CONFIG = HMMTrainingConfig(
    kinds=["A", "B", "C", "D"],
    states=[1, 2, 3, 4],
    mixtures=[1, 2, 64],
    most_systems=None,
    iterations=3,
    tolerance=0.01,
    variance_floor=0.01,
    relevance=16,
    features=["frames"],
    segment_frames=100,
    shrinkage=0.3,
)
FAMILY_COUNT = 10  # distinct combinations of `kinds` and `states`
CLASS_DATA = [
    search.PackedSequences(np.random.default_rng(seed).normal(size=(200, 3)).astype(np.float32), np.full(10, 20))
    for seed in range(2)
]


def run_search(checkpoint_directory, job_count=1):
    return search.search_topologies(CLASS_DATA, CONFIG, job_count, checkpoint_directory, show_progress=False)


def test_interrupted_search_resumes_from_checkpoint(tmp_path, monkeypatch):
    expected = run_search(tmp_path / "uninterrupted")
    calls = []

    def interrupt_once(*arguments):
        calls.append(arguments)
        if len(calls) == search.TASKS_PER_WORKER + 1:
            raise KeyboardInterrupt
        return evaluate_candidates(*arguments)

    monkeypatch.setattr(search, "evaluate_candidates", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_search(tmp_path / "interrupted")
    assert run_search(tmp_path / "interrupted") == expected
    assert len(calls) == len(CLASS_DATA) * FAMILY_COUNT + 1


def test_thread_and_dask_backends_match_serial_results(clip_directory, tmp_path):
    from distributed import Client, LocalCluster

    def train_state_dict():
        overrides = ["classifier.hmm.states=[2]", "classifier.hmm.mixtures=[2]", "classifier.inner_folds=2"]
        return mdetorch.train(clip_directory, "experiment=moe_a", *overrides, "trainer.max_steps=2").state_dict()

    expected_candidates = run_search(tmp_path / "serial")
    expected_state = train_state_dict()
    assert run_search(tmp_path / "threads", job_count=2) == expected_candidates
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), parallel_config(backend="dask"):
        assert run_search(tmp_path / "dask", job_count=-1) == expected_candidates
        assert cluster.scheduler.n_tasks > 0
        torch.testing.assert_close(train_state_dict(), expected_state)


def test_system_topologies_are_distinct_and_ranked_by_nominations():
    small = Topology("B", 2, 1)
    large = Topology("C", 5, 4)
    prefers_small = [Candidate(small, 10.0, None), Candidate(large, None, "too little data")]
    prefers_large = [Candidate(small, 10.0, None), Candidate(large, 9.0, None)]
    all_rejected = prefers_small[1:]
    candidates_by_class = [prefers_small, prefers_large, prefers_large, all_rejected]
    assert search.select_system_topologies(candidates_by_class, None) == [large, small, Topology("A", 1, 1)]
    assert search.select_system_topologies(candidates_by_class, 1) == [large]
