"""The public interface of a monitor. Methods that take files delegate to `inference`, `reports` and `export`."""

import math
import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from mdetorch import limits
from mdetorch.config import validate_config
from mdetorch.errors import UserError
from mdetorch.events import Band, Event
from mdetorch.explanation.reference import NormalReference
from mdetorch.features import FeatureExtractor
from mdetorch.io.model_file import ModelFile, write_model
from mdetorch.monitor.config import MonitorConfig
from mdetorch.monitor.network import CustomParts, Network
from mdetorch.monitor.operating_curves import PrecisionRecallCurves
from mdetorch.monitor.pipeline import Pipeline
from mdetorch.monitor.replay import ReplayBuffer
from mdetorch.monitor.scorers import NoveltyScorer
from mdetorch.monitor.settings import MAX_GAP_SECONDS, PerLabel, check_number, expand_per_label, resolve_thresholds
from mdetorch.monitor.stream import Stream
from mdetorch.monitor.training_files import TrainingFiles
from mdetorch.monitor.weight_transfer import copy_tensors
from mdetorch.novelty import AnomalyThreshold, NoveltyConfig

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from mdetorch.io.clock_time import Clock

MIN_BANDWIDTH_RATIO = 0.95  # of the input to the model: 44.1 kHz audio passes for a 48 kHz model


