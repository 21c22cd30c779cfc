"""The training clips: their filterbank, their spectrograms cached on disk, and their cross-validation folds."""

import io
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mdetorch.classifier.spectrogram import ClipSpectrogram
from mdetorch.features import FilterbankConfig
from mdetorch.inference.clips import load_spectrogram
from mdetorch.io.atomic import write_bytes
from mdetorch.io.audio import read_audio_info
from mdetorch.io.clips import Clip
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.messages import create_progress_bar
from mdetorch.training.features import HOPS_PER_EVENT, FeaturesConfig, infer_filterbank_config

MAX_SAMPLE_RATE = 32_000
MIN_HOP_MS = 2
MAX_HOP_MS = 10
HOPS_PER_WINDOW = 3.2
MIN_WINDOW = 64


class FoldSplit(NamedTuple):
    """The clip indices outside and inside one inner fold."""

    training: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class ClipDataset:
    """For each clip: its cached spectrogram, its index into `labels`, and its inner cross-validation fold."""

    labels: list[str]
    spectrogram_paths: list[Path]
    classes: np.ndarray
    folds: np.ndarray

    @classmethod
    def from_clips(
        cls, clips: Sequence[Clip], labels: list[str], cache_paths: Mapping[Clip, Path], fold_count: int, seed: int
    ) -> Self:
        """Build the data set from the result of `cache_spectrograms`, and assign whole groups to folds."""
        classes = np.array([labels.index(clip.label) for clip in clips])
        folds = assign_group_folds(classes, [clip.group for clip in clips], fold_count, seed)
        return cls(labels, [cache_paths[clip] for clip in clips], classes, folds)

    def iterate_spectrograms(self) -> Iterator[Tensor]:
        return map(read_cached_spectrogram, self.spectrogram_paths)

    def iterate_splits(self) -> Iterator[FoldSplit]:
        """Yield the split of each inner fold, or nothing if all clips are in one fold."""
        for fold in np.unique(self.folds):
            if (self.folds != fold).any():
                yield FoldSplit(np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold))


def infer_clip_filterbank_config(clips: Sequence[Clip], features: FeaturesConfig) -> FilterbankConfig:
    """Fit the unset values of `features` to the clips' sample rates and median duration.

    The sample rate is one that 90% of the clips reach, so that a recorder's bandwidth does not identify a class.
    """
    infos = [read_audio_info(clip.path) for clip in clips]
    common_rate = int(np.quantile([info.sample_rate for info in infos], 0.1, method="lower"))
    sample_rate = min(common_rate, MAX_SAMPLE_RATE)
    median_seconds = float(np.median([info.duration for info in infos]))
    if features.hop_ms is None:
        features = features.replace(hop_ms=min(max(1000 * median_seconds / HOPS_PER_EVENT, MIN_HOP_MS), MAX_HOP_MS))
    config = infer_filterbank_config(features, sample_rate, median_seconds)
    if features.window_ms is not None:
        return config
    window = max(MIN_WINDOW, 2 ** round(math.log2(HOPS_PER_WINDOW * config.hop)))
    features = features.replace(window_ms=1000 * window / config.sample_rate)
    return infer_filterbank_config(features, sample_rate, median_seconds)


def cache_spectrograms(
    clips: Sequence[Clip],
    filterbank_config: FilterbankConfig,
    channel: int | None,
    cache_directory: Path,
    show_progress: bool,
) -> dict[Clip, Path]:
    """Write each clip's spectrogram to a file in `cache_directory`, and return the paths.

    The files of an interrupted run are reused. All unreadable clips are reported in one error.
    """
    front_end = ClipSpectrogram(filterbank_config)
    errors = ErrorCollector()
    cache_paths = {clip: cache_directory / f"{index}.npy" for index, clip in enumerate(clips)}
    for clip, cache_path in create_progress_bar(cache_paths.items(), "reading", show_progress, unit="clip"):
        if cache_path.exists():
            continue
        content = io.BytesIO()
        with errors.catch_errors():
            np.save(content, load_spectrogram(front_end, clip.path, channel=channel).numpy())
        if not errors.messages:
            write_bytes(cache_path, content.getvalue())
    errors.raise_errors()
    return cache_paths


def read_cached_spectrogram(path: Path) -> Tensor:
    return torch.from_numpy(np.load(path))


def assign_group_folds(classes: np.ndarray, groups: Sequence[str], fold_count: int, seed: int) -> np.ndarray:
    """Return each clip's fold. Whole groups go, largest first, to the fold that has the least of their classes."""
    indices_by_group: dict[str, list[int]] = {}
    for index in np.random.default_rng(seed).permutation(len(groups)):
        indices_by_group.setdefault(groups[index], []).append(index)
    class_sizes = np.bincount(classes)
    fold_fractions = np.zeros((fold_count, len(class_sizes)))  # the fraction of each class that each fold holds
    folds = np.zeros(len(groups), int)
    for indices in sorted(indices_by_group.values(), key=len, reverse=True):
        group_fractions = np.bincount(classes[indices], minlength=len(class_sizes)) / class_sizes.clip(1)
        fold = np.lexsort([fold_fractions.sum(1), fold_fractions @ group_fractions])[0]
        folds[indices] = fold
        fold_fractions[fold] += group_fractions
    return folds


def describe_clips(clips: Sequence[Clip]) -> str:
    """Return a sentence with the numbers of clips, of groups, and of clips per class."""
    counts = Counter(clip.label for clip in clips)
    class_counts = ", ".join(f"{label} {count:,}" for label, count in sorted(counts.items()))
    return f"{len(clips):,} clips in {len({clip.group for clip in clips}):,} groups: {class_counts}."
