"""Reading audio from files and arrays, as float32 [channel, sample]. Channels are indexed from 0."""

from mdetorch.io.audio.arrays import get_channel_slice, to_channels
from mdetorch.io.audio.files import (
    MAX_BLOCK_SAMPLES,
    AudioInfo,
    AudioInspection,
    inspect_audio,
    read_audio,
    read_audio_header,
    read_audio_info,
    read_blocks,
)
from mdetorch.io.audio.opening import AudioHeader, open_audio
from mdetorch.io.audio.reader import AudioReader, NoAudioTrackError
from mdetorch.io.audio.resampling import Resampler
from mdetorch.io.paths import find_audio

__all__ = [
    "MAX_BLOCK_SAMPLES",
    "AudioHeader",
    "AudioInfo",
    "AudioInspection",
    "AudioReader",
    "NoAudioTrackError",
    "Resampler",
    "find_audio",
    "get_channel_slice",
    "inspect_audio",
    "open_audio",
    "read_audio",
    "read_audio_header",
    "read_audio_info",
    "read_blocks",
    "to_channels",
]
