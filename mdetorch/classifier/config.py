"""The architecture of a trained classifier, as stored in its model file."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from mdetorch.classifier.observations import CEPSTRAL_FRAMES
from mdetorch.classifier.summaries import SUMMARIES
from mdetorch.config import FrozenConfig
from mdetorch.features import FilterbankConfig
from mdetorch.hmm import KINDS, Topology


def _check_summary_name(name: str) -> str:
    if name not in SUMMARIES:
        raise ValueError(f"unknown summary {name!r}; expected one of {', '.join(SUMMARIES)}")
    return name


def _check_features_name(name: str) -> str:
    return name if name == CEPSTRAL_FRAMES else _check_summary_name(name)


def _check_topology(topology: Topology) -> Topology:
    if topology.kind not in KINDS or topology.states < 1 or topology.mixtures < 1:
        raise ValueError(f"invalid HMM topology {topology}")
    return topology


class HMMSystemConfig(FrozenConfig):
    """One HMM system.

    `features` is "frames" or the name of a summary. Each observation covers `frames_per_step` spectrogram frames and
    has `feature_count` values. With `per_frame`, log likelihoods are divided by the number of observations.
    """

    features: Annotated[str, AfterValidator(_check_features_name)]
    frames_per_step: PositiveInt
    feature_count: PositiveInt
    topology: Annotated[Topology, AfterValidator(_check_topology)]
    per_frame: bool


class KernelSystemConfig(FrozenConfig):
    """One kernel system: the name of its summary, and the number of training clips that it stores."""

    summary: Annotated[str, AfterValidator(_check_summary_name)]
    exemplar_count: NonNegativeInt


class MixtureConfig(FrozenConfig):
    """The mixture of experts.

    `groups` lists the class indices that each set of experts discriminates: one group for MoE A, several for MoE B.
    With `soft_gate`, every group's experts score all classes. `shared` gives the classes of a group one network,
    `direct` adds a weighted sum of log posteriors to each network's output, and `learn_temperature` trains a
    temperature for each system's posterior.
    """

    groups: list[list[NonNegativeInt]] = Field(min_length=1)
    hidden_size: PositiveInt
    shared: bool
    direct: bool
    soft_gate: bool
    learn_temperature: bool


class ClassifierConfig(FrozenConfig):
    """Everything except the tensors that is needed to rebuild a `Classifier`.

    Systems are ordered: the HMM systems, the kernel systems, then the joint system. `selected_system_index` is the
    single system with the highest validation accuracy.
    """

    labels: list[str] = Field(min_length=2)
    filterbank: FilterbankConfig
    hmm_systems: list[HMMSystemConfig]
    kernel_systems: list[KernelSystemConfig]
    has_joint_system: bool
    mixture: MixtureConfig
    selected_system_index: NonNegativeInt

    @property
    def system_count(self) -> int:
        """The number of systems, including the joint one."""
        return len(self.hmm_systems) + len(self.kernel_systems) + int(self.has_joint_system)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.selected_system_index >= self.system_count:
            raise ValueError(
                f"selected_system_index is {self.selected_system_index}, but there are {self.system_count} systems"
            )
        if self.has_joint_system and len({system.exemplar_count for system in self.kernel_systems}) != 1:
            raise ValueError("has_joint_system requires kernel systems that all have the same exemplar_count")
        if sorted(index for group in self.mixture.groups for index in group) != list(range(len(self.labels))):
            raise ValueError(f"mixture.groups must contain each of the {len(self.labels)} class indices exactly once")
        return self
