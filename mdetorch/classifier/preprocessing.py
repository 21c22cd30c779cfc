"""Conversion of audio at any sample rate and of any length to a clip's spectrogram."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mdetorch.classifier.spectrogram import ClipSpectrogram
from mdetorch.errors import UserError
from mdetorch.io.audio import Resampler

MIN_BANDWIDTH_FRACTION = 0.9  # of the filterbank's upper frequency; audio with less bandwidth causes a warning


def compute_spectrogram(
    front_end: ClipSpectrogram, blocks: Iterable[np.ndarray], sample_rate: int, source: str
) -> Tensor:
    """Resample consecutive `blocks` [channel, sample], and return their spectrogram [band, frame].

    Memory use is constant, because only the loudest seconds so far are retained. `source` names the audio in messages.
    """
    model_rate = front_end.sample_rate
    resampler = Resampler(sample_rate, model_rate)
    if sample_rate / 2 < MIN_BANDWIDTH_FRACTION * front_end.config.top_hz:
        warnings.warn(
            f"{source} reaches only {sample_rate / 2:,.0f} Hz, but the classifier uses frequencies up to "
            f"{front_end.config.top_hz:,.0f} Hz, so its label may be wrong. "
            f"Train with features.sample_rate={sample_rate}.",
            stacklevel=3,
        )
    chunks: list[np.ndarray] = []
    sample_count = 0
    for block in blocks:
        sample_count += block.shape[1]
        chunks.append(resampler.push(block))
        if sum(chunk.shape[1] for chunk in chunks) > 2 * front_end.max_sample_count:
            samples = np.concatenate(chunks, 1)
            loudest_seconds = front_end.select_loudest_seconds(torch.from_numpy(samples)).numpy()
            incomplete_second = samples[:, samples.shape[1] // model_rate * model_rate :]
            chunks = [loudest_seconds, incomplete_second]
    if sample_count == 0:
        raise UserError(f"{source} has no samples.")
    waveform = torch.from_numpy(np.concatenate([*chunks, resampler.flush()], 1))
    return front_end(waveform.to(front_end.device))