class Monitor(nn.Module):
    """Detects the events of known classes, and flags other sound as `irregular`.

    Wherever a method takes `audio`, that is a path, or an array [samples] or [channels, samples] with its
    `sample_rate`. `encoder` and `detector` replace the modules that `design` describes; see `CustomParts`.

    Attributes:
        design: The architecture and the fixed settings.
        labels: The label of each row of the scores.
        sample_rate: The rate that the model runs at. Other rates are resampled.
        delay: The most seconds between a sound and its score in a stream.
    """

    def __init__(
        self, design: MonitorConfig, encoder: nn.Module | None = None, detector: nn.Module | None = None
    ) -> None:
        super().__init__()
        limits.check_classes(len(design.classes))
        custom = CustomParts(encoder, detector)
        self.custom_parts = [name for name, module in custom._asdict().items() if module is not None]
        self.design = design.enable_network() if self.custom_parts else design
        self.label_set = design.label_set
        self.labels = self.label_set.labels
        self.source_path: Path | None = None

        self.pipeline = Pipeline(self.design, custom)
        self.replay: ReplayBuffer | None = None
        if self.network is not None and self.pipeline.scorer.uses_replay:
            self.replay = ReplayBuffer(self.network.width, self.network.output_count)
        self.normal_reference = NormalReference(design.bands)
        self.training_files = TrainingFiles()
        self.operating_curves = PrecisionRecallCurves(len(design.classes))

        self.sample_rate = self.pipeline.sample_rate
        self.hop_seconds = self.pipeline.hop_seconds
        self.first_time = self.pipeline.first_time
        self.delay = self.pipeline.delay
        self.eval()

    @property
    def network(self) -> Network | None:
        """The encoder and detectors. A normal-only monitor has none."""
        return self.pipeline.scorer.get_network()

    @property
    def anomaly_threshold(self) -> AnomalyThreshold | None:
        """The calibrated threshold. A survey, and a monitor with the paper's rule, have none."""
        return self.pipeline.scorer.get_anomaly_threshold()

    @property
    def threshold(self) -> float:
        """The anomaly score above which sound is irregular, including the sensitivity."""
        calibrated = self.anomaly_threshold
        return float(self.pipeline.offsets.irregular + (0 if calibrated is None else calibrated.value))

    @property
    def detects_anomalies(self) -> bool:
        """Whether it ever reports `irregular`. A survey does not."""
        return self.pipeline.scorer.detects_anomalies

    @property
    def device(self) -> torch.device:
        return self.pipeline.offsets.classes.device

    @property
    def label_bands(self) -> dict[str, Band]:
        """Each label's frequency range in hertz: that of the filter bank, unless training found a narrower one."""
        full_band = (self.design.bands.low_hz, self.design.bands.top_hz)
        class_bands = {label: (low, high) for label, (low, high) in self.design.class_bands.items()}
        return dict.fromkeys(self.labels, full_band) | class_bands

    @property
    def settings(self) -> dict[str, Any]:
        """The current arguments of `configure`. A label whose value is 0 is omitted."""
        decoder = self.pipeline.event_decoder

        def map_to_labels(values: Tensor) -> dict[str, float]:
            pairs = zip(self.labels, values.tolist(), strict=False)
            return {label: round(value, 6) for label, value in pairs if value}

        return {
            "sensitivity": round(0.0 - float(self.pipeline.offsets.irregular), 6),
            "min_duration": round(float(decoder.min_duration), 6),
            "thresholds": map_to_labels(self.pipeline.offsets.classes),
            "min_durations": map_to_labels(decoder.min_durations),
            "max_gaps": map_to_labels(decoder.max_gaps),
        }

    def forward(self, waveform: Tensor) -> Tensor:
        """Return the scores of audio at `sample_rate`. A label is active where its score is positive.

        [samples] or [1, samples] gives [label, frame], and [batch, channel, samples] gives [batch, label, frame].
        """
        if waveform.dim() == 3 and waveform.shape[1] > 0:
            return self.pipeline(waveform)
        if waveform.dim() == 1 or (waveform.dim() == 2 and len(waveform) == 1):
            return self.pipeline(waveform.reshape(1, 1, waveform.shape[-1]))[0]
        raise UserError(
            f"A waveform of shape {list(waveform.shape)} is ambiguous. Pass [samples] or [batch, channels, samples]: "
            "waveform[:, None] for a batch of mono recordings, or waveform[None] for one multichannel recording."
        )

    def frame_times(self, count: int) -> Tensor:
        """Return the centres of the first `count` frames, in seconds."""
        return self.first_time + torch.arange(count, dtype=torch.float64) * self.hop_seconds

    def detect(self, audio: Any, sample_rate: float | None = None, channel: int | None = None) -> list[Event]:
        """Return the events in `audio` by onset, without background. An `irregular` event has a `reason`."""
        from mdetorch.inference.audio import detect_events

        return detect_events(self, audio, sample_rate, channel)

    def summary(
        self,
        audio: Any,
        every: float | None = None,
        sample_rate: float | None = None,
        channel: int | None = None,
        clock: Clock | None = None,
    ) -> pd.DataFrame:
        """Return the anomaly score, irregular time and event counts of each recording, or of each `every` seconds.

        `audio` may also be a directory, or a list of files and directories. `clock` times and joins the files.
        """
        from mdetorch.inference.summary import summarize_audio

        return summarize_audio(self, audio, every, sample_rate, channel, clock)

    def plot(self, audio: Any, sample_rate: float | None = None, channel: int | None = None) -> Figure:
        """Plot the spectrogram, the anomaly score, the events and each label's score on one time axis."""
        from mdetorch.reports.plots import plot_monitor

        return plot_monitor(self, audio, sample_rate, channel)

    def stream(self, sample_rate: float | None = None) -> Stream:
        """Return a `Stream` for chunks at `sample_rate`, by default the model's. It gives the events of `detect`."""
        return self.create_stream(self.sample_rate if sample_rate is None else sample_rate, "The stream")

    def create_stream(self, sample_rate: float, source: object, explain: bool = True) -> Stream:
        """Return a `Stream`, after checking the bandwidth of `source`. Without `explain`, it computes no reasons."""
        stream = Stream(self.pipeline, self.normal_reference if explain else None, sample_rate, self.label_bands)
        top_hz = self.design.bands.top_hz
        if sample_rate / 2 < top_hz:
            cause = f"{source} is at {sample_rate:g} Hz, so it has less bandwidth than the model's"
            cause += f" {math.ceil(top_hz)} Hz."
            remedy = f"Train with features.sample_rate={sample_rate:g} for such audio."
            if sample_rate / 2 < MIN_BANDWIDTH_RATIO * top_hz:
                raise UserError(f"{cause} {remedy}")
            warnings.warn(f"{cause} That can raise false alarms. {remedy}", stacklevel=3)
        return stream

    def calibrate(
        self, audio: str | Path | Iterable[str | Path], alarms_per_hour: float, channel: int | None = None
    ) -> Monitor:
        """Return a copy whose threshold gives about `alarms_per_hour` false alarms on normal audio like `audio`.

        The copy has sensitivity 0. Class events depend on the anomaly threshold, so if that changes, the precision and
        recall curves from training are discarded.
        """
        from mdetorch.inference.calibration import calibrate_threshold

        paths = [audio] if isinstance(audio, str | PathLike) else list(audio)
        threshold = calibrate_threshold(self, paths, alarms_per_hour, channel)
        monitor = deepcopy(self)
        assert isinstance(monitor.pipeline.scorer, NoveltyScorer)
        if float(threshold.value) != float(monitor.pipeline.scorer.threshold.value):
            monitor.operating_curves.counts.zero_()
        monitor.pipeline.scorer.threshold = threshold
        monitor.configure(sensitivity=0)
        return monitor.to(self.device)

    def configure(
        self,
        sensitivity: float | None = None,
        min_duration: float | None = None,
        thresholds: Mapping[str, float] | None = None,
        min_durations: PerLabel = None,
        max_gaps: PerLabel = None,
        precision: PerLabel = None,
        recall: PerLabel = None,
    ) -> None:
        """Change the decision settings in place. Saved and exported models keep them.

        Args:
            sensitivity: Subtracted from the anomaly threshold. It starts at 0.
            min_duration: Events shorter than so many seconds are dropped.
            thresholds: For each class, the margin that its frames must exceed. Each starts at 0.
            min_durations: Replaces the learned minimum duration in seconds, for all labels or by label.
            max_gaps: Replaces the learned length in seconds of the gaps that are bridged, likewise.
            precision: Selects the threshold that gave this precision, from 0 to 1, on held-out audio, likewise.
            recall: The same for recall.
        """
        offsets = self.pipeline.offsets
        decoder = self.pipeline.event_decoder
        min_durations = expand_per_label(min_durations, self.labels, "minimum duration", minimum=0)
        max_gaps = expand_per_label(max_gaps, self.labels, "gap", minimum=0, maximum=MAX_GAP_SECONDS)
        check_number(sensitivity or 0, "sensitivity")
        check_number(min_duration or 0, "minimum duration", minimum=0)
        thresholds = resolve_thresholds(thresholds, precision, recall, self.label_set, self.operating_curves)

        updates = [(offsets.classes, thresholds), (decoder.min_durations, min_durations), (decoder.max_gaps, max_gaps)]
        for buffer, values in updates:
            for label, value in values.items():
                buffer[self.labels.index(label)] = value
        if sensitivity is not None:
            offsets.irregular.fill_(-sensitivity)
        if min_duration is not None:
            decoder.min_duration.fill_(min_duration)

    def copy_weights(self, source: Monitor, excluded: Iterable[nn.Module | None] = ()) -> None:
        """Load the tensors of `source`, apart from its `excluded` submodules. Its classes must be among this one's."""
        modules = [module for module in excluded if module is not None]
        copy_tensors(self, source, source.label_set.classes, self.label_set.classes, modules)

    def create_training_extractor(self, defaults: NoveltyConfig) -> FeatureExtractor:
        """Return this monitor's extractor with a noise floor and block statistics, from `defaults` if it has none."""
        config = self.pipeline.extractor.config
        config = config.replace(floor=config.floor or defaults.floor, texture=config.texture or defaults.texture)
        return FeatureExtractor(config, self.pipeline.front_end)

    def save(self, path: str | Path) -> None:
        """Write a model file, which `mdetorch.load` reads."""
        file = self.to_file()
        write_model(path, file.kind, file.config, file.state)

    def export(self, path: str | Path, streaming: bool = False) -> None:
        """Write TorchScript (.pt), a graph from waveform to scores (.pt2, .onnx), or a `streaming` .onnx graph."""
        from mdetorch.export.monitor import export_monitor

        export_monitor(self, path, streaming)

    def to_file(self) -> ModelFile:
        config = {"design": self.design.model_dump(), "custom_parts": self.custom_parts}
        return ModelFile("monitor", config, self.state_dict(), path=self.source_path)

    @classmethod
    def from_file(cls, file: ModelFile, encoder: nn.Module | None = None, detector: nn.Module | None = None) -> Monitor:
        """Build the monitor in `file`. A file never names code, so any custom modules must be passed again."""
        for name, module in CustomParts(encoder, detector)._asdict().items():
            if module is None and name in file.config.get("custom_parts", []):
                raise UserError(f"{file.path} has a custom {name}. Load it with mdetorch.load(path, {name}=...).")
        with file.wrap_load_errors():
            design: MonitorConfig = validate_config(MonitorConfig, file.config["design"])  # type: ignore[arg-type]
            with torch.random.fork_rng(devices=[]):
                monitor = cls(design, encoder, detector)
            monitor.load_state_dict(file.state)
        if file.path is not None:
            monitor.source_path = file.path.absolute()
            monitor.normal_reference.directory = monitor.source_path.parent
        return monitor
