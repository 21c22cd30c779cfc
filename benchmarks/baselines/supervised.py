"""Baselines that train on labelled events.

gmm-hmm      full-covariance GMM states with Viterbi decoding; `irregular` below a likelihood threshold
crnn         convolutions and a BiLSTM, the family of TweetyNet and the DCASE baseline; the top class is reported
crnn-reject  the same network; `irregular` where no class reaches a probability of 0.5
crnn-knn     the same network; `irregular` where the nearest training patch is distant
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import soundfile
import torch
from hmmlearn.base import BaseHMM
from scipy.ndimage import median_filter, uniform_filter1d
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

from benchmarks.baselines import find_runs
from benchmarks.recordings import BACKGROUND, IGNORE, IRREGULAR, Event, Recording, list_classes, read_mono
from benchmarks.scoring import SystemOutput

BASELINES = ("gmm-hmm", "crnn", "crnn-reject", "crnn-knn")
BAND_COUNT = 32
STATES_PER_CLASS = 3
CRNN_STEPS = 1500
BATCH_SIZE = 8
CROP_FRAMES = 192
SMOOTHING_FRAMES = 9
DECISIONS_PER_FRAME = 4  # the CRNN interpolates boundaries between frames
MAX_BANK_SIZE = 12000
IGNORE_TARGET = -1
IRREGULAR_INDEX = -1


class TrainingSet:
    """Standardised log mel `features` [frame, band] and their `targets`, at a hop of about 1/16 of the median event."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.classes = [BACKGROUND, *list_classes(recordings)]
        durations = [event.offset - event.onset for recording in recordings for event in recording.events] or [1.0]
        self.hop_seconds = float(np.clip(2 ** np.round(np.log2(np.median(durations) * 1000 / 16)), 4, 32)) / 1000
        sample_rate = soundfile.info(recordings[0].path).samplerate
        hop = round(self.hop_seconds * sample_rate)
        self.mel_spectrogram = MelSpectrogram(sample_rate, 2 * hop, hop_length=hop, n_mels=BAND_COUNT)
        spectrograms = [self._compute_log_mel(recording) for recording in recordings]
        self.targets = np.concatenate(list(map(self._label_frames, recordings, spectrograms, strict=True)))
        frames = torch.cat(spectrograms)
        self.mean = frames.mean(0)
        self.deviation = frames.std()
        self.features = (frames - self.mean) / self.deviation

    def compute_features(self, recording: Recording) -> Tensor:
        return (self._compute_log_mel(recording) - self.mean) / self.deviation

    def _compute_log_mel(self, recording: Recording) -> Tensor:
        return (self.mel_spectrogram(torch.from_numpy(read_mono(recording.path)[0])) + 1e-9).log().T

    def _label_frames(self, recording: Recording, spectrogram: Tensor) -> np.ndarray:
        times = np.arange(len(spectrogram)) * self.hop_seconds
        targets = np.zeros(len(times), int)
        for onset, offset, label in recording.events:
            target = IGNORE_TARGET if label in (IGNORE, IRREGULAR) else self.classes.index(label)
            targets[(times >= onset) & (times < offset)] = target
        return targets


class PrecomputedHmm(BaseHMM):
    """An HMM whose input is the log likelihood of each state."""

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return X


class GmmHmm:
    """Each labelled event is divided evenly among the states of its class."""

    def __init__(self, data: TrainingSet) -> None:
        states = np.full(len(data.targets), IGNORE_TARGET)
        for start, stop, target in find_runs(data.targets):
            if target != IGNORE_TARGET:
                state_offsets = np.arange(stop - start) * STATES_PER_CLASS // (stop - start)
                states[start:stop] = target * STATES_PER_CLASS + state_offsets
        state_count = len(data.classes) * STATES_PER_CLASS
        features = data.features.double().numpy()
        self.mixtures = [
            GaussianMixture(2, reg_covar=3e-3, random_state=0).fit(features[states == state])
            for state in range(state_count)
        ]
        transition_counts = np.full((state_count, state_count), 1e-6)
        valid_mask = (states[1:] >= 0) & (states[:-1] >= 0)
        np.add.at(transition_counts, (states[:-1][valid_mask], states[1:][valid_mask]), 1)
        self.hmm = PrecomputedHmm(state_count)
        self.hmm.startprob_ = np.full(state_count, 1 / state_count)
        self.hmm.transmat_ = transition_counts / transition_counts.sum(1, keepdims=True)
        best_likelihoods = median_filter(self._compute_log_likelihoods(data.features).max(1), SMOOTHING_FRAMES)
        self.threshold = np.quantile(best_likelihoods[states >= 0], 0.002)

    def predict_classes(self, features: Tensor) -> np.ndarray:
        likelihoods = self._compute_log_likelihoods(features)
        classes = self.hmm.predict(0.3 * likelihoods) // STATES_PER_CLASS
        irregular_mask = median_filter(likelihoods.max(1), SMOOTHING_FRAMES) < self.threshold
        return np.where(irregular_mask, IRREGULAR_INDEX, classes).repeat(DECISIONS_PER_FRAME)

    def _compute_log_likelihoods(self, features: Tensor) -> np.ndarray:
        return np.stack([mixture.score_samples(features.double().numpy()) for mixture in self.mixtures], 1)


