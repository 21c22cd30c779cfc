"""Classification of clips that are given as files or as arrays at any sample rate."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from mdetorch.classifier import Classifier, Prediction
from mdetorch.classifier.preprocessing import compute_spectrogram
from mdetorch.classifier.spectrogram import ClipSpectrogram
from mdetorch.errors import UserError
from mdetorch.io.audio import read_audio_header, read_blocks, to_channels


def load_spectrogram(
    front_end: ClipSpectrogram, audio: Any, sample_rate: int | None = None, channel: int | None = None
) -> Tensor:
    """Return the spectrogram [band, frame] of a file, or of an array at `sample_rate`.

    A file of any length is read in constant memory.
    """
    if isinstance(audio, str | os.PathLike):
        path = Path(audio)
        file_rate = read_audio_header(path).sample_rate
        return compute_spectrogram(front_end, read_blocks(path, channel), file_rate, source=str(path))
    if sample_rate is None:
        raise UserError("An array of samples needs its sample rate: pass sample_rate=.")
    return compute_spectrogram(front_end, [to_channels(audio, channel)], sample_rate, source="The audio")


def classify_clips(
    classifier: Classifier,
    clips: Iterable[Any],
    sample_rate: int | None = None,
    channel: int | None = None,
    irregular: float | None = None,
) -> list[Prediction]:
    """Classify each file or array of `clips`, in batches. See `Classifier.classify` for `irregular`."""
    if isinstance(clips, str | os.PathLike):
        raise UserError(f"classify_many takes a list of files or arrays. For the single file {clips}, use classify.")
    spectrograms = (load_spectrogram(classifier.front_end, audio, sample_rate, channel) for audio in clips)
    return list(classifier.classify_spectrograms(spectrograms, irregular))
