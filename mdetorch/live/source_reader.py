"""Reading a source in its own thread, so that a blocked source never delays the service."""

import threading
from collections import deque
from contextlib import closing, suppress
from typing import NamedTuple

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.live import backoff
from mdetorch.live.items import STALLED, Chunk, Discontinuity, EndOfInput, Item, Notice, SignalLoss, is_interruption
from mdetorch.live.rate_estimator import SampleRateEstimator
from mdetorch.live.sources.source import Source
from mdetorch.live.timestamps import ChunkTimestamper

MAX_BUFFER_SECONDS = 30.0
MAX_BUFFER_ITEMS = 4096
MAX_AMPLITUDE = 1e6  # 120 dB above full scale
BACKOFF_RESET_SECONDS = 5.0  # a connection that delivers this much audio resets the backoff


class PollResult(NamedTuple):
    """Contiguous chunks, and the notice that follows them, if any."""

    chunks: list[Chunk]
    notice: Notice | None


class _ConnectionResult(NamedTuple):
    audio_seconds: float
    failure: SignalLoss | None  # None at the end of the input


class _StopRequested(Exception):
    """Unwinds the reader thread after `stop`."""


class SourceReader:
    """Reads, validates and buffers a source's audio, and reconnects after a failure. The service calls `poll`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.thread = threading.Thread(target=self._run_thread, daemon=True)
        self._stop_event = threading.Event()
        self._rate_estimator = SampleRateEstimator()

        # Shared by both threads, under the condition's lock.
        self._buffer_condition = threading.Condition()
        self._buffer: list[Item] = []
        self._buffered_seconds = 0.0

        # Used only by the service's thread.
        self._ready_items: deque[Item] = deque()
        self._timestamper = ChunkTimestamper()
        self._last_audio_time: float | None = None  # None once a loss has been reported

    def start(self, wake_event: threading.Event, now: float) -> None:
        """Start the thread at monotonic time `now`. `wake_event` is set whenever the next tick should not wait."""
        self._wake_event = wake_event
        self._last_audio_time = now
        self.thread.start()

    def stop(self) -> None:
        """Stop reading. `poll` still returns the buffered items, followed by `EndOfInput`."""
        with self._buffer_condition:
            if not self._stop_event.is_set():
                self._stop_event.set()
                self._buffer.append(EndOfInput())
                self._buffer_condition.notify()

    def poll(self, now: float) -> PollResult:
        """Return the chunks that are ready at monotonic time `now`, up to the next notice."""
        if not self._ready_items:
            self._drain_buffer(now)
        chunks: list[Chunk] = []
        while self._ready_items:
            item = self._ready_items.popleft()
            if not isinstance(item, Chunk):
                self._wake_event.set()
                return PollResult(chunks, item)
            chunks.append(item)
        return PollResult(chunks, None)

    def _drain_buffer(self, now: float) -> None:
        with self._buffer_condition:
            items = self._buffer
            self._buffer = []
            self._buffered_seconds = 0.0
            self._buffer_condition.notify()
        if not items and self._last_audio_time is not None and now - self._last_audio_time >= self.source.timeout:
            items = [STALLED]
        for item in items:
            if isinstance(item, Chunk):
                self._last_audio_time = now
                self._ready_items += self._timestamper.push(item) if self.source.is_live else [item]
                continue
            if is_interruption(item):
                self._ready_items += self._timestamper.flush()
                if isinstance(item, SignalLoss):
                    self._last_audio_time = None
            self._ready_items.append(item)
        self._ready_items += self._timestamper.release_expired(now)

    def _run_thread(self) -> None:
        delay = 0.0
        with suppress(_StopRequested):
            while not self._stop_event.wait(delay):
                audio_seconds, failure = self._read_connection()
                if failure is None or not self.source.can_reconnect:
                    self._put_item(EndOfInput(failure))
                    return
                self._put_item(failure)
                delay = backoff.compute_next_delay(delay if audio_seconds < BACKOFF_RESET_SECONDS else 0.0)

    def _read_connection(self) -> _ConnectionResult:
        audio_seconds = 0.0
        previous_format = None
        try:
            with closing(self.source.read(self._stop_event)) as items:
                while True:
                    item = next(items)
                    if isinstance(item, Chunk):
                        _validate_chunk(item)
                        audio_format = (item.sample_rate, len(item.samples))
                        if previous_format not in (None, audio_format):
                            self._put_item(Discontinuity())
                        previous_format = audio_format
                        audio_seconds += item.duration
                    self._put_item(item)
        except StopIteration as stop:
            failure = stop.value
        except _StopRequested:
            raise
        except UserError as error:
            failure = SignalLoss("invalid", str(error))
        except OSError as error:
            failure = SignalLoss("gone", f"{self.source.name}: {error.strerror}.")
        except Exception as error:  # from a decoder or a driver, whose message may contain a URL with a password
            failure = SignalLoss("invalid", f"{self.source.name} could not be read ({type(error).__name__}).")
        return _ConnectionResult(audio_seconds, failure)

    def _put_item(self, item: Item) -> None:
        """Buffer `item`, and block while the buffer is full. Recorded audio can wait, so it is never read ahead."""
        with self._buffer_condition:
            if self._stop_event.is_set():
                raise _StopRequested
            self._buffer.append(item)
            if isinstance(item, Chunk):
                self._buffered_seconds += item.duration
                warning = self._rate_estimator.update(item) if self.source.has_unverified_rate else None
                if warning:
                    self._buffer.append(warning)
            else:
                self._rate_estimator.reset()
            is_full = self._buffered_seconds >= MAX_BUFFER_SECONDS or len(self._buffer) >= MAX_BUFFER_ITEMS
            if is_full or not self.source.is_live:
                self._rate_estimator.reset()
                self._wake_event.set()
                self._buffer_condition.wait_for(lambda: not self._buffer or self._stop_event.is_set())


def _validate_chunk(chunk: Chunk) -> None:
    """Reject audio that would make a monitor raise, since all inputs are processed in one batch."""
    limits.check_sample_rate(chunk.sample_rate, "The audio")
    limits.check_channels(len(chunk.samples), "The audio")
    if not abs(chunk.samples).max(initial=0) < MAX_AMPLITUDE:
        raise UserError(f"The audio has samples that are NaN, infinite or beyond ±{MAX_AMPLITUDE:g}.")
