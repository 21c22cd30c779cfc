"""A queue of records for one receiver, so that a slow or unreachable receiver never delays detection."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from mdetorch.live import backoff
from mdetorch.live.records import Record

MAX_QUEUED_RECORDS = 10_000


class ReceiverUnavailableError(Exception):
    """Delivery failed temporarily, and is retried."""


class RecordRejectedError(Exception):
    """The receiver will never accept this record, so it is dropped."""


class Outbox(ABC):
    """Delivers records in order from a thread, retrying each until it is acknowledged.

    When the queue is full, the oldest record is dropped. `address` appears in warnings, so it must be redacted.
    """

    protocol: str  # the "receiver" label of the metrics

    def __init__(self, address: str, warn: Callable[[str], None]) -> None:
        self.address = address
        self.sent_count = 0
        self.dropped_count = 0
        self.is_closed = False
        self._warn = warn
        self._queue: deque[Record] = deque()
        self._in_flight_count = 0  # records that have left the queue and are not yet acknowledged
        self._queue_condition = threading.Condition()
        self._retry_event = threading.Event()  # ends the current backoff delay
        self._receiver_error = ""
        self._has_overflowed = False
        threading.Thread(target=self._run_thread, daemon=True).start()

    @abstractmethod
    def deliver(self, record: Record) -> None:
        """Block until the receiver has `record`, or raise `ReceiverUnavailableError` or `RecordRejectedError`."""

    @property
    def pending_count(self) -> int:
        """The number of records that are queued or in flight."""
        return len(self._queue) + self._in_flight_count

    @property
    def is_up(self) -> bool:
        return not self._receiver_error

    def enqueue(self, record: Record) -> None:
        """Queue `record` for delivery, without blocking."""
        with self._queue_condition:
            self._queue.append(record)
            if len(self._queue) > MAX_QUEUED_RECORDS:
                self._queue.popleft()
                self.dropped_count += 1
                if not self._has_overflowed:
                    self._warn(
                        f"{MAX_QUEUED_RECORDS:,} alerts are queued for {self.address}. "
                        "The oldest are now being dropped."
                    )
                self._has_overflowed = True
            self._queue_condition.notify_all()

    def close(self, timeout: float, has_failed: bool) -> None:
        """Drop the records that are not delivered in `timeout` seconds. `has_failed` is the service's outcome."""
        self._retry_event.set()
        with self._queue_condition:
            self._queue_condition.wait_for(lambda: not self.pending_count, timeout)
            self.is_closed = True
            self.dropped_count += self.pending_count
            self._queue_condition.notify_all()
        if self.dropped_count:
            self._warn(f"Alerts for {self.address} that were dropped: {self.dropped_count:,}.")

    def _set_receiver_error(self, error: str) -> None:
        """Record the receiver's state, and warn if it has changed. An empty `error` means that it is reachable."""
        if error != self._receiver_error and not self.is_closed:
            if error:
                self._warn(f"Alerts are queued for {self.address}: {error}.")
            else:
                self._warn(f"{self.address} accepts alerts again.")
        self._receiver_error = error

    def _run_thread(self) -> None:
        while True:
            with self._queue_condition:
                self._queue_condition.wait_for(lambda: self._queue or self.is_closed)
                if self.is_closed:
                    return
                record = self._queue.popleft()
                self._in_flight_count = 1
            is_delivered = self._deliver_with_retries(record)
            with self._queue_condition:
                if is_delivered:
                    self.sent_count += 1
                else:
                    self.dropped_count += 1
                self._in_flight_count = 0
                if not self._queue:
                    self._has_overflowed = False
                self._queue_condition.notify_all()

    def _deliver_with_retries(self, record: Record) -> bool:
        delay = 0.0
        while not self.is_closed:
            try:
                self.deliver(record)
            except RecordRejectedError as error:
                self._warn(f"{self.address} rejected an alert, which is dropped: {error}.")
                break
            except ReceiverUnavailableError as error:
                self._set_receiver_error(str(error))
                delay = backoff.compute_next_delay(delay)
                self._retry_event.wait(delay)
                self._retry_event.clear()
            else:
                self._set_receiver_error("")
                return True
        return False
