"""The architecture of a monitor, as a tagged union of four kinds. A model file stores it beside the state dict."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mdetorch.config import FrozenConfig
from mdetorch.events import BACKGROUND, IRREGULAR
from mdetorch.features.config import DropoutConfig, ExtractorConfig, FilterbankConfig, NoiseFloorConfig
from mdetorch.monitor.label_set import LabelSet
from mdetorch.novelty.config import NoveltyConfig


class EncoderConfig(FrozenConfig):
    """An encoder of `width` channels, projected to `output` for the detectors. Its last `causal` layers are causal."""

    width: PositiveInt
    dilations: list[NonNegativeInt]
    output: PositiveInt
    causal: NonNegativeInt = 0


class DetectorConfig(FrozenConfig):
    """A "kernel" detector, which uses `states`, `kernels` and `gamma`, or an "mlp", which uses `hidden`.

    A detector's block extends `before` and `after` frames from the frame that it scores.
    """

    kind: Literal["kernel", "mlp"]
    states: PositiveInt
    kernels: PositiveInt
    before: NonNegativeInt
    after: NonNegativeInt
    gamma: NonNegativeFloat
    hidden: PositiveInt


class ContextConfig(FrozenConfig):
    """The audio that is processed on either side of a file that is one of a consecutive series.

    The warm-up is the longer of `warmup_seconds` and `warmup_steps`, and exceeds the memory of the noise floor, the
    network and a held alarm together. An event that ends within `overrun_seconds` of its file's end is labelled once.
    """

    warmup_seconds: NonNegativeFloat = 60.0
    warmup_steps: NonNegativeInt = 120
    overrun_seconds: NonNegativeFloat = 10.0


class BaseMonitorConfig(FrozenConfig):
    """The settings that every kind of monitor has.

    Attributes:
        rule: The value of the training setting `monitor.rule` that gives this kind.
        classes: The classes that have a detector, with any background first.
        encoder: None if the detectors take the features directly.
        silence_is_signal: The training audio had digital silence, so it is not treated as missing data.
        class_bands: Each class's lowest and highest frequency in hertz, where known.
        has_labelled_bands: `class_bands` came from the label files.
    """

    rule: ClassVar[str]

    bands: FilterbankConfig
    classes: list[str]
    encoder: EncoderConfig | None
    detector: DetectorConfig
    silence_is_signal: bool = False
    class_bands: dict[str, list[float]] = Field(default_factory=dict)
    has_labelled_bands: bool = False
    dropout: DropoutConfig = Field(default_factory=DropoutConfig)
    context: ContextConfig = Field(default_factory=ContextConfig)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(set(self.classes)) < len(self.classes) or IRREGULAR in self.classes or BACKGROUND in self.classes[1:]:
            raise ValueError(f"classes must be unique, exclude {IRREGULAR}, and have any {BACKGROUND} first")
        return self

    @property
    def label_set(self) -> LabelSet:
        return LabelSet(self.classes)

    @abstractmethod
    def create_extractor_config(self) -> ExtractorConfig:
        """Return the stages of feature extraction that this kind's scorer needs."""

    def enable_network(self) -> Self | OpenSetConfig:
        """Return the equivalent config that has an encoder and detectors."""
        return self


class PaperConfig(BaseMonitorConfig):
    """The rule of Watanabe et al.: a frame that no detector accepts is irregular."""

    rule: ClassVar[str] = "paper"
    kind: Literal["paper"] = "paper"
    step_seconds: PositiveFloat = 0.125

    def create_extractor_config(self) -> ExtractorConfig:
        return ExtractorConfig(filterbank=self.bands, step_seconds=self.step_seconds)


class SurveyConfig(BaseMonitorConfig):
    """Detection of target classes in an open soundscape, without anomaly detection."""

    rule: ClassVar[str] = "survey"
    kind: Literal["survey"] = "survey"
    floor: NoiseFloorConfig

    def create_extractor_config(self) -> ExtractorConfig:
        return ExtractorConfig(
            filterbank=self.bands, floor=self.floor, silence_is_signal=self.silence_is_signal, dropout=self.dropout
        )


class NoveltyMonitorConfig(BaseMonitorConfig):
    """The settings shared by the two kinds that have a calibrated anomaly score."""

    rule: ClassVar[str] = "familiarity"
    novelty: NoveltyConfig

    def create_extractor_config(self) -> ExtractorConfig:
        return ExtractorConfig(
            filterbank=self.bands,
            floor=self.novelty.floor,
            texture=self.novelty.texture,
            silence_is_signal=self.silence_is_signal,
            dropout=self.dropout,
        )


class NormalOnlyConfig(NoveltyMonitorConfig):
    """Anomaly detection without a network. `encoder` and `detector` are used if fine-tuning adds classes."""

    kind: Literal["normal_only"] = "normal_only"

    def enable_network(self) -> OpenSetConfig:
        return OpenSetConfig.model_validate(dict(self) | {"kind": "open_set"})


class OpenSetConfig(NoveltyMonitorConfig):
    """Detection of known classes, and anomaly detection for all other sound."""

    kind: Literal["open_set"] = "open_set"

    def create_extractor_config(self) -> ExtractorConfig:
        return super().create_extractor_config().replace(has_envelope=True)


type MonitorConfig = Annotated[
    PaperConfig | SurveyConfig | NormalOnlyConfig | OpenSetConfig, Field(discriminator="kind")
]
