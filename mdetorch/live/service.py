"""The main loop of `mdetorch listen`. Each tick processes the pending audio of all inputs in one batch."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from mdetorch.live.input import LiveInput
from mdetorch.live.items import EndOfInput, SignalLoss
from mdetorch.live.source_reader import PollResult, SourceReader
from mdetorch.monitor.stream import hear_together

TICK_SECONDS = 0.1
JOIN_TIMEOUT_SECONDS = 1.0


class Service:
    """Runs inputs until they end. Several inputs can share a reader, as the channels of one device do."""

    def __init__(self, inputs_by_reader: Mapping[SourceReader, Sequence[LiveInput]]) -> None:
        self.inputs_by_reader = dict(inputs_by_reader)  # a reader is removed when it ends
        self.inputs = [live_input for inputs in inputs_by_reader.values() for live_input in inputs]
        self.failures: dict[SourceReader, SignalLoss] = {}  # those that ended a reader permanently
        self._is_stop_requested = False

    def stop(self, *_: Any) -> None:
        """Make `run` return. This is safe to use as a signal handler."""
        self._is_stop_requested = True

    def run(self, heartbeat_seconds: float) -> None:
        """Run until `stop` is called or every input has ended. In both cases, open events are finalized."""
        readers = list(self.inputs_by_reader)
        wake_event = threading.Event()
        last_heartbeat_time = time.monotonic()
        for reader in readers:
            reader.start(wake_event, last_heartbeat_time)
        try:
            while self.inputs_by_reader:
                now = time.monotonic()
                wake_event.clear()
                if self._is_stop_requested:
                    for reader in self.inputs_by_reader:
                        reader.stop()
                self.run_tick(now)
                if now - last_heartbeat_time >= heartbeat_seconds:
                    last_heartbeat_time = now
                    for live_input in self.inputs:
                        live_input.report_heartbeat()
                wake_event.wait(now + TICK_SECONDS - time.monotonic())
        finally:
            _stop_readers(readers)

    def run_tick(self, now: float) -> None:
        """Poll every reader at monotonic time `now`, and process its audio and then its notice."""
        poll_results = {reader: reader.poll(now) for reader in self.inputs_by_reader}
        self._process_audio(poll_results)
        for reader, (_, notice) in poll_results.items():
            if notice is None:
                continue
            for live_input in self.inputs_by_reader[reader]:
                live_input.handle_notice(notice)
            if isinstance(notice, EndOfInput):
                del self.inputs_by_reader[reader]
                if notice.failure:
                    self.failures[reader] = notice.failure

    def _process_audio(self, poll_results: Mapping[SourceReader, PollResult]) -> None:
        inputs = []
        streams = []
        sample_arrays = []
        for reader, (chunks, _) in poll_results.items():
            if not chunks:
                continue
            for live_input in self.inputs_by_reader[reader]:
                samples = live_input.accept_chunks(chunks)
                if samples is not None and live_input.segment:
                    inputs.append(live_input)
                    streams.append(live_input.segment.stream)
                    sample_arrays.append(samples)
        if inputs:
            for live_input, result in zip(inputs, hear_together(streams, sample_arrays), strict=True):
                live_input.report_result(result)


def _stop_readers(readers: Sequence[SourceReader]) -> None:
    for reader in readers:
        reader.stop()
    deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS  # a thread may be blocked in a read that cannot be interrupted
    for reader in readers:
        reader.thread.join(deadline - time.monotonic())
