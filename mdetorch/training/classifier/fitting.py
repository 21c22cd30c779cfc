"""Fitting one classifier to one set of clips: first its systems, then the mixture of their out-of-fold scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from mdetorch.classifier import Classifier
from mdetorch.classifier.batching import map_batches, map_clips
from mdetorch.classifier.mixture import Mixture
from mdetorch.classifier.systems import HMMSystem, KernelSystem, append_features_name
from mdetorch.evaluation.classifier_metrics import Predictions, predict_classes
from mdetorch.features import FilterbankConfig
from mdetorch.hmm.candidates import Candidate
from mdetorch.messages import create_progress_bar
from mdetorch.training.classifier.config import ClassifierTrainingConfig
from mdetorch.training.classifier.dataset import ClipDataset
from mdetorch.training.classifier.experts import initialize_mixture, train_mixture
from mdetorch.training.classifier.hmm_systems import compute_observations, fit_hmm_system, fit_observations
from mdetorch.training.classifier.kernel_systems import (
    FittedKernelSystems,
    fit_kernel_systems,
    score_frozen_kernel_systems,
)
from mdetorch.training.classifier.novelty import fit_novelty
from mdetorch.training.classifier.search import pack_sequences, search_topologies, select_system_topologies
from mdetorch.training.config import RunConfig
from mdetorch.training.run_directory import CHECKPOINT_DIRECTORY

type SearchResults = dict[str, list[Candidate]]  # keyed by class and features, such as "hum on cepstra"


class FitResult(NamedTuple):
    """A trained classifier, with out-of-fold predictions for the clips in `validated_mask`."""

    classifier: Classifier
    candidates: SearchResults
    validated_mask: np.ndarray
    validation_predictions: Predictions


class FittedSystems(NamedTuple):
    """All systems of a classifier, with their out-of-fold `scores` [clip, class, system]."""

    hmms: list[HMMSystem]
    kernels: list[KernelSystem]
    joint_weights: Tensor
    scores: Tensor
    candidates: SearchResults


class HMMTask(NamedTuple):
    """The HMM systems to fit or adapt on one kind of features, and each clip's observation sequence."""

    initial_systems: list[HMMSystem]
    sequences: list[np.ndarray]
    candidates: SearchResults


