"""Microphones and sound cards, through PortAudio."""

import threading
import time
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any, NamedTuple

import numpy as np

from mdetorch.errors import UserError
from mdetorch.live.items import OVERFLOW, STALLED, Chunk, SignalLoss
from mdetorch.live.sources.source import ItemGenerator, Source

CHUNK_SECONDS = 0.032
MAX_QUEUED_CHUNKS = 256

_portaudio_lock = threading.Lock()  # PortAudio cannot open or close streams from two threads at once


class _CapturedChunk(NamedTuple):
    chunk: Chunk
    follows_overflow: bool


class DeviceSource(Source):
    """The first `channel_count` channels of an input device, given by index or name, or None for the default.

    Without `sample_rate`, the device's default rate is used, unless that is below `model_sample_rate` and the device
    supports the model's.
    """

    def __init__(self, device: str | None, sample_rate: int | None, channel_count: int, model_sample_rate: int) -> None:
        try:
            import sounddevice
        except (ImportError, OSError) as error:
            prefix = f"{device} is not a pipe, directory or URL, so it is treated as a microphone. " if device else ""
            raise UserError(
                f"{prefix}A microphone needs the listen extra and PortAudio ({error}). In the clone, run "
                "`pip install '.[listen]'`, and on Linux install libportaudio2; or pipe 16-bit samples to --input -."
            ) from error
        self._sounddevice = sounddevice
        self.device = int(device) if device and device.isdecimal() else device
        self.name = device or "the default microphone"
        self.sample_rate = sample_rate
        self.channel_count = channel_count
        self.model_sample_rate = model_sample_rate

    def read(self, stop_event: threading.Event) -> ItemGenerator:
        queue: Queue[_CapturedChunk | None] = Queue(MAX_QUEUED_CHUNKS)
        try:
            with _portaudio_lock:
                stream = self._start_stream(queue)
        except (self._sounddevice.PortAudioError, ValueError) as error:
            raise UserError(f"Cannot open {self.name}: {error}. `python -m sounddevice` lists the devices.") from error
        try:
            while captured := queue.get(timeout=self.timeout):
                if captured.follows_overflow:
                    yield OVERFLOW
                yield captured.chunk
            return SignalLoss("gone", f"{self.name} has stopped. Check that it is still connected.")
        except Empty:
            return STALLED
        finally:
            with _portaudio_lock:
                stream.close()

    def _start_stream(self, queue: Queue[_CapturedChunk | None]) -> Any:
        """Start a PortAudio stream that puts its chunks in `queue`, followed by None when it stops."""
        device_info = self._sounddevice.query_devices(self.device, "input")
        self.name = device_info["name"]
        sample_rate = self.sample_rate or self._select_sample_rate(round(device_info["default_samplerate"]))
        has_overflowed = False

        def handle_samples(samples: np.ndarray, frame_count: int, time_info: Any, status: Any) -> None:
            nonlocal has_overflowed
            has_overflowed |= bool(status and status.input_overflow)
            chunk = Chunk(samples.T.copy(), sample_rate, time.monotonic())
            try:
                queue.put_nowait(_CapturedChunk(chunk, has_overflowed))
                has_overflowed = False
            except Full:
                has_overflowed = True

        def handle_finish() -> None:
            with suppress(Full):  # then `read` times out instead
                queue.put_nowait(None)

        stream = self._sounddevice.InputStream(
            device=self.device,
            samplerate=sample_rate,
            blocksize=round(CHUNK_SECONDS * sample_rate),
            channels=self.channel_count,
            dtype="float32",
            callback=handle_samples,
            finished_callback=handle_finish,
        )
        try:
            stream.start()
        except self._sounddevice.PortAudioError:
            stream.close()
            raise
        return stream

    def _select_sample_rate(self, default_rate: int) -> int:
        if default_rate < self.model_sample_rate:
            with suppress(self._sounddevice.PortAudioError):
                self._sounddevice.check_input_settings(
                    self.device, self.channel_count, samplerate=self.model_sample_rate
                )
                return self.model_sample_rate
        return default_rate
