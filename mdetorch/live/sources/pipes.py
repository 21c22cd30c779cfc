"""Raw 16-bit little-endian PCM, from standard input or a named pipe."""

import os
import select
import time
from pathlib import Path
from threading import Event

import numpy as np

from mdetorch.errors import UserError
from mdetorch.live.items import Chunk, SignalLoss
from mdetorch.live.sources.source import ItemGenerator, Source

READ_BYTES = 1 << 16
AUDIO_FILE_SIGNATURES = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM", b".snd", b"ID3\x03", b"ID3\x04")
POLL_TIMEOUT_MILLISECONDS = 500
DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))  # these list inherited pipes


class PipeSource(Source):
    """Interleaved samples, whose sample rate and channel count the user states."""

    sample_rate: int
    has_unverified_rate = True

    def __init__(self, name: str, sample_rate: int, channel_count: int) -> None:
        self.name = name
        self.sample_rate = sample_rate
        self.channel_count = channel_count

    def _read_descriptor(self, descriptor: int) -> ItemGenerator:
        """Yield chunks until the writer closes the pipe."""
        buffer = b""
        is_at_start = True
        while content := os.read(descriptor, READ_BYTES):
            buffer += content
            if is_at_start and buffer.startswith(AUDIO_FILE_SIGNATURES):
                raise UserError(
                    f"The data on {self.name} is an audio file, not raw samples. Pipe from `ffmpeg -i SOURCE -f "
                    "s16le -ac 1 -ar HZ -` or `arecord -t raw -f S16_LE -c 1 -r HZ`, and give that --rate."
                )
            value_count = len(buffer) // (2 * self.channel_count) * self.channel_count
            if value_count:
                values = np.frombuffer(buffer, "<i2", value_count)
                samples = values.reshape(-1, self.channel_count).T / np.float32(32768)
                yield Chunk(samples, self.sample_rate, time.monotonic())
                buffer = buffer[2 * value_count :]
                is_at_start = False
        return None


class StdinSource(PipeSource):
    """The process's standard input, which cannot be reopened."""

    can_reconnect = False

    def __init__(self, descriptor: int, sample_rate: int, channel_count: int) -> None:
        super().__init__("standard input", sample_rate, channel_count)
        self.descriptor = descriptor

    def read(self, stop_event: Event) -> ItemGenerator:
        return self._read_descriptor(self.descriptor)


class NamedPipeSource(PipeSource):
    """A FIFO, which accepts one writer after another. The pipe of a shell's `<(command)` ends with its only writer."""

    def __init__(self, path: Path, sample_rate: int, channel_count: int) -> None:
        super().__init__(str(path), sample_rate, channel_count)
        self.path = path
        self.can_reconnect = path.parent not in DESCRIPTOR_DIRECTORIES

    def read(self, stop_event: Event) -> ItemGenerator:
        descriptor = self._open_pipe()
        try:
            while not stop_event.is_set():
                poller = select.poll()
                poller.register(descriptor, select.POLLIN)
                if poller.poll(POLL_TIMEOUT_MILLISECONDS):
                    os.set_blocking(descriptor, True)
                    yield from self._read_descriptor(descriptor)
                    if not self.can_reconnect:
                        break
                    yield SignalLoss("gone", f"The writer has closed {self.name}.")
                # The path may now be a new pipe. Open it before closing the old one, so a writer always finds a reader.
                previous_descriptor = descriptor
                descriptor = self._open_pipe()
                os.close(previous_descriptor)
        finally:
            os.close(descriptor)
        return None

    def _open_pipe(self) -> int:
        if self.path.is_file():
            raise UserError(f"{self.name} has become a regular file. Remove it, and recreate the pipe with mkfifo.")
        return os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
