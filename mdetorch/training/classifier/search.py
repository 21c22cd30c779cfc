"""The resumable search for each class's HMM topology, on any joblib backend."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from mdetorch.hmm import Topology, build_topology_grid
from mdetorch.hmm.candidates import Candidate, evaluate_candidates
from mdetorch.hmm.model import TopologyHMM
from mdetorch.io.atomic import write_bytes
from mdetorch.messages import create_progress_bar
from mdetorch.training.classifier.config import HMMTrainingConfig

TASKS_PER_WORKER = 16  # between checkpoints
FALLBACK_TOPOLOGY = Topology("A", 1, 1)


class PackedSequences(NamedTuple):
    """Observation sequences in hmmlearn's format."""

    frames: np.ndarray  # [frame, feature], concatenated
    lengths: np.ndarray  # [sequence]


def pack_sequences(sequences: Sequence[np.ndarray], indices: np.ndarray) -> PackedSequences:
    """Concatenate the `sequences` at `indices`."""
    selected = [sequences[index] for index in indices]
    return PackedSequences(np.concatenate(selected), np.array([len(sequence) for sequence in selected]))


def create_hmm(topology: Topology, config: HMMTrainingConfig) -> TopologyHMM:
    """Create an untrained HMM with the EM settings of `config`."""
    return TopologyHMM(topology, n_iter=config.iterations, tol=config.tolerance, min_covar=config.variance_floor)


def search_topologies(
    class_data: Sequence[PackedSequences],
    config: HMMTrainingConfig,
    job_count: int,
    checkpoint_directory: Path,
    show_progress: bool,
) -> list[list[Candidate]]:
    """Evaluate every topology of the grid for each class, continuing from the results in `checkpoint_directory`.

    One task fits a family: all topologies with the same type and number of states.
    """
    grid = build_topology_grid(config.kinds, config.states, config.mixtures)
    families = [list(family) for _, family in groupby(grid, lambda topology: (topology.kind, topology.states))]
    tasks = list(product(range(len(class_data)), families))
    results = _read_checkpoints(checkpoint_directory)
    progress_bar = create_progress_bar(
        None, "topologies", show_progress, total=len(tasks), initial=len(results), unit="task"
    )
    with progress_bar, Parallel(job_count, prefer="threads") as parallel:
        batch_size = TASKS_PER_WORKER * effective_n_jobs(job_count)
        for start in range(len(results), len(tasks), batch_size):
            batch_results = parallel(
                delayed(evaluate_candidates)(
                    [create_hmm(topology, config) for topology in family], *class_data[class_index]
                )
                for class_index, family in tasks[start : start + batch_size]
            )
            _write_checkpoint(checkpoint_directory / f"{start:09}.json", batch_results)
            results += batch_results
            progress_bar.update(len(batch_results))
    candidates_by_class: list[list[Candidate]] = [[] for _ in class_data]
    for (class_index, _), candidates in zip(tasks, results, strict=True):
        candidates_by_class[class_index] += candidates
    return candidates_by_class


def select_topology(candidates: Sequence[Candidate]) -> Topology:
    """Return the topology with the minimum description length, or a single Gaussian if all were rejected."""
    lengths = {
        candidate.topology: candidate.description_length
        for candidate in candidates
        if candidate.description_length is not None
    }
    return min(lengths, key=lengths.__getitem__, default=FALLBACK_TOPOLOGY)


def select_system_topologies(
    candidates_by_class: Sequence[Sequence[Candidate]], max_count: int | None
) -> list[Topology]:
    """Return up to `max_count` distinct topologies that the classes nominate, the most frequent first."""
    nominations = Counter(map(select_topology, candidates_by_class))
    return [topology for topology, _ in nominations.most_common(max_count)]


def _write_checkpoint(path: Path, results: list[list[Candidate]]) -> None:
    rows = [[(astuple(topology), length, reason) for topology, length, reason in candidates] for candidates in results]
    write_bytes(path, json.dumps(rows).encode())


def _read_checkpoints(directory: Path) -> list[list[Candidate]]:
    """Return the candidates of each finished task, in task order."""
    results = []
    for path in sorted(directory.glob("[0-9]*.json")):
        for rows in json.loads(path.read_bytes()):
            results.append([Candidate(Topology(*fields), length, reason) for fields, length, reason in rows])
    return results
