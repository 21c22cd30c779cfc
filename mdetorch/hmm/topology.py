"""The four HMM types of Betkowska et al. (section 3.2), and their description lengths."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

KINDS = ("A", "B", "C", "D")


@dataclass(frozen=True, order=True)
class Topology:
    """An HMM's type, number of states, and number of Gaussians per state.

    Type A is ergodic. B is left-to-right, C may also skip one state, and D may skip any number of states.
    """

    kind: str
    states: int
    mixtures: int

    def __str__(self) -> str:
        return f"{self.kind}{self.states}x{self.mixtures}"

    @classmethod
    def named(cls, name: str) -> Topology:
        """Parse a name such as "B3x4", the inverse of `str`."""
        states, mixtures = name[1:].split("x")
        return cls(name[0], int(states), int(mixtures))

    def allowed_starts(self) -> np.ndarray:
        """Return the boolean mask [state] of the possible initial states."""
        return np.arange(self.states) < (self.states if self.kind == "A" else 1)

    def allowed_transitions(self) -> np.ndarray:
        """Return the boolean mask [from state, to state] of the possible transitions."""
        step_ranges = {"A": (-self.states, self.states), "B": (0, 1), "C": (0, 2), "D": (0, self.states)}
        min_step, max_step = step_ranges[self.kind]
        steps = np.arange(self.states) - np.arange(self.states)[:, None]
        return (min_step <= steps) & (steps <= max_step)

    def count_free_parameters(self, feature_count: int) -> int:
        """Count the parameters, excluding forbidden transitions and the last term of each probability vector."""
        start_count = int(self.allowed_starts().sum()) - 1
        transition_count = int(self.allowed_transitions().sum()) - self.states
        emission_count = self.states * (self.mixtures - 1 + 2 * feature_count * self.mixtures)
        return start_count + transition_count + emission_count

    def compute_description_length(self, log_likelihood: float, frame_count: int, feature_count: int) -> float:
        """Compute the MDL criterion in nats, from the total `log_likelihood` of `frame_count` frames."""
        return -log_likelihood + self.count_free_parameters(feature_count) / 2 * math.log(frame_count)


def build_topology_grid(kinds: Iterable[str], states: Iterable[int], mixtures: Iterable[int]) -> list[Topology]:
    """List every distinct combination of the arguments.

    With one state all four types are the same model, with two states B to D are, and with three states C and D are.
    """
    kinds_and_states: dict[bytes, tuple[str, int]] = {}
    for state_count in sorted(states):
        for kind in sorted(kinds):
            transition_mask = Topology(kind, state_count, 1).allowed_transitions()
            kinds_and_states.setdefault(transition_mask.tobytes(), (kind, state_count))
    return [
        Topology(kind, state_count, mixture_count)
        for kind, state_count in kinds_and_states.values()
        for mixture_count in sorted(set(mixtures))
    ]
