"""Types and ranges of `monitor.*`. The default values and their descriptions are in conf/task/monitor.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mdetorch.config import Fraction, FrozenConfig
from mdetorch.inference.calibration import MAX_ALARMS_PER_HOUR, MIN_ALARMS_PER_HOUR
from mdetorch.novelty.config import NoveltyConfig
from mdetorch.training.monitor.weak.config import WeakConfig

NETWORK_PARTS = ("encoder", "projection", "kernels", "metrics", "thresholds")

Decibels = Annotated[float, Field(ge=0, le=40)]
Count = Annotated[int, Field(ge=0, le=10**9)]
Size = Annotated[int, Field(ge=1, le=4096)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Positive = Annotated[float, Field(ge=1e-9, le=1e6)]


class EncoderSettings(FrozenConfig):
    """`monitor.encoder`: the requested encoder, before its lookahead is limited."""

    width: Size
    dilations: list[Size]
    output: Size


class DetectorSettings(FrozenConfig):
    """`monitor.detector`: the requested detectors. A `before` or `after` of None is inferred from the data."""

    kind: Literal["kernel", "mlp"]
    states: Size
    kernels: Size
    before: Count | None
    after: Count | None
    gamma: NonNegative
    hidden: Size


class LossConfig(FrozenConfig):
    """`monitor.loss`: the sigmoid slopes of the MDE loss, and the costs of misses and false positives."""

    miss_slope: Positive
    alarm_slope: Positive
    miss_weight: Positive
    alarm_weight: Positive


class OptimiserConfig(FrozenConfig):
    """`monitor.optimiser`. `scales` multiplies the learning `rate` by network part, and defaults to 1."""

    name: Literal["adam", "gpd"]
    rate: Positive
    scales: dict[str, NonNegative]


class BatchConfig(FrozenConfig):
    """`monitor.batch`: the number of crops in a batch, and the number of frames in a crop."""

    crops: Size
    frames: Size


class AugmentConfig(FrozenConfig):
    """`monitor.augment`: the strength or the probability of each augmentation."""

    stretch: Fraction
    shift: Fraction
    room_db: Decibels
    event_db: Decibels
    lag_db: Decibels
    remix: Fraction
    unknown: Fraction
    faint: Fraction
    on_top: Fraction
    swap: Fraction
    hard: Fraction
    overlap: Annotated[float, Field(ge=0, le=0.5)]
    distance_db: Decibels
    reverb: Fraction
    recorder: Fraction

    @model_validator(mode="after")
    def _check_anomaly_fractions(self) -> Self:
        total = self.unknown + self.faint + self.on_top
        if total > 1 + 1e-9:
            raise ValueError(f"the sum of unknown, faint and on_top must be at most 1, not {total:g}")
        return self


class WholeEventsConfig(FrozenConfig):
    """`monitor.whole_events`: how each class's maximum gap and minimum duration follow from its labels."""

    quantile: Fraction
    gap_share: Fraction
    gap_length_share: Fraction
    length_share: Fraction
    always_enough: NonNegative


class SurveyTrainingConfig(FrozenConfig):
    """`monitor.survey`: the settings that only `rule=survey` uses."""

    margin_octaves: Annotated[float, Field(ge=0, le=40)]
    hard_negatives: Count


class MonitorTrainingConfig(FrozenConfig):
    """`monitor`: the architecture to train, and how to train, validate and calibrate it."""

    rule: Literal["familiarity", "survey", "paper"]
    alarms_per_hour: Annotated[float, Field(ge=MIN_ALARMS_PER_HOUR, le=MAX_ALARMS_PER_HOUR)]
    longest_delay: NonNegative
    held_out: Annotated[float, Field(ge=0, le=0.9)]
    precision: Any  # a number or a mapping by class, which is checked once the classes are known
    recall: Any
    warm_up_steps: Count
    patience: Fraction
    steps: Count
    epochs: Count | None
    mde_share: Fraction
    finetune_share: Fraction
    retrain_encoder: bool
    encoder: EncoderSettings | None
    detector: DetectorSettings
    loss: LossConfig
    optimiser: OptimiserConfig
    batch: BatchConfig
    augment: AugmentConfig
    whole_events: WholeEventsConfig
    survey: SurveyTrainingConfig
    weak: WeakConfig
    novelty: NoveltyConfig

    @field_validator("optimiser")
    @classmethod
    def _check_scaled_parts(cls, optimiser: OptimiserConfig) -> OptimiserConfig:
        """`OptimiserConfig` itself accepts any part, because `MdeModule` also trains a user's own network."""
        for part in optimiser.scales:
            if part not in NETWORK_PARTS:
                raise ValueError(
                    f"there is no setting monitor.optimiser.scales.{part}; the parts are {', '.join(NETWORK_PARTS)}"
                )
        return optimiser
