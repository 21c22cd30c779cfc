"""The schema of `monitor.novelty`. conf/novelty.yaml has the values and describes each field."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mdetorch.config import Fraction, FrozenConfig, PowerOfTwo
from mdetorch.features.config import NoiseFloorConfig, TextureConfig


class LongTermConfig(FrozenConfig):
    """Novelty of windows of several seconds."""

    radius: PositiveInt
    sharpness: PositiveFloat
    gain: PositiveFloat
    max_excess: float
    hysteresis: NonNegativeFloat
    hold_blocks: PowerOfTwo
    max_notch_depth: NonNegativeFloat
    tilt_removal: float


class TransientConfig(FrozenConfig):
    """Novelty of short sounds, in a monitor without classes."""

    frames: Literal[1, 2, 4]
    radius: NonNegativeInt
    gain: PositiveFloat
    max_rise_excess: float
    max_excess: float


class OpenSetDecisionConfig(FrozenConfig):
    """Novelty and class of events, in a monitor with classes."""

    unknown_weight: float
    min_unknown_margin: float
    unknown_tolerance: float
    mixture_tolerance: float
    uncertainty_weight: float
    confident_margin: NonNegativeFloat
    overlap_weight: float
    overlap_frames: NonNegativeInt
    overlap_bias: float
    short_event_frames: NonNegativeFloat
    short_event_penalty: float
    truncation_frames: PositiveFloat
    truncation_penalty: float
    foreground_novelty: float
    extension_novelty: float
    extension_frames: NonNegativeInt
    extension_level: PositiveFloat
    extension_boost: float
    known_class_margin: float
    known_class_frames: NonNegativeInt
    max_gap_frames: NonNegativeInt
    max_gap_depth: float
    pooling_frames: PowerOfTwo
    pooling_lookahead: PowerOfTwo
    pause_weight: NonNegativeFloat
    boundary_frames: NonNegativeInt
    vote_scale: PositiveFloat
    boundary_slope: PositiveFloat


class ToleranceConfig(FrozenConfig):
    """Novelty that is tolerated in a class with few or varied examples."""

    few_shot_scale: NonNegativeFloat
    few_shot_examples: PositiveFloat
    example_seconds: PositiveFloat
    min_deviation_db: float
    per_db: NonNegativeFloat
    max_tolerance: NonNegativeFloat


class ThresholdConfig(FrozenConfig):
    """The threshold for a target false-alarm rate."""

    peak_seconds: PositiveFloat
    tail_scale: PositiveFloat
    prior_threshold: float
    prior_rate: PositiveFloat
    prior_alarms: NonNegativeFloat


class ResolutionConfig(FrozenConfig):
    """For each descriptor, the root-mean-square change below which distances do not shrink further."""

    peaks: NonNegativeFloat
    deviation: NonNegativeFloat
    bursts: NonNegativeFloat
    crest: NonNegativeFloat
    flatness: NonNegativeFloat
    modulation: NonNegativeFloat
    floor_shape: NonNegativeFloat
    floor_contrast: NonNegativeFloat
    floor_flux: NonNegativeFloat
    level: NonNegativeFloat
    rise: NonNegativeFloat
    spectrum: NonNegativeFloat
    embedding: NonNegativeFloat


class BankConfig(FrozenConfig):
    """Sizes and calibration of the memory banks."""

    long_term_size: PositiveInt
    frame_size: PositiveInt
    augmented_fraction: Fraction
    shrinkage: PositiveFloat
    quantile: float = Field(gt=0.5, lt=1)
    min_scale: PositiveFloat
    floor_support_blocks: PositiveInt
    resolution: ResolutionConfig


class NoveltyConfig(FrozenConfig):
    """Every setting of anomaly detection that is neither learned nor calibrated."""

    floor: NoiseFloorConfig
    texture: TextureConfig
    long_term: LongTermConfig
    transient: TransientConfig
    open_set: OpenSetDecisionConfig
    tolerance: ToleranceConfig
    threshold: ThresholdConfig
    banks: BankConfig
