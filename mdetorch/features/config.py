"""Settings of feature extraction. A model file stores all of them."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mdetorch.config import Fraction, FrozenConfig

MIN_POWER = 1e-13  # well below the quantisation noise of 16-bit audio


class FilterbankConfig(FrozenConfig):
    """A filter bank of `count` bands from `low_hz` to `top_hz`. `window` and `hop` are in samples.

    If `bass_count` is positive, that many of the bands lie below `bass_hz` and use every `bass_stride`th sample of the
    whole window. The other bands then use only the `fine_window` samples at its centre.
    """

    sample_rate: PositiveInt
    window: PositiveInt
    hop: PositiveInt
    count: PositiveInt
    scale: Literal["mel", "linear"]
    top_hz: PositiveFloat
    low_hz: NonNegativeFloat = 0.0
    bass_count: NonNegativeInt = 0
    bass_hz: NonNegativeFloat = 0.0
    bass_stride: NonNegativeInt = 0
    fine_window: NonNegativeInt = 0
    min_power: PositiveFloat = MIN_POWER  # lower bound on a band's power
    bass_taps: PositiveInt = 4  # length of the anti-aliasing filter, in units of `bass_stride`
    bass_bin_hz: PositiveFloat = 87.5  # nominal width of a bass bin, so that the mel scale bends at the eighth bin

    @property
    def hop_seconds(self) -> float:
        return self.hop / self.sample_rate


class NoiseFloorConfig(FrozenConfig):
    """The running noise floor. conf/novelty.yaml describes each field."""

    block_seconds: PositiveFloat
    past_blocks: NonNegativeInt
    future_blocks: NonNegativeInt
    lookahead_blocks: NonNegativeInt
    quantile: Fraction = Field(gt=0)
    flux_bands: PositiveInt
    min_flux: PositiveFloat
    max_imputed_seconds: NonNegativeFloat

    @model_validator(mode="after")
    def _check_lookahead(self) -> Self:
        if self.lookahead_blocks > self.future_blocks:
            raise ValueError(f"lookahead_blocks={self.lookahead_blocks} exceeds future_blocks={self.future_blocks}")
        return self


class TextureConfig(FrozenConfig):
    """Statistics of band envelopes within a block. conf/novelty.yaml describes each field."""

    hop_seconds: PositiveFloat
    bands: PositiveInt
    modulation_bins: PositiveInt


class DropoutConfig(FrozenConfig):
    """The shortest run of zero samples that counts as a dropout: the longer of the two lengths."""

    min_seconds: PositiveFloat = 0.002
    min_samples: PositiveInt = 16


class ExtractorConfig(FrozenConfig):
    """The stages of a `FeatureExtractor`.

    `floor` enables dropout masking and the noise floor, and sets the step to one block. Without it, the step is
    `step_seconds`. `texture` adds block statistics, and requires `floor`. With `silence_is_signal`, digital silence is
    processed like any other audio; otherwise it is missing data.
    """

    filterbank: FilterbankConfig
    floor: NoiseFloorConfig | None = None
    texture: TextureConfig | None = None
    has_envelope: bool = False
    silence_is_signal: bool = True
    dropout: DropoutConfig = Field(default_factory=DropoutConfig)
    step_seconds: PositiveFloat = 0.125
