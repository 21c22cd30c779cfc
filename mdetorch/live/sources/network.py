"""RTSP and HTTP streams, decoded by FFmpeg through PyAV."""

import errno
import ssl
import time
import warnings
from collections.abc import Iterator
from threading import Event

import av

from mdetorch.errors import UserError
from mdetorch.live.items import STALLED, Chunk, SignalLoss
from mdetorch.live.sources.source import ItemGenerator, Source
from mdetorch.live.urls import parse_url, redact_url

SCHEMES = ("rtsp", "rtsps", "http", "https")
FFMPEG_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,crypto",  # so that a playlist cannot open a local file
    "tls_verify": "1",
    "rtsp_transport": "tcp",  # UDP drops packets silently
    "allowed_media_types": "audio",
    "analyzeduration": "500000",  # microseconds
}
MAX_CONSECUTIVE_BAD_PACKETS = 50
DURATION_TOLERANCE_SECONDS = 1.0


class NetworkSource(Source):
    """The first audio track at `url`. A file, which has a duration, is read once. `description` is used in errors."""

    def __init__(self, url: str, description: str) -> None:
        self.url = parse_url(url, SCHEMES, description)
        self.name = redact_url(self.url)
        self.options = dict(FFMPEG_OPTIONS)
        if ca_file := ssl.get_default_verify_paths().cafile:  # PyAV's built-in path exists only on some systems
            self.options["ca_file"] = ca_file
        warnings.filterwarnings("ignore", "The demuxer did not use")  # each protocol ignores the others' options

    def read(self, stop_event: Event) -> ItemGenerator:
        try:
            with av.open(self.url.geturl(), container_options=self.options, timeout=self.timeout) as container:
                return (yield from self._decode_container(container))
        except av.error.ExitError:
            return STALLED
        except av.FFmpegError as error:  # its full message contains the URL
            if isinstance(error, av.InvalidDataError | av.EOFError):
                raise UserError(f"{self.name} sends no readable audio ({error.strerror}).") from None
            return SignalLoss("gone", f"{self.name}: {error.strerror}.")

    def _decode_container(self, container: av.container.InputContainer) -> ItemGenerator:
        if not container.streams.audio:
            raise UserError(f"{self.name} has no audio track.")
        decoded_seconds = 0.0
        previous_format = None
        for frame in self._decode_frames(container):
            frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if frame_format != previous_format:
                float_converter = av.AudioResampler("fltp")
                previous_format = frame_format
            for float_frame in float_converter.resample(frame):
                yield Chunk(float_frame.to_ndarray(), float_frame.sample_rate, time.monotonic())
                decoded_seconds += float_frame.samples / float_frame.sample_rate
        if container.duration and decoded_seconds >= container.duration / av.time_base - DURATION_TOLERANCE_SECONDS:
            return None
        return SignalLoss("gone", f"{self.name} has closed the stream.")

    def _decode_frames(self, container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
        bad_packet_count = 0
        for packet in _demux_audio(container):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                bad_packet_count += 1
                if bad_packet_count > MAX_CONSECUTIVE_BAD_PACKETS:
                    raise UserError(f"{self.name} sends audio that cannot be decoded.") from None
                continue
            bad_packet_count = 0
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                yield frame


def _demux_audio(container: av.container.InputContainer) -> Iterator[av.Packet]:
    try:
        yield from container.demux(audio=0)
    except av.FFmpegError as error:
        if error.errno != errno.EIO:  # an HTTP response without a Content-Length ends with EIO
            raise
