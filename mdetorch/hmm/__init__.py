"""Hidden Markov models with Gaussian mixture emissions. Fitting needs no torch, and scoring needs no hmmlearn."""

from mdetorch.hmm.topology import KINDS, Topology, build_topology_grid

__all__ = ["KINDS", "Topology", "build_topology_grid"]
