import math

import numpy as np
import pytest

from mdetorch.hmm import KINDS, Topology, build_topology_grid


@pytest.mark.parametrize(
    ("kind", "expected_rows"),
    [
        ("A", ["1111", "1111", "1111", "1111"]),
        ("B", ["1100", "0110", "0011", "0001"]),
        ("C", ["1110", "0111", "0011", "0001"]),
        ("D", ["1111", "0111", "0011", "0001"]),
    ],
)
def test_transition_masks_match_paper(kind, expected_rows):
    topology = Topology(kind, 4, 1)
    assert ["".join(map(str, row)) for row in topology.allowed_transitions().astype(int)] == expected_rows
    assert topology.allowed_starts().tolist() == [True] + [kind == "A"] * 3


def test_description_length_counts_only_free_parameters():
    emission_count = 3 * (4 - 1) + 3 * 4 * 2 * 5
    assert Topology("B", 3, 4).count_free_parameters(5) == 2 + emission_count
    assert Topology("A", 3, 4).count_free_parameters(5) == 2 + 6 + emission_count
    assert Topology("A", 1, 1).compute_description_length(-100.0, 50, 5) == pytest.approx(100 + 5 * math.log(50))


def test_paper_grid_contains_each_distinct_topology_once():
    grid = build_topology_grid(KINDS, range(1, 12), 2 ** np.arange(7))
    assert len(set(grid)) == len(grid) == (4 * 11 - 3 - 2 - 1) * 7
    assert [topology.kind for topology in grid if topology.states == 3 and topology.mixtures == 1] == ["A", "B", "C"]
    assert [Topology.named(str(topology)) for topology in grid] == grid
