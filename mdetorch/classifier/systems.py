"""The two kinds of scoring system. Each takes a list of batches [clip, band, frame] and processes all their clips."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from mdetorch.classifier.config import HMMSystemConfig, KernelSystemConfig
from mdetorch.classifier.observations import CEPSTRAL_FRAMES, Observations
from mdetorch.classifier.summaries import SUMMARIES, count_features
from mdetorch.hmm import Topology
from mdetorch.hmm.stack import HMMStack


class HMMSystem(nn.Module):
    """One HMM per class, all of one topology. Scores are log likelihoods of the clip, or per step with `per_frame`."""

    def __init__(self, observations: Observations, class_count: int, topology: Topology, per_frame: bool) -> None:
        super().__init__()
        self.observations = deepcopy(observations)
        self.hmms = HMMStack(class_count, topology, observations.feature_count)
        self.topology = topology
        self.per_frame = per_frame
        self.name = append_features_name(f"HMM {topology}", observations.name)

    @property
    def config(self) -> HMMSystemConfig:
        return HMMSystemConfig(
            features=self.observations.name,
            frames_per_step=self.observations.frames_per_step,
            feature_count=self.observations.feature_count,
            topology=self.topology,
            per_frame=self.per_frame,
        )

    def forward(self, batches: list[Tensor], max_frame_count: int) -> Tensor:
        """Compute scores [clip, class]. `max_frame_count` bounds the length of a spectrogram in a captured graph."""
        max_step_count = max_frame_count // self.observations.frames_per_step + 1
        scores = []
        for spectrograms in batches:
            sequences = self.observations(spectrograms)
            log_likelihoods = self.hmms(sequences, max_step_count)
            scores.append(log_likelihoods / sequences.shape[1] if self.per_frame else log_likelihoods)
        return torch.cat(scores)


def append_features_name(name: str, features_name: str) -> str:
    """Return a display name such as "HMM A1x1 on cepstra". The paper's cepstral frames add no suffix."""
    return name if features_name == CEPSTRAL_FRAMES else f"{name} on {features_name}"


class KernelSystem(nn.Module):
    """A summary of the whole clip, scored by its similarity to the exemplars: the summaries of some training clips."""

    def __init__(self, band_count: int, class_count: int, summary_name: str, exemplar_count: int) -> None:
        super().__init__()
        self.name = summary_name
        self.summary = SUMMARIES[summary_name](band_count)
        feature_count = count_features(self.summary, band_count)
        self.machine = KernelMachine(
            exemplars=torch.zeros(exemplar_count, feature_count),
            classes=torch.zeros(exemplar_count, dtype=torch.int64),
            scale=torch.ones(feature_count),
            class_count=class_count,
        )

    @property
    def config(self) -> KernelSystemConfig:
        return KernelSystemConfig(summary=self.name, exemplar_count=len(self.machine.exemplars))

    def forward(self, batches: list[Tensor]) -> Tensor:
        """Compute similarities [clip, exemplar]. Their product with `machine.weights` is the system's scores."""
        return self.machine.compute_similarities(torch.cat([self.summary(spectrograms) for spectrograms in batches]))


class KernelMachine(nn.Module):
    """Kernel ridge regression from summaries onto classes."""

    exemplars: Tensor  # [exemplar, feature]
    classes: Tensor  # [exemplar]; stored so that fine-tuning needs no training audio
    scale: Tensor  # [feature]
    weights: Tensor  # [exemplar, class]
    center: Tensor  # [feature]
    squared_norms: Tensor  # [exemplar]

    def __init__(self, exemplars: Tensor, classes: Tensor, scale: Tensor, class_count: int) -> None:
        super().__init__()
        self.register_buffer("exemplars", exemplars)
        self.register_buffer("classes", classes)
        self.register_buffer("scale", scale)
        self.register_buffer("weights", torch.zeros(len(exemplars), class_count))
        _cache_exemplar_norms(self)
        self.register_load_state_dict_post_hook(_cache_exemplar_norms)

    def compute_similarities(self, summaries: Tensor) -> Tensor:
        """Evaluate the kernel [clip, exemplar] for `summaries` [clip, feature].

        The kernel is rational quadratic: its heavy tail still ranks the classes for a clip far from every exemplar.
        """
        standardized = (summaries - self.center) / self.scale
        rescaled = standardized / self.scale
        products = rescaled @ self.exemplars.T - (rescaled @ self.center)[:, None]
        squared_distances = standardized.square().sum(1, keepdim=True) + self.squared_norms - 2 * products
        return 1 / (1 + squared_distances.clamp_min(0.0) / (4 * self.scale.shape[0]))


def _cache_exemplar_norms(machine: KernelMachine, *_: object) -> None:
    """Precompute the term of each distance that is independent of the clip. Centring limits cancellation error."""
    center = machine.exemplars.mean(0).nan_to_num()
    machine.register_buffer("center", center, persistent=False)
    squared_norms = (machine.exemplars - center).div_(machine.scale).square_().sum(1)
    machine.register_buffer("squared_norms", squared_norms, persistent=False)