class Crnn(nn.Module):
    """Maps features [batch, frame, band] to logits [batch, frame, class]."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for input_channels, output_channels in ((1, 16), (16, 32), (32, 32)):
            self.convolutions.append(nn.Conv2d(input_channels, output_channels, 3, padding=1))
            self.convolutions.extend(
                [nn.BatchNorm2d(output_channels), nn.ReLU(), nn.MaxPool2d((1, 2)), nn.Dropout(0.1)]
            )
        self.lstm = nn.LSTM(32 * BAND_COUNT // 8, 64, bidirectional=True, batch_first=True)
        self.head = nn.Linear(128, class_count)

    def forward(self, features: Tensor) -> Tensor:
        embeddings = self.convolutions(features[:, None]).transpose(1, 2).flatten(2)
        return self.head(self.lstm(embeddings)[0])

    @torch.inference_mode()
    def predict_classes(self, features: Tensor, min_logit: float = -math.inf) -> np.ndarray:
        smoothed = torch.from_numpy(median_filter(self(features[None])[0].numpy(), (5, 1)))
        logits = nn.functional.interpolate(smoothed.T[None], scale_factor=DECISIONS_PER_FRAME, mode="linear")[0].numpy()
        return np.where(logits.max(0) < min_logit, IRREGULAR_INDEX, logits.argmax(0))


def train_crnn(data: TrainingSet, step_count: int = CRNN_STEPS) -> Crnn:
    """Train with seed 0 and the logistic loss, on random crops with random gain, spectral tilt and noise."""
    torch.manual_seed(0)
    network = Crnn(len(data.classes))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        indices = torch.randint(len(data.features) - CROP_FRAMES, (BATCH_SIZE, 1)) + torch.arange(CROP_FRAMES)
        features = data.features[indices]
        targets = torch.from_numpy(data.targets)[indices]
        gain, tilt = 0.1 * torch.randn(2, BATCH_SIZE, 1, 1)
        augmented = features + gain + tilt * torch.linspace(-1, 1, BAND_COUNT) + 0.03 * torch.randn_like(features)
        signs = torch.where(targets[..., None] == torch.arange(len(data.classes)), 1.0, -1.0)
        optimizer.zero_grad()
        nn.functional.softplus(-network(augmented) * signs)[targets != IGNORE_TARGET].mean().backward()
        optimizer.step()
        scheduler.step()
    return network.eval()


class PatchKnn:
    """The distance to the nearest training patch, with a threshold that accepts 99% of the out-of-fold patches."""

    def __init__(self, data: TrainingSet) -> None:
        ignored_fraction = uniform_filter1d((data.targets == IGNORE_TARGET).astype(float), SMOOTHING_FRAMES)
        patches = _extract_patches(data.features)[torch.from_numpy(ignored_fraction < 1e-3)]
        stride = max(1, len(patches) // MAX_BANK_SIZE)
        folds = torch.arange(len(patches)) * 4 // len(patches)
        distances = [_compute_distances(patches[folds == fold], patches[folds != fold][::stride]) for fold in range(4)]
        self.bank = patches[::stride]
        self.threshold = np.quantile(np.concatenate(distances), 0.99)

    def predict_anomalies(self, features: Tensor) -> np.ndarray:
        return (_compute_distances(_extract_patches(features), self.bank) > self.threshold).repeat(DECISIONS_PER_FRAME)


class SupervisedBaselines:
    """All of `BASELINES` for one training set. Each model is fitted on first use, and the CRNN variants share one."""

    def __init__(self, recordings: Sequence[Recording], crnn_steps: int = CRNN_STEPS) -> None:
        self.recordings = recordings
        self.crnn_steps = crnn_steps

    @cached_property
    def data(self) -> TrainingSet:
        return TrainingSet(self.recordings)

    @cached_property
    def gmm_hmm(self) -> GmmHmm:
        return GmmHmm(self.data)

    @cached_property
    def crnn(self) -> Crnn:
        return train_crnn(self.data, self.crnn_steps)

    @cached_property
    def knn(self) -> PatchKnn:
        return PatchKnn(self.data)

    def detect_events(self, name: str, recording: Recording) -> SystemOutput:
        """Run the baseline `name` on `recording`."""
        features = self.data.compute_features(recording)
        if name == "gmm-hmm":
            classes = self.gmm_hmm.predict_classes(features)
        else:
            classes = self.crnn.predict_classes(features, min_logit=0.0 if name == "crnn-reject" else -math.inf)
        if name == "crnn-knn":
            classes = np.where(self.knn.predict_anomalies(features), IRREGULAR_INDEX, classes)
        labels = [*self.data.classes, IRREGULAR]
        events = []
        for run in find_runs(classes):
            onset = (run.start / DECISIONS_PER_FRAME - 0.5) * self.data.hop_seconds
            offset = (run.stop / DECISIONS_PER_FRAME - 0.5) * self.data.hop_seconds
            if labels[run.value] != BACKGROUND and offset > 0:
                events.append(Event(max(0.0, onset), offset, labels[run.value]))
        return SystemOutput(events)


def _extract_patches(features: Tensor) -> Tensor:
    smoothed = torch.from_numpy(uniform_filter1d(features.numpy(), 3, axis=0))
    return torch.cat([smoothed.roll(shift, 0) for shift in (-4, -2, 0, 2, 4)], 1)


def _compute_distances(patches: Tensor, bank: Tensor) -> np.ndarray:
    distances = torch.cat([torch.cdist(block, bank).amin(1) for block in patches.split(4096)])
    return uniform_filter1d(distances.numpy(), SMOOTHING_FRAMES)
