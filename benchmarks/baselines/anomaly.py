"""Baselines that train on normal audio alone.

autoencoder  the design of the DCASE task 2 baseline: a dense autoencoder on five frames of 128 log mel bands
gmm          a Gaussian mixture on each second's mean and peak spectrum, as in tools for embedded devices
knn          the distance from those features to the nearest training second
rise_knn     for transients: the rise of each 128 ms over the 8 s running median, and its nearest-neighbour distance

Each is fitted to four fifths of the audio. Its threshold is the maximum score in the other fifth, and the score of a
recording is its mean score.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import soxr
import torch
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

from benchmarks.baselines import Detector, find_runs
from benchmarks.recordings import IRREGULAR, Event, Recording, read_mono
from benchmarks.scoring import AnomalyScores, SystemOutput

SAMPLE_RATE = 16000
HOP_SAMPLES = 512
BAND_COUNT = 128
FRAMES_PER_SECOND = 31
FRAMES_PER_SCORE = 4
SCORE_HOP_SECONDS = FRAMES_PER_SCORE * HOP_SAMPLES / SAMPLE_RATE
FOLD_COUNT = 5
MIN_POWER = 1e-10
BATCH_SIZE = 256
MEL_SPECTROGRAM = MelSpectrogram(SAMPLE_RATE, 2 * HOP_SAMPLES, hop_length=HOP_SAMPLES, n_mels=BAND_COUNT)

type Scorer = Callable[[np.ndarray], np.ndarray]  # maps log mel bands [frame, band] to a score per FRAMES_PER_SCORE


class SpectrogramSplit(NamedTuple):
    training: list[np.ndarray]
    validation: list[np.ndarray]


def compute_log_mel(recording: Recording) -> np.ndarray:
    samples, sample_rate = read_mono(recording.path)
    if sample_rate != SAMPLE_RATE:
        samples = soxr.resample(samples, sample_rate, SAMPLE_RATE)
    return (MEL_SPECTROGRAM(torch.from_numpy(samples)) + MIN_POWER).log().T.numpy()


def split_spectrograms(recordings: Sequence[Recording]) -> SpectrogramSplit:
    """Hold out every fifth recording, or the last fifth of each if there are fewer than five."""
    spectrograms = [compute_log_mel(recording) for recording in recordings]
    if len(spectrograms) < FOLD_COUNT:
        spectrograms = [part for spectrogram in spectrograms for part in np.array_split(spectrogram, FOLD_COUNT)]
    training = [spectrogram for number, spectrogram in enumerate(spectrograms, 1) if number % FOLD_COUNT]
    return SpectrogramSplit(training, validation=spectrograms[FOLD_COUNT - 1 :: FOLD_COUNT])


def fit_autoencoder(spectrograms: list[np.ndarray]) -> Scorer:
    mean = np.concatenate(spectrograms).mean(0)

    def stack_frames(spectrogram: np.ndarray) -> Tensor:
        return torch.from_numpy(np.pad(spectrogram - mean, [(2, 2), (0, 0)], "edge")).unfold(0, 5, 1).flatten(1)

    sizes = [5 * BAND_COUNT, 128, 128, 128, 128, 8, 128, 128, 128, 128]
    network = nn.Sequential()
    for input_size, output_size in pairwise(sizes):
        network.extend([nn.Linear(input_size, output_size), nn.BatchNorm1d(output_size), nn.ReLU()])
    network.append(nn.Linear(sizes[-1], sizes[0]))
    inputs = torch.cat([stack_frames(spectrogram) for spectrogram in spectrograms])
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(min(3000, 100 * len(inputs) // BATCH_SIZE)):
        batch = inputs[torch.randint(len(inputs), (BATCH_SIZE,))]
        optimizer.zero_grad()
        nn.functional.mse_loss(network(batch), batch).backward()
        optimizer.step()
    network.eval().requires_grad_(False)

    def compute_scores(spectrogram: np.ndarray) -> np.ndarray:
        frames = stack_frames(spectrogram)
        errors = (network(frames) - frames).square().mean(1).numpy()
        return uniform_filter1d(errors, FRAMES_PER_SECOND)[::FRAMES_PER_SCORE]

    return compute_scores


def fit_gmm(spectrograms: list[np.ndarray]) -> Scorer:
    features = np.concatenate([_pool_seconds(spectrogram) for spectrogram in spectrograms])
    mixture = GaussianMixture(2, reg_covar=0.03, random_state=0).fit(features)
    return lambda spectrogram: -mixture.score_samples(_pool_seconds(spectrogram))


def fit_knn(spectrograms: list[np.ndarray]) -> Scorer:
    bank = torch.from_numpy(np.concatenate([_pool_seconds(spectrogram) for spectrogram in spectrograms]))
    return lambda spectrogram: torch.cdist(torch.from_numpy(_pool_seconds(spectrogram)), bank).amin(1).numpy()


def fit_rise_knn(spectrograms: list[np.ndarray]) -> Scorer:
    bank = torch.cat([_compute_rise(spectrogram) for spectrogram in spectrograms])

    def compute_scores(spectrogram: np.ndarray) -> np.ndarray:
        distances = torch.cdist(_compute_rise(spectrogram), bank).amin(1)
        return uniform_filter1d((distances + 0.3).log().numpy(), 3)

    return compute_scores


BASELINES = {"autoencoder": fit_autoencoder, "gmm": fit_gmm, "knn": fit_knn, "rise_knn": fit_rise_knn}


def fit_detector(name: str, recordings: Sequence[Recording]) -> Detector:
    """Fit the baseline `name` and its threshold to the normal `recordings`, with seed 0."""
    torch.manual_seed(0)
    split = split_spectrograms(recordings)
    compute_scores = BASELINES[name](split.training)
    threshold = max(compute_scores(spectrogram).max() for spectrogram in split.validation)

    def detect_anomalies(recording: Recording) -> SystemOutput:
        def to_seconds(index: int) -> float:
            return min(max(0.0, (index - 0.5) * SCORE_HOP_SECONDS), recording.duration)

        scores = compute_scores(compute_log_mel(recording))
        runs = find_runs(scores > threshold)
        events = [Event(to_seconds(run.start), to_seconds(run.stop), IRREGULAR) for run in runs if run.value]
        return SystemOutput(events, AnomalyScores(float(scores.mean()), scores, SCORE_HOP_SECONDS))

    return detect_anomalies


def _pool_seconds(spectrogram: np.ndarray) -> np.ndarray:
    means = uniform_filter1d(spectrogram, FRAMES_PER_SECOND, axis=0)
    peaks = maximum_filter1d(spectrogram, FRAMES_PER_SECOND, axis=0)
    return np.hstack([means, peaks])[::FRAMES_PER_SCORE]


def _compute_rise(spectrogram: np.ndarray) -> Tensor:
    power = np.exp(spectrogram.astype(np.float64)).reshape(len(spectrogram), BAND_COUNT // 2, 2).mean(2)
    power = uniform_filter1d(power, FRAMES_PER_SCORE, axis=0)[::FRAMES_PER_SCORE]
    levels = np.log(np.maximum(power, MIN_POWER))
    return torch.from_numpy(np.maximum(levels - median_filter(levels, (63, 1), mode="reflect"), 0)).float()