@dataclass
class ClassifierFitter:
    """Fits classifiers with the settings of one run.

    With `initial_model`, it fine-tunes: the architecture is that model's, whatever the settings specify. The `stage`
    argument of each method names its checkpoints and logs in `run_directory`.
    """

    filterbank_config: FilterbankConfig
    initial_model: Classifier | None
    run_config: RunConfig
    run_directory: Path
    show_progress: bool

    @property
    def config(self) -> ClassifierTrainingConfig:
        return cast(ClassifierTrainingConfig, self.run_config.classifier)

    def fit(self, dataset: ClipDataset, stage: str) -> FitResult:
        """Fit the systems, then their mixture."""
        return self.fit_mixture(self.fit_systems(dataset, stage), dataset, stage)

    @torch.no_grad()
    def fit_systems(self, dataset: ClipDataset, stage: str) -> FittedSystems:
        """Fit the kernel systems and the HMM systems."""
        torch.manual_seed(self.run_config.seed)
        kernels = self._fit_kernel_systems(dataset)
        # The HMM systems get their own random filters, whichever kernel systems there are.
        torch.manual_seed(self.run_config.seed + 1)
        hmms = []
        hmm_scores = []
        candidates: SearchResults = {}
        is_frozen = "hmms" in self.run_config.freeze
        if self.initial_model is None:
            tasks = self._search_hmm_systems(dataset, stage)
        else:
            tasks = _reuse_hmm_systems(self.initial_model, dataset)
        for task in tasks:
            candidates |= task.candidates
            for initial_system in task.initial_systems:
                with threadpool_limits(1, "blas"):  # joblib's workers provide the parallelism
                    fitted = fit_hmm_system(initial_system, task.sequences, dataset, self.config, is_frozen)
                hmms.append(fitted.system)
                hmm_scores.append(fitted.scores)
        scores = torch.stack([*hmm_scores, *kernels.scores], 2)
        return FittedSystems(hmms, kernels.systems, kernels.joint_weights, scores, candidates)

    def fit_mixture(self, systems: FittedSystems, dataset: ClipDataset, stage: str) -> FitResult:
        """Fit the mixture and the novelty model to the out-of-fold scores of `systems`, and assemble the classifier."""
        torch.manual_seed(self.run_config.seed)
        # A clip whose class occurs in no other fold has a NaN score for that class, and cannot be validated.
        validated_mask = ~systems.scores[range(len(systems.scores)), dataset.classes].isnan().any(1).numpy()
        scores = _fill_missing_scores(systems.scores)[validated_mask]
        classes = torch.from_numpy(dataset.classes[validated_mask])
        folds = torch.from_numpy(dataset.folds[validated_mask])

        if self.initial_model is None:
            mixture = initialize_mixture(scores, classes, dataset.labels, self.config)
            min_class_count = 2
        else:
            mixture = _extend_mixture(self.initial_model, dataset, self.run_config.freeze)
            min_class_count = len(dataset.labels)  # experts that are trained on some classes would forget the others
        is_trainable = any(parameter.requires_grad for parameter in mixture.parameters())
        if is_trainable and len(classes.unique()) >= min_class_count:
            fold_mixtures = train_mixture(mixture, scores, classes, folds, self.run_config, self.run_directory, stage)
        else:
            fold_mixtures = [mixture] * self.config.inner_folds

        predictions = _predict_out_of_fold(fold_mixtures, scores, classes, folds)
        correct_counts = (predictions.system_class_index == classes.numpy()[:, None]).sum(0)
        if self.initial_model is None:
            novelty = fit_novelty(scores, torch.from_numpy(predictions.class_index), self.config.typical_share)
        else:
            novelty = self.initial_model.novelty
        classifier = Classifier(
            labels=dataset.labels,
            filterbank_config=self.filterbank_config,
            hmms=systems.hmms,
            kernels=systems.kernels,
            joint_weights=systems.joint_weights,
            mixture=mixture,
            novelty=novelty,
            selected_system_index=int(correct_counts.argmax()),
        )
        return FitResult(classifier.eval(), systems.candidates, validated_mask, predictions)

    def _fit_kernel_systems(self, dataset: ClipDataset) -> FittedKernelSystems:
        config = self.config.kernel
        training_mask = torch.ones(len(dataset.classes), dtype=torch.bool)
        if self.initial_model is None:
            systems = [
                KernelSystem(self.filterbank_config.count, class_count=0, summary_name=name, exemplar_count=0)
                for name in dict.fromkeys(config.summaries)
            ]
            has_joint_system = config.joint and len(systems) > 1
        else:
            systems = list(self.initial_model.kernels)
            has_joint_system = self.initial_model.has_joint_system
            if "kernels" in self.run_config.freeze:
                training_mask = torch.from_numpy(dataset.classes >= len(self.initial_model.labels))
        summaries = [
            torch.stack(map_clips(system.summary, dataset.iterate_spectrograms()))
            for system in create_progress_bar(systems, "summaries", self.show_progress, unit="system")
        ]
        if self.initial_model is not None and not training_mask.any():
            return score_frozen_kernel_systems(systems, summaries, self.initial_model.joint_weights)
        return fit_kernel_systems(systems, summaries, dataset, config, training_mask, has_joint_system)

    def _search_hmm_systems(self, dataset: ClipDataset, stage: str) -> Iterator[HMMTask]:
        """For each kind of features, search the topologies, and yield untrained systems with the selected ones."""
        config = self.config.hmm
        if config.most_systems == 0:
            return
        per_frame = self.config.posterior != "paper"
        for features_name in dict.fromkeys(config.features):
            observations = fit_observations(features_name, dataset, self.filterbank_config.count, config)
            class_data = [
                pack_sequences(observations.sequences, np.flatnonzero(dataset.classes == class_index))
                for class_index in range(len(dataset.labels))
            ]
            directory = self.run_directory / CHECKPOINT_DIRECTORY / f"{stage}.{features_name}.search"
            with threadpool_limits(1, "blas"):
                candidates = search_topologies(class_data, config, self.config.jobs, directory, self.show_progress)
            systems = [
                HMMSystem(observations.module, class_count=0, topology=topology, per_frame=per_frame)
                for topology in select_system_topologies(candidates, config.most_systems)
            ]
            names = [append_features_name(label, features_name) for label in dataset.labels]
            yield HMMTask(systems, observations.sequences, dict(zip(names, candidates, strict=True)))


def _reuse_hmm_systems(model: Classifier, dataset: ClipDataset) -> Iterator[HMMTask]:
    """For each kind of features, yield the trained systems of `model` that use it."""
    for _, group in groupby(model.hmms, lambda system: system.observations.name):
        systems = list(group)
        yield HMMTask(systems, compute_observations(systems[0].observations, dataset).sequences, candidates={})


def _extend_mixture(model: Classifier, dataset: ClipDataset, freeze: Sequence[str]) -> Mixture:
    """Copy the mixture of `model`, initialising each new class from the known class that its clips score highest."""
    known_class_count = len(model.labels)
    is_new_class = dataset.classes >= known_class_count
    probabilities = map_batches(model.compute_probabilities, compress(dataset.iterate_spectrograms(), is_new_class))
    votes = torch.zeros(len(dataset.labels), known_class_count)
    for class_index, clip_probabilities in zip(dataset.classes[is_new_class], probabilities, strict=True):
        votes[class_index] += clip_probabilities
    mixture = model.mixture.add_classes(votes[known_class_count:].argmax(1).tolist())
    if "experts" in freeze:
        mixture.experts.requires_grad_(False)
        mixture.log_temperature.requires_grad_(False)
    if "gate" in freeze:
        mixture.gate.requires_grad_(False)
    return mixture


def _fill_missing_scores(scores: Tensor) -> Tensor:
    """Replace NaN in `scores` [clip, class, system] by a value below every other class's score."""
    minimum = scores.nan_to_num(torch.inf).amin(1, keepdim=True)
    return scores.where(~scores.isnan(), minimum - 1)


def _predict_out_of_fold(
    fold_mixtures: Sequence[Mixture], scores: Tensor, classes: Tensor, folds: Tensor
) -> Predictions:
    """Predict each clip with the mixture that was trained without its fold."""
    predictions_by_fold = [predict_classes(mixture, scores, classes) for mixture in fold_mixtures]
    own_fold = (folds.numpy(), np.arange(len(folds)))
    return Predictions(*(np.stack(field)[own_fold] for field in zip(*predictions_by_fold, strict=True)))
