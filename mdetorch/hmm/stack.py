"""Fitted HMMs as a torch module, so that a classifier can be exported and scores clips without hmmlearn."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from mdetorch.features.fast_paths import is_capturing
from mdetorch.hmm.topology import Topology

if TYPE_CHECKING:
    from mdetorch.hmm.model import TopologyHMM

PARAMETER_NAMES = ("startprob", "transmat", "weights", "means", "covars")  # hmmlearn's, without the trailing underscore
FRAMES_PER_BLOCK = 256  # bounds the memory of the emission densities
LOG_ZERO = -1e30  # finite, because a log-sum-exp of only -inf is NaN in some runtimes


class HMMStack(nn.Module):
    """`model_count` diagonal-covariance GMM-HMMs of one topology."""

    startprob: Tensor
    transmat: Tensor
    weights: Tensor
    means: Tensor
    covars: Tensor

    def __init__(self, model_count: int, topology: Topology, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("startprob", torch.ones(model_count, topology.states))
        self.register_buffer("transmat", torch.ones(model_count, topology.states, topology.states))
        self.register_buffer("weights", torch.ones(model_count, topology.states, topology.mixtures))
        self.register_buffer("means", torch.ones(model_count, topology.states, topology.mixtures, feature_count))
        self.register_buffer("covars", torch.ones(model_count, topology.states, topology.mixtures, feature_count))

    def forward(self, frames: Tensor, max_frame_count: int) -> Tensor:
        """Compute the log likelihoods [clip, model] of `frames` [clip, frame, feature] by the forward algorithm.

        `max_frame_count` is the longest input that a captured graph must accept, and sets that graph's cost. Eager
        mode ignores it.
        """
        log_start = self.startprob.double().log()
        log_transitions = self.transmat.double().log()
        if is_capturing():
            log_emissions = self.compute_log_emissions(frames).double()
            steps = log_emissions[..., None] + log_transitions.clamp_min(LOG_ZERO)
            # The last step includes one transition too many, which has no effect: each row of `transmat` sums to 1.
            product = _reduce_log_product(steps, max_frame_count)
            return (log_start.clamp_min(LOG_ZERO) + product.logsumexp(3)).logsumexp(2).float()

        log_predicted = log_start
        for block in frames.split(FRAMES_PER_BLOCK, 1):
            for log_emission in self.compute_log_emissions(block).double().unbind(1):
                log_alpha = log_predicted + log_emission
                log_predicted = (log_alpha[:, :, :, None] + log_transitions).logsumexp(2)
        return log_alpha.logsumexp(2).float()

    def compute_log_emissions(self, frames: Tensor) -> Tensor:
        """Compute the log densities [clip, frame, model, state] of `frames` [clip, frame, feature]."""
        precisions = 1 / self.covars
        normalizers = ((2 * math.pi * self.covars).log() + precisions * self.means**2).sum(3) / 2
        constants = self.weights.log() - normalizers
        coefficients = torch.cat([precisions * self.means, -precisions / 2], 3).flatten(0, 2)
        log_densities = (torch.cat([frames, frames**2], 2) @ coefficients.T).unflatten(2, constants.shape)
        return (log_densities + constants).logsumexp(4)

    def copy_from_model(self, index: int, model: TopologyHMM) -> None:
        """Set the parameters at `index` to those of the fitted `model`."""
        for name in PARAMETER_NAMES:
            getattr(self, name)[index] = torch.from_numpy(getattr(model, f"{name}_"))

    def copy_to_model(self, index: int, model: TopologyHMM) -> None:
        """Set the parameters of `model` to those at `index`."""
        for name in PARAMETER_NAMES:
            setattr(model, f"{name}_", getattr(self, name)[index].double().numpy())


def _reduce_log_product(matrices: Tensor, max_count: int) -> Tensor:
    """Multiply the log-domain `matrices` [clip, step, model, state, state] in order along the step axis.

    A captured graph cannot loop over a variable number of steps. This pads with identity matrices to `max_count` steps
    and multiplies adjacent pairs, so every size in the tree is static. Symbolic sizes would double the export time.
    """
    is_diagonal = torch.eye(matrices.shape[-1], device=matrices.device) > 0
    identity = torch.zeros_like(matrices[:, :1]).masked_fill(~is_diagonal, LOG_ZERO)
    padded_indices = torch.arange(max_count, device=matrices.device).clamp_max(matrices.shape[1])
    matrices = torch.cat([matrices, identity], 1).index_select(1, padded_indices)
    count = max_count
    while count > 1:
        if count % 2 == 1:
            matrices = torch.cat([matrices, identity], 1)
        matrices = (matrices[:, 0::2, :, :, :, None] + matrices[:, 1::2, :, None]).logsumexp(4)
        count = (count + 1) // 2
    return matrices[:, 0]
