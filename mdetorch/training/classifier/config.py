"""The classifier's training settings. conf/task/classify.yaml has their default values and descriptions."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from mdetorch.config import FrozenConfig
from mdetorch.errors import UserError

FREEZABLE_PARTS = ("hmms", "kernels", "experts", "gate")


def _require_choice(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"must be one of {', '.join(choices)}")
    return value


def _check_summary_name(name: str) -> str:
    from mdetorch.classifier.summaries import SUMMARIES  # imports torch

    return _require_choice(name, SUMMARIES)


def _check_features_name(name: str) -> str:
    from mdetorch.classifier.observations import CEPSTRAL_FRAMES  # imports torch
    from mdetorch.classifier.summaries import SUMMARIES

    return _require_choice(name, [CEPSTRAL_FRAMES, *SUMMARIES])


class HMMTrainingConfig(FrozenConfig):
    """The settings `classifier.hmm`: the topology search, EM training and observation features."""

    kinds: list[Literal["A", "B", "C", "D"]]
    states: list[Annotated[int, Field(ge=1, le=100)]]
    mixtures: list[Annotated[int, Field(ge=1, le=1024)]]
    most_systems: Annotated[int, Field(ge=0)] | None
    iterations: Annotated[int, Field(ge=1)]
    tolerance: Annotated[float, Field(ge=0)]
    variance_floor: Annotated[float, Field(ge=1e-4, le=100)]
    relevance: Annotated[float, Field(ge=1e-3, le=1e9)]
    features: list[Annotated[str, AfterValidator(_check_features_name)]]
    segment_frames: Annotated[int, Field(ge=1)]
    shrinkage: Annotated[float, Field(ge=1e-3, le=1e4)]

    @field_validator("kinds", "states", "mixtures", "features")
    @classmethod
    def _check_not_empty(cls, values: list) -> list:
        if not values:
            raise ValueError("must not be empty. To train without HMMs, set classifier.hmm.most_systems=0")
        return values


class KernelTrainingConfig(FrozenConfig):
    """The settings `classifier.kernel`: kernel ridge regression on whole-clip summaries."""

    summaries: list[Annotated[str, AfterValidator(_check_summary_name)]]
    ridge: Annotated[float, Field(ge=1e-6, le=1e6)]
    most_exemplars: Annotated[int, Field(ge=2, le=10_000)]
    joint: bool


class MixtureTrainingConfig(FrozenConfig):
    """The settings `classifier.mixture`: the architecture and optimisation of the experts and the gate."""

    gate: Literal["none", "hard", "soft"]
    groups: list[list[Annotated[str, Field(coerce_numbers_to_str=True)]]] | None
    hidden: Annotated[int, Field(ge=1, le=1024)]
    shared: bool
    direct: bool
    steps: Annotated[int, Field(ge=1)]
    learning_rate: Annotated[float, Field(ge=0, le=1)]
    restraint: Annotated[float, Field(ge=0, le=1e6)]

    @model_validator(mode="after")
    def _check_groups_have_gate(self) -> Self:
        if self.groups is not None and self.gate == "none":
            raise ValueError("groups needs a gate. Use experiment=moe_b, or classifier.mixture.gate=hard")
        return self


class ClassifierTrainingConfig(FrozenConfig):
    """The settings `classifier`. Field order and types are part of a run's identity, which resuming checks."""

    test_fold: Annotated[str, Field(coerce_numbers_to_str=True)] | None
    inner_folds: Annotated[int, Field(ge=2, le=100)]
    posterior: Literal["per_frame", "paper"]
    jobs: int
    typical_share: Annotated[float, Field(ge=1e-3, le=0.5)]
    hmm: HMMTrainingConfig
    kernel: KernelTrainingConfig
    mixture: MixtureTrainingConfig

    @field_validator("jobs")
    @classmethod
    def _check_jobs(cls, jobs: int) -> int:
        if jobs == 0:
            raise ValueError("must be a number of workers, or -1 for one per core")
        return jobs

    @model_validator(mode="after")
    def _check_has_system(self) -> Self:
        if self.hmm.most_systems == 0 and not self.kernel.summaries:
            raise ValueError(
                "there is no system to train. Raise classifier.hmm.most_systems, or list classifier.kernel.summaries"
            )
        return self


def check_frozen_parts(freeze: list[str]) -> None:
    """Raise a `UserError` if `freeze` names a part that a classifier does not have."""
    for part in freeze:
        if part not in FREEZABLE_PARTS:
            raise UserError(f"A classifier has no part {part} to freeze. Choose from {', '.join(FREEZABLE_PARTS)}.")
