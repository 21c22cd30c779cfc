"""Decoding with FFmpeg, through PyAV: MP3, AAC, the audio of videos, and other formats that libsndfile lacks."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.audio.chunks import FileLayout
from mdetorch.io.audio.reader import CONVERSION_HINT, AudioReader, NoAudioTrackError, create_truncation_error

# Containers only, so that a playlist with an audio suffix cannot open other files or URLs.
ALLOWED_FORMATS = "mov,matroska,avi,asf,mpeg,mpegts,flv,mxf,mp3,aac,ac3,eac3,amr,wv,ape,flac,ogg,wav,w64,aiff,caf,au"
# Seeking is exact to the sample, or in Matroska to a millisecond.
SEEKABLE_FORMATS = ("mov", "mp3", "aac", "flac", "ogg", "avi", "mpegts", "matroska")
PREROLL_SECONDS = 5.0  # a frame depends on earlier frames, so the output is wrong just after a seek
TOLERANCE_SECONDS = 0.15  # for errors in timestamps and stated durations
MAX_HARMLESS_BAD_PACKETS = 2  # a tag between concatenated files, or a partial last frame, loses no audio


def open_ffmpeg(path: Path, layout: FileLayout | None, stack: ExitStack) -> AudioReader:
    """Open the main audio track of `path` until `stack` is closed."""
    is_unfinished_wav = bool(layout and layout.is_unfinished and not layout.is_big_endian)
    with _translate_errors(path):
        decoder = _TrackDecoder(path, is_unfinished_wav, stack)
    return AudioReader(decoder.sample_rate, decoder.channels, decoder.sample_count, decoder.read_blocks)


class _TrackDecoder:
    """Decodes a file's main audio track. A delayed start and missing frames are filled with zeros, as in a player."""

    def __init__(self, path: Path, is_unfinished_wav: bool, stack: ExitStack) -> None:
        options = {"format_whitelist": ALLOWED_FORMATS}
        if is_unfinished_wav:
            options["ignore_length"] = "1"
        self.path = path
        self.container = stack.enter_context(av.open(f"file:{path}", container_options=options))
        self.format_name = self.container.format.name.split(",")[0]
        self.stream = self._select_stream()

        self.bad_packet_count = 0
        self.missing_sample_count = 0  # according to the timestamps
        self.frames = self._decode_frames()
        first_frame = next(self.frames, None)
        if first_frame is None:
            raise UserError(f"{path} is damaged or truncated: none of it can be decoded.")
        self.bad_packet_count = 0  # packets before the first frame do not count
        self.first_frame = first_frame
        self.sample_rate = first_frame.sample_rate
        self.channels = first_frame.layout.nb_channels
        self.samples_per_tick = float((self.stream.time_base or 0) * self.sample_rate)

        first_pts = first_frame.pts or 0
        delay_ticks = self._compute_delay_ticks(first_pts)
        self.origin_pts = first_pts - delay_ticks
        duration_ticks = self.stream.duration if _has_exact_duration(path, self.format_name) else None
        self.sample_count = round((duration_ticks + delay_ticks) * self.samples_per_tick) if duration_ticks else None

    def read_blocks(self, block_size: int, start_sample: int) -> Iterator[np.ndarray]:
        with _translate_errors(self.path):
            frames: Iterator[av.AudioFrame] = chain([self.first_frame], self.frames)
            position = 0
            seek_sample = start_sample - PREROLL_SECONDS * self.sample_rate
            if seek_sample > 0 and self.format_name in SEEKABLE_FORMATS:
                self.container.seek(self.origin_pts + int(seek_sample / self.samples_per_tick), stream=self.stream)
                frames = self._decode_frames()
                first_frame = next(frames, None)
                if first_frame is None:
                    return
                frames = chain([first_frame], frames)
                position = min(self._get_frame_position(first_frame), start_sample)
            for block in self._assemble_blocks(frames, position, block_size):
                skip_count = max(0, start_sample - position)
                position += block.shape[1]
                if position > start_sample:
                    yield block[:, skip_count:]
        decoded_seconds = position / self.sample_rate
        if self.sample_count and position < self.sample_count - TOLERANCE_SECONDS * self.sample_rate:
            raise create_truncation_error(self.path, decoded_seconds, self.sample_count / self.sample_rate)
        if not start_sample:
            for message in self._collect_warnings(decoded_seconds):
                warnings.warn(message, stacklevel=2)

    def _select_stream(self) -> av.AudioStream:
        """Return the default audio stream, and make the demuxer discard all other streams."""
        streams = self.container.streams.audio
        if not streams:
            raise NoAudioTrackError(f"{self.path} has no audio track.")
        stream = next((stream for stream in streams if av.stream.Disposition.default in stream.disposition), streams[0])
        if stream.codec_context is None:
            raise UserError(f"{self.path} is damaged, or its audio codec is not supported. {CONVERSION_HINT}")
        for other_stream in self.container.streams:
            if other_stream.index != stream.index:
                other_stream.discard = av.stream.Discard.all
        return stream

    def _compute_delay_ticks(self, first_pts: int) -> int:
        """Return how long after the container's start the audio starts, or 0 if that is within the tolerance."""
        container_start = (self.container.start_time or 0) / av.time_base * self.sample_rate
        delay_samples = first_pts * self.samples_per_tick - container_start
        if delay_samples > TOLERANCE_SECONDS * self.sample_rate:
            return round(delay_samples / self.samples_per_tick)
        return 0

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        decode = self.stream.codec_context.decode
        for packet in self.container.demux(self.stream):
            try:
                yield from decode(packet)
            except av.FFmpegError:
                self.bad_packet_count += 1

    def _assemble_blocks(self, frames: Iterator[av.AudioFrame], position: int, block_size: int) -> Iterator[np.ndarray]:
        """Concatenate `frames`, which start at sample `position`, into float32 blocks, with zeros for gaps."""
        queue = av.AudioFifo()
        float_converter = av.AudioResampler("fltp")

        def drain_queue() -> Iterator[np.ndarray]:
            if queue.samples:
                for frame in float_converter.resample(queue.read()):
                    yield frame.to_ndarray()

        for frame in frames:
            gap_size = 0 if frame.pts is None else self._get_frame_position(frame) - position
            if gap_size > TOLERANCE_SECONDS * self.sample_rate:
                limits.check_gap(gap_size / self.sample_rate, self.path)
                if position:  # a delayed start is not missing audio
                    self.missing_sample_count += gap_size
                yield from drain_queue()
                for offset in range(0, gap_size, block_size):
                    yield np.zeros((self.channels, min(block_size, gap_size - offset)), np.float32)
                position += gap_size
            frame.pts = None  # otherwise the queue requires it to be exact to the sample
            try:
                queue.write(frame)
            except ValueError:
                raise UserError(
                    f"{self.path} changes its sample rate or channels at {position / self.sample_rate:.2f} s. "
                    f"{CONVERSION_HINT}"
                ) from None
            position += frame.samples
            if queue.samples >= block_size:
                yield from drain_queue()
        yield from drain_queue()

    def _get_frame_position(self, frame: av.AudioFrame) -> int:
        return round(((frame.pts or 0) - self.origin_pts) * self.samples_per_tick)

    def _describe_unread_tracks(self) -> str:
        indices = [stream.index for stream in self.container.streams.audio]
        track_number = indices.index(self.stream.index) + 1
        unread_numbers = [number for number in range(1, len(indices) + 1) if number != track_number]
        unread_tracks = ", ".join(f"track {number}" for number in unread_numbers)
        return (
            f"{self.path} has {len(indices)} audio tracks, and only track {track_number} is read. "
            f"Not read: {unread_tracks}. Extract a track with `ffmpeg -i FILE -map 0:a:{unread_numbers[0] - 1} "
            f"track{unread_numbers[0]}.wav`."
        )

    def _collect_warnings(self, decoded_seconds: float) -> Iterator[str]:
        if len(self.container.streams.audio) > 1:
            yield self._describe_unread_tracks()
        if self.format_name in ("matroska", "avi", "asf"):
            container_seconds = (self.container.duration or 0) / av.time_base
            if decoded_seconds < 0.99 * container_seconds - 2:
                yield f"{self.path}: its audio ends at {decoded_seconds:.1f} of {container_seconds:.1f} s."
        if self.missing_sample_count:
            missing_seconds = self.missing_sample_count / self.sample_rate
            yield f"{self.path} lacks {missing_seconds:.1f} s, which are read as silence."
        elif self.bad_packet_count > MAX_HARMLESS_BAD_PACKETS:
            yield f"{self.path} is damaged: {self.bad_packet_count:,} frames could not be decoded."


