"""Converting and validating audio arrays."""

from typing import Any

import numpy as np

from mdetorch import limits
from mdetorch.errors import UserError

MAX_AMPLITUDE = 1e12  # far above unscaled 32-bit samples, and still safe to square and sum in float32


def to_channels(audio: Any, channel: int | None = None, channel_count: int | None = None) -> np.ndarray:
    """Convert an array or tensor to float32 [channel, sample], scaling integers to ±1 and selecting `channel`.

    The shorter of two axes is taken as the channel axis. A stream's chunks can have fewer samples than channels, so a
    stream passes its `channel_count`.
    """
    samples = _to_float_array(audio)
    if samples.ndim not in (1, 2):
        raise UserError(f"Audio must have the shape [samples] or [channels, samples], not {list(samples.shape)}.")
    if samples.ndim == 1:
        samples = samples[None]
    elif len(samples) != channel_count:
        row_count, column_count = samples.shape
        if column_count == channel_count or row_count == 0 or 0 < column_count < row_count:
            samples = samples.T
    limits.check_channels(len(samples))
    return validate_samples(samples[get_channel_slice(channel, len(samples), "The audio")], "The audio")


def get_channel_slice(channel: int | None, channel_count: int, source: object) -> slice:
    """Return the slice that selects `channel`, or all channels for None. `source` names the audio in an error."""
    if channel is None:
        return slice(None)
    if not 0 <= channel < channel_count:
        raise UserError(f"{source} has no channel {channel}: it has {channel_count}, counted from 0.")
    return slice(channel, channel + 1)


def validate_samples(samples: np.ndarray, source: object) -> np.ndarray:
    """Return `samples` as contiguous, writable float32. Raise `UserError` if any is NaN or beyond `MAX_AMPLITUDE`."""
    if samples.size and not -MAX_AMPLITUDE < float(samples.min()) <= float(samples.max()) < MAX_AMPLITUDE:
        raise UserError(f"{source} has samples that are NaN, infinite or beyond ±{MAX_AMPLITUDE:g}.")
    return np.require(samples, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])


def _to_float_array(audio: Any) -> np.ndarray:
    if hasattr(audio, "detach"):  # a tensor, recognized without importing torch
        audio = audio.detach().cpu()
        audio = (audio.float() if audio.is_floating_point() else audio).numpy()
    samples = np.asarray(audio)
    if samples.dtype.kind == "f":
        return samples
    if samples.dtype.kind == "i" and samples.itemsize <= 4:
        return samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    if samples.dtype == np.uint8:
        return samples.astype(np.float32) / 128 - 1
    raise UserError(f"Audio must be floats from -1 to 1, or int16 or int32 samples, not {samples.dtype}.")
