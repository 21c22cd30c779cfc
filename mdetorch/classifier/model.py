"""The complete classifier, from waveform to class probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor, nn

from mdetorch.classifier.batching import map_batches
from mdetorch.classifier.config import ClassifierConfig
from mdetorch.classifier.mixture import Mixture
from mdetorch.classifier.novelty import ClipNovelty
from mdetorch.classifier.observations import build_observations
from mdetorch.classifier.spectrogram import ClipSpectrogram
from mdetorch.classifier.systems import HMMSystem, KernelSystem
from mdetorch.errors import UserError
from mdetorch.events import IRREGULAR
from mdetorch.features import FilterbankConfig
from mdetorch.io.model_file import ModelFile, write_model

JOINT_SYSTEM_NAME = "joint"


class Prediction(NamedTuple):
    """A clip's label, with its probability. For the label `irregular`, `score` is the clip's novelty."""

    label: str
    score: float


class Classifier(nn.Module):
    """Assigns one of `labels` to a whole clip.

    `front_end` computes a spectrogram, each system scores it for every label, and `mixture` combines those scores.
    `joint_weights` [exemplar, label] define one more system on the mean of the kernel systems' similarities; there is
    none if they are empty. `selected_system_index` is the single system with the highest validation accuracy.
    `source_path` is the model file that the classifier was loaded from, or None.
    """

    joint_weights: Tensor

    def __init__(
        self,
        labels: Sequence[str],
        filterbank_config: FilterbankConfig,
        hmms: Sequence[HMMSystem],
        kernels: Sequence[KernelSystem],
        joint_weights: Tensor,
        mixture: Mixture,
        novelty: ClipNovelty,
        selected_system_index: int,
    ) -> None:
        super().__init__()
        self.labels = list(labels)
        self.sample_rate = filterbank_config.sample_rate
        self.selected_system_index = selected_system_index
        self.source_path: Path | None = None
        self.has_joint_system = len(joint_weights) > 0
        self.system_names = [system.name for system in hmms] + [system.name for system in kernels]
        if self.has_joint_system:
            self.system_names.append(JOINT_SYSTEM_NAME)
        self.front_end = ClipSpectrogram(filterbank_config)
        self.hmms = cast(Sequence[HMMSystem], nn.ModuleList(hmms))
        self.kernels = cast(Sequence[KernelSystem], nn.ModuleList(kernels))
        self.register_buffer("joint_weights", joint_weights)
        self.mixture = mixture
        self.novelty = novelty

    @property
    def config(self) -> ClassifierConfig:
        """The architecture, as stored in the model file."""
        return ClassifierConfig(
            labels=self.labels,
            filterbank=self.front_end.config,
            hmm_systems=[system.config for system in self.hmms],
            kernel_systems=[system.config for system in self.kernels],
            has_joint_system=self.has_joint_system,
            mixture=self.mixture.config,
            selected_system_index=self.selected_system_index,
        )

    def forward(self, waveform: Tensor) -> Tensor:
        """Compute class probabilities from audio at `sample_rate`.

        One clip, [samples] or [1, samples], gives [label]. A batch [batch, channels, samples] gives [batch, label].
        """
        if waveform.dim() == 1 or (waveform.dim() == 2 and waveform.shape[0] == 1):
            return self.compute_probabilities([self.front_end(waveform)[None]])[0]
        if waveform.dim() != 3:
            raise UserError(
                f"A waveform of shape {list(waveform.shape)} is ambiguous. Pass [samples] or "
                "[batch, channels, samples]: waveform[:, None] for a batch of mono clips, or waveform[None] for one "
                "multichannel clip."
            )
        if waveform.shape[0] == 0:
            return waveform.new_zeros(0, len(self.labels))
        # Trimming silence gives each spectrogram its own length, so each clip is a batch of one.
        return self.compute_probabilities([self.front_end(clip)[None] for clip in waveform])

    def system_scores(self, spectrogram: Tensor) -> Tensor:
        """Compute the scores [label, system] of one `spectrogram` [band, frame] from `front_end`."""
        return self.compute_system_scores([spectrogram[None]])[0]

    def compute_system_scores(self, batches: list[Tensor]) -> Tensor:
        """Compute the scores [clip, label, system] of all clips in `batches`, each [clip, band, frame]."""
        scores = [system(batches, self.front_end.max_frame_count) for system in self.hmms]
        mean_similarities = torch.zeros((), device=self.joint_weights.device)
        for system in self.kernels:
            similarities = system(batches)
            scores.append(similarities @ system.machine.weights)
            if self.has_joint_system:
                mean_similarities = mean_similarities + similarities / len(self.kernels)
        if self.has_joint_system:
            scores.append(mean_similarities @ self.joint_weights)
        return torch.stack(scores, 2)

    def compute_probabilities(self, batches: list[Tensor]) -> Tensor:
        """Compute the probabilities [clip, label] of all clips in `batches`, each [clip, band, frame]."""
        return self.mixture(self.compute_system_scores(batches))

    def classify(
        self, audio: Any, sample_rate: int | None = None, channel: int | None = None, irregular: float | None = None
    ) -> Prediction:
        """Return the most probable label and its score, for a file or for an array at any `sample_rate`.

        With `irregular`, a clip that matches no class gets the label `irregular`. The value is the target false
        positive rate: the fraction of clips of known classes that get that label too.
        """
        return self.classify_many([audio], sample_rate, channel, irregular)[0]

    def classify_many(
        self,
        clips: Iterable[Any],
        sample_rate: int | None = None,
        channel: int | None = None,
        irregular: float | None = None,
    ) -> list[Prediction]:
        """Run `classify` on each file or array of `clips`. This is faster, because clips are scored in batches."""
        from mdetorch.inference.clips import classify_clips

        return classify_clips(self, clips, sample_rate, channel, irregular)

    def classify_spectrograms(
        self, spectrograms: Iterable[Tensor], irregular: float | None = None
    ) -> Iterator[Prediction]:
        """Lazily classify `spectrograms` [band, frame] from `front_end`. See `classify` for `irregular`."""
        if irregular is not None and not 0 < irregular < 1:
            raise UserError(f"irregular must be a fraction above 0 and below 1, such as 0.05, not {irregular}.")
        if irregular is not None and not self.novelty.is_calibrated:
            raise UserError(
                "This classifier has no novelty calibration, which irregular requires: it was trained with model "
                "format 1, or each of its classes had only one group of clips. Train it again, with two groups or more."
            )
        labels = [*self.labels, IRREGULAR]

        def predict_labels(batches: list[Tensor]) -> list[Prediction]:
            system_scores = self.compute_system_scores(batches)
            scores, label_indices = self.mixture(system_scores).max(1)
            if irregular is not None:
                novelty = self.novelty(system_scores, label_indices)
                is_known = novelty <= 1 - irregular
                scores = scores.where(is_known, novelty)
                label_indices = label_indices.where(is_known, len(self.labels))
            return [
                Prediction(labels[index], score)
                for index, score in zip(label_indices.tolist(), scores.tolist(), strict=True)
            ]

        return map_batches(predict_labels, spectrograms)

    def export(self, path: str | Path) -> None:
        """Write a model that runs without mdetorch: TorchScript (.pt), torch.export (.pt2) or ONNX (.onnx)."""
        from mdetorch.export.classifier import export_classifier

        export_classifier(self, path)

    def save(self, path: str | Path) -> None:
        """Write the model file, which `mdetorch.load` reads."""
        file = self.to_file()
        write_model(path, file.kind, file.config, file.state)

    def to_file(self) -> ModelFile:
        """Return the content of the model file, without writing it."""
        return ModelFile("classifier", self.config.model_dump(), self.state_dict(), path=self.source_path)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Build the classifier in evaluation mode from the result of `read_model`."""
        with file.wrap_load_errors():
            config = ClassifierConfig.model_validate(file.config)
            with torch.random.fork_rng(devices=[]):  # initialisation must not advance the caller's random state
                classifier = cls.from_config(config)
            classifier.load_state_dict(file.state)
        classifier.source_path = file.path
        return classifier.eval()

    @classmethod
    def from_config(cls, config: ClassifierConfig) -> Self:
        """Build an untrained classifier whose state dict has the shapes that `config` implies."""
        band_count = config.filterbank.count
        class_count = len(config.labels)
        hmms = []
        for hmm in config.hmm_systems:
            observations = build_observations(band_count, hmm.features, hmm.frames_per_step, hmm.feature_count)
            hmms.append(HMMSystem(observations, class_count, hmm.topology, hmm.per_frame))
        kernels = [
            KernelSystem(band_count, class_count, kernel.summary, kernel.exemplar_count)
            for kernel in config.kernel_systems
        ]
        joint_exemplar_count = config.kernel_systems[0].exemplar_count if config.has_joint_system else 0
        return cls(
            labels=config.labels,
            filterbank_config=config.filterbank,
            hmms=hmms,
            kernels=kernels,
            joint_weights=torch.zeros(joint_exemplar_count, class_count),
            mixture=Mixture(class_count, config.system_count, config.mixture),
            novelty=ClipNovelty(config.system_count),
            selected_system_index=config.selected_system_index,
        )
