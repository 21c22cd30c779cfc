"""The interface of a training recipe."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdetorch.io.corpus import Recording
from mdetorch.monitor import EncoderConfig, LabelSet, Monitor, MonitorConfig
from mdetorch.training.config import RunConfig
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config
from mdetorch.training.monitor.architecture import infer_detector_config, measure_event_durations
from mdetorch.training.monitor.data.class_bands import estimate_class_bands
from mdetorch.training.monitor.data.silence import is_noise_gated
from mdetorch.training.monitor.data.unlabelled import pseudo_label_recordings
from mdetorch.training.monitor.plan import DataSplit, TrainingPlan, TrainingResult


class Recipe(ABC):
    """How one kind of monitor is configured, initialized and trained. `settings` is `config.monitor`."""

    def __init__(self, config: RunConfig, run_directory: Path) -> None:
        self.config = config
        self.settings = config.get_monitor_config()
        self.run_directory = run_directory

    def infer_design(self, recordings: Sequence[Recording], label_set: LabelSet) -> MonitorConfig:
        """Return the config of a new monitor, inferring from `recordings` what the settings leave open."""
        channel = self.config.data.channel
        durations = measure_event_durations(recordings)
        class_bands = estimate_class_bands(recordings, channel)
        bands = infer_filterbank_config(
            self.select_features(label_set, class_bands.bands),
            min(recording.sample_rate for recording in recordings),
            durations.typical,
            durations.shortest,
            class_bands.bands.values(),
        )
        encoder = self.settings.encoder
        return self.create_design(
            bands=bands,
            classes=label_set.classes,
            encoder=None if encoder is None else EncoderConfig(**dict(encoder)),
            detector=infer_detector_config(self.settings.detector, bands, durations.typical),
            silence_is_signal=is_noise_gated(recordings, bands, channel),
            class_bands=class_bands.bands,
            has_labelled_bands=class_bands.has_labelled_bands,
        )

    def select_features(self, label_set: LabelSet, class_bands: Mapping[str, Sequence[float]]) -> FeaturesConfig:
        """Return the filter bank settings for classes that occupy `class_bands`."""
        return self.config.features

    def label_recordings(self, monitor: Monitor, recordings: Sequence[Recording]) -> list[Recording]:
        """Label `recordings`, which have no label files, so that fine-tuning retains the classes of `monitor`."""
        return pseudo_label_recordings(monitor, recordings, self.config.data.channel)

    @abstractmethod
    def create_design(self, **fields: Any) -> MonitorConfig:
        """Return this kind's config, given the `fields` of `BaseMonitorConfig`."""

    @abstractmethod
    def create_monitor(self, design: Any) -> Monitor:
        """Return an untrained monitor for this kind's `design`, whose lookahead it may reduce."""

    @abstractmethod
    def train(self, monitor: Monitor, data: DataSplit, plan: TrainingPlan) -> TrainingResult:
        """Train `monitor` in place."""
