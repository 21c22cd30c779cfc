"""The inputs and the result of a training recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from mdetorch.errors import UserError
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor
from mdetorch.novelty import BankGroup
from mdetorch.training.monitor.calibration.banks import AnomalousSegment
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.targets import Targets

MIN_NORMAL_FRAMES = 16  # in addition to one frame per detector state


@dataclass(frozen=True)
class TrainingPlan:
    """What a recipe trains and what it retains. The defaults train from scratch; `finetune.py` sets the rest.

    Attributes:
        step_fraction: The fraction of each stage's configured steps to run.
        known_labels: The labels whose detectors are already initialized, and whose duration rules are retained.
        favored_labels: The labels that are oversampled.
        standardize_inputs: Fit the mean and deviation of the network's input.
        retain_encoder: Freeze the encoder, train on the replay buffer too, and retain a sample of that buffer.
        retained_bank_groups: The memory banks that are extended at their own scale. The others are refitted.
        retain_peaks: The stored anomaly score peaks are still valid for calibrating the threshold.
        requires_all_classes: A class without examples would be forgotten, so it is an error.
    """

    step_fraction: float = 1.0
    known_labels: frozenset[str] = frozenset()
    favored_labels: frozenset[str] = frozenset()
    standardize_inputs: bool = True
    retain_encoder: bool = False
    retained_bank_groups: frozenset[BankGroup] = frozenset()
    retain_peaks: bool = False
    requires_all_classes: bool = False


class LabelledData(NamedTuple):
    """The `recordings` of a feature `cache` with one version of their labels, which `targets` maps to its rows."""

    cache: FeatureCache
    recordings: Sequence[Recording]
    targets: Targets

    @classmethod
    def create(cls, cache: FeatureCache, recordings: Sequence[Recording], monitor: Monitor) -> Self:
        """Build the targets for the labels of `monitor`, and check that there is enough normal audio to train on."""
        targets = Targets(cache, recordings, monitor.label_set)
        normal_seconds = targets.normal_row_count * cache.row_seconds
        min_seconds = (monitor.design.detector.states + MIN_NORMAL_FRAMES) * cache.hop_seconds
        if normal_seconds < min_seconds:
            raise UserError(
                f"The training data has too little normal audio: {normal_seconds:.3g} s, where at least "
                f"{min_seconds:.3g} s is required. Provide several seconds or more."
            )
        return cls(cache, recordings, targets)


class DataSplit(NamedTuple):
    """The same cache labelled twice. `training` ignores the validation audio, and `full` does not."""

    training: LabelledData
    full: LabelledData

    @property
    def has_validation_audio(self) -> bool:
        return list(self.training.recordings) != list(self.full.recordings)


class TrainingResult(NamedTuple):
    """`validation_model` has not been trained on the validation audio. It may be the trained monitor itself."""

    validation_model: Monitor
    anomalous_segments: list[AnomalousSegment]
