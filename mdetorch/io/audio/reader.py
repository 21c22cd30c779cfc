"""The interface and the errors that all audio decoders share."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mdetorch.errors import UserError

CONVERSION_HINT = "Convert it to WAV or FLAC, with Audacity or ffmpeg."


class NoAudioTrackError(UserError):
    """A video file has no audio track."""


class AudioReader(NamedTuple):
    """An open audio file, which can be read once.

    `read_blocks(block_size, start_sample)` yields float32 [channel, sample] from `start_sample` to the end of the
    file, in blocks of about `block_size` samples.
    """

    sample_rate: int
    channels: int
    sample_count: int | None  # None if the file does not state it
    read_blocks: Callable[[int, int], Iterator[np.ndarray]]


def create_truncation_error(path: Path, decoded_seconds: float, expected_seconds: float) -> UserError:
    """Return the error for a file whose samples end before its stated duration."""
    return UserError(
        f"{path} is truncated: it ends at {decoded_seconds:.2f} of {expected_seconds:.2f} s. Copy it again."
    )
