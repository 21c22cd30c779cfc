"""Fitting and MAP adaptation of HMM systems, with out-of-fold scores."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from mdetorch.classifier.batching import map_clips
from mdetorch.classifier.observations import CEPSTRAL_FRAMES, CepstralFrames, Observations, SegmentSummaries
from mdetorch.classifier.systems import HMMSystem
from mdetorch.hmm.model import TopologyHMM
from mdetorch.training.classifier.config import ClassifierTrainingConfig, HMMTrainingConfig
from mdetorch.training.classifier.dataset import ClipDataset
from mdetorch.training.classifier.projection import fit_projection
from mdetorch.training.classifier.search import PackedSequences, create_hmm, pack_sequences

MIN_STEPS_PER_CLIP = 32  # pooling cepstral frames leaves the median clip at least this many steps
MAX_POOLED_FRAMES = 4
MIN_SEGMENTS_PER_CLIP = 3  # in the median clip
MIN_FEATURE_VARIANCE = 1e-4


class FittedObservations(NamedTuple):
    """An observation module, and the sequence [step, feature] that the HMMs are trained on for each clip."""

    module: Observations
    sequences: list[np.ndarray]


class FittedHMMSystem(NamedTuple):
    """A system, and its out-of-fold scores [clip, class]: NaN where a class has no model without the clip's fold."""

    system: HMMSystem
    scores: Tensor


def fit_observations(name: str, dataset: ClipDataset, band_count: int, config: HMMTrainingConfig) -> FittedObservations:
    """Fit the observation module `name`: its step length, and its standardisation or projection."""
    median_frames = float(np.median([spectrogram.shape[1] for spectrogram in dataset.iterate_spectrograms()]))
    if name == CEPSTRAL_FRAMES:
        frames_per_step = int(np.clip(median_frames // MIN_STEPS_PER_CLIP, 1, MAX_POOLED_FRAMES))
        frames = CepstralFrames(band_count, frames_per_step)
        features = map_clips(frames.extract_features, dataset.iterate_spectrograms())
        variance, mean = torch.var_mean(torch.cat(features).T, 1, correction=0, keepdim=True)
        frames.mean = mean
        frames.scale = variance.clamp_min(MIN_FEATURE_VARIANCE).sqrt()
        return FittedObservations(frames, _to_arrays(map(frames.project, features)))

    frames_per_step = max(1, min(config.segment_frames, int(median_frames / MIN_SEGMENTS_PER_CLIP)))
    segments = SegmentSummaries(band_count, name, frames_per_step, feature_count=0)
    features = map_clips(segments.extract_features, dataset.iterate_spectrograms())
    fitted = fit_projection(features, dataset, config.shrinkage)
    segments.directions = fitted.projection.directions
    segments.origin = fitted.projection.origin
    return FittedObservations(segments, _to_arrays(fitted.out_of_fold))


def compute_observations(module: Observations, dataset: ClipDataset) -> FittedObservations:
    """Apply a trained observation `module`, which fine-tuning does not change, to every clip."""
    return FittedObservations(module, _to_arrays(map_clips(module, dataset.iterate_spectrograms())))


def fit_hmm_system(
    initial_system: HMMSystem,
    sequences: Sequence[np.ndarray],
    dataset: ClipDataset,
    config: ClassifierTrainingConfig,
    is_frozen: bool,
) -> FittedHMMSystem:
    """Fit a system with the architecture of `initial_system` to `sequences`.

    The classes that `initial_system` already has are adapted, unless `is_frozen`. The others are fitted from scratch.
    """
    class_count = len(dataset.labels)
    known_class_count = len(initial_system.hmms.startprob)

    def run_per_class[T](task: Callable[..., T], training_indices: np.ndarray) -> list[T]:
        calls = []
        for class_index in range(class_count):
            model = create_hmm(initial_system.topology, config.hmm)
            is_known = class_index < known_class_count
            if is_known:
                initial_system.hmms.copy_to_model(class_index, model)
            clip_indices = training_indices[dataset.classes[training_indices] == class_index]
            is_trainable = len(clip_indices) > 0 and not (is_frozen and is_known)
            training_data = pack_sequences(sequences, clip_indices) if is_trainable else None
            calls.append(delayed(task)(model, training_data, config.hmm.relevance))
        return Parallel(config.jobs, prefer="threads")(calls)

    scores = torch.full((len(sequences), class_count), torch.nan)
    for split in dataset.iterate_splits():
        validation_data = pack_sequences(sequences, split.validation)
        task = partial(_fit_and_score_hmm, validation_data=validation_data)
        log_likelihoods = np.stack(run_per_class(task, split.training), 1)
        if initial_system.per_frame:
            log_likelihoods = log_likelihoods / validation_data.lengths[:, None]
        scores[split.validation] = torch.from_numpy(log_likelihoods).float()

    system = HMMSystem(initial_system.observations, class_count, initial_system.topology, initial_system.per_frame)
    for class_index, model in enumerate(run_per_class(_fit_hmm, np.arange(len(sequences)))):
        system.hmms.copy_from_model(class_index, model)
    return FittedHMMSystem(system, scores)


def _fit_hmm(model: TopologyHMM, training_data: PackedSequences | None, relevance: float) -> TopologyHMM:
    if training_data is None:
        return model
    if model.has_parameters():
        return model.adapt(training_data.frames, training_data.lengths, relevance)
    return model.fit(training_data.frames, training_data.lengths)


def _fit_and_score_hmm(
    model: TopologyHMM, training_data: PackedSequences | None, relevance: float, validation_data: PackedSequences
) -> np.ndarray:
    """Return the log likelihood of each validation clip, or NaN if the model has neither parameters nor data."""
    model = _fit_hmm(model, training_data, relevance)
    if not model.has_parameters():
        return np.full(len(validation_data.lengths), np.nan)
    return model.compute_log_likelihoods(validation_data.frames, validation_data.lengths)


def _to_arrays(sequences: Iterable[Tensor]) -> list[np.ndarray]:
    return [sequence.contiguous().numpy() for sequence in sequences]
