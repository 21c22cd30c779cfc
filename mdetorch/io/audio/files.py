"""Reading the samples and the properties of audio files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mdetorch.io.audio.arrays import get_channel_slice, validate_samples
from mdetorch.io.audio.opening import AudioHeader, open_audio
from mdetorch.io.audio.resampling import Resampler

MAX_BLOCK_SAMPLES = 1 << 22  # summed over all channels


class AudioInfo(NamedTuple):
    """A file's sample rate in hertz, channel count and duration in seconds."""

    sample_rate: int
    channels: int
    duration: float


class AudioInspection(NamedTuple):
    """The result of `inspect_audio`."""

    info: AudioInfo
    header: AudioHeader


def read_audio_header(path: str | Path) -> AudioHeader:
    """Read a file's metadata without decoding its samples."""
    with open_audio(path) as (_, header):
        return header


def read_audio_info(path: str | Path, verify: bool = False) -> AudioInfo:
    """Read a file's properties. With `verify`, or if it states no length, every sample is decoded and validated."""
    return inspect_audio(path, verify).info


def inspect_audio(path: str | Path, verify: bool = False) -> AudioInspection:
    """Return the results of `read_audio_info` and `read_audio_header`, opening the file once."""
    with open_audio(path) as (reader, header):
        sample_count = reader.sample_count
        if verify or sample_count is None:
            blocks = reader.read_blocks(MAX_BLOCK_SAMPLES // 16 // reader.channels, 0)
            sample_count = sum(validate_samples(block, path).shape[1] for block in blocks)
        info = AudioInfo(reader.sample_rate, reader.channels, sample_count / reader.sample_rate)
        return AudioInspection(info, header)


def read_blocks(
    path: str | Path, channel: int | None = None, seconds: float = 30.0, start: float = 0.0, stop: float | None = None
) -> Iterator[np.ndarray]:
    """Yield the audio from `start` to `stop` seconds in blocks [channel, sample] of at most `seconds`.

    Blocks have the file's own sample rate. A truncated file may raise `UserError` only at its last block.
    """
    with open_audio(path) as (reader, _):
        sample_rate = reader.sample_rate
        channel_slice = get_channel_slice(channel, reader.channels, path)
        start_sample = max(0, round(start * sample_rate))
        remaining_count = sys.maxsize if stop is None else round(stop * sample_rate) - start_sample
        if remaining_count <= 0:
            return
        block_size = max(1, min(round(seconds * sample_rate), MAX_BLOCK_SAMPLES // reader.channels, remaining_count))
        for block in reader.read_blocks(block_size, start_sample):
            for offset in range(0, min(block.shape[1], remaining_count), block_size):
                yield validate_samples(block[channel_slice, offset : min(offset + block_size, remaining_count)], path)
            remaining_count -= block.shape[1]
            if remaining_count <= 0:
                return


def read_audio(
    path: str | Path,
    sample_rate: int | None = None,
    channel: int | None = None,
    start: float = 0.0,
    stop: float | None = None,
) -> np.ndarray:
    """Return the audio [channel, sample] from `start` to `stop` seconds, at `sample_rate` or else the file's own."""
    with open_audio(path) as (reader, _):
        resampler = Resampler(reader.sample_rate, sample_rate or reader.sample_rate)
    blocks = [resampler.push(block) for block in read_blocks(path, channel, start=start, stop=stop)]
    if not blocks:
        return np.zeros((reader.channels if channel is None else 1, 0), np.float32)
    return np.concatenate([*blocks, resampler.flush()], axis=1)