def _has_exact_duration(path: Path, format_name: str) -> bool:
    """Return whether the file states its audio duration: an unfragmented MP4, or an MP3 with a valid Xing header.

    FFmpeg estimates other durations from the bit rate, the video, or the fragments that were written so far.
    """
    with path.open("rb") as file:
        header = file.read(1 << 16)
        if format_name != "mp3":
            return format_name == "mov" and b"mvex" not in header
        audio_offset = file.seek(_get_id3_tag_size(header))
        xing_match = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", file.read(64), re.DOTALL)
    if not xing_match:
        return False
    stated_size = int.from_bytes(xing_match[1])
    return path.stat().st_size - audio_offset <= stated_size + 512  # a larger file is a concatenation


def _get_id3_tag_size(header: bytes) -> int:
    """Return the size in bytes of a leading ID3v2 tag, whose 10-byte header ends with four base-128 digits."""
    if not header.startswith(b"ID3"):
        return 0
    return 10 + sum(digit << 7 * index for index, digit in enumerate(reversed(header[6:10])))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        with path.open("rb") as file:
            is_mp4 = file.read(8).endswith(b"ftyp")
        if is_mp4:
            raise UserError(
                f"{path} is truncated or unfinished: an MP4 or M4A cannot be read without the index that its "
                "recorder writes last. Copy it again, or rebuild it with a repair tool."
            ) from error
        raise UserError(
            f"{path} is damaged, truncated or in an unsupported format ({error.strerror}). {CONVERSION_HINT}"
        ) from error
