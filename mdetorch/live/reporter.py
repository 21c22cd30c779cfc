"""Routing each record to the log and the alert receivers, and each warning and outage to the user."""

from collections.abc import Callable, Collection

from mdetorch.errors import UserError
from mdetorch.live.alerts.outbox import Outbox
from mdetorch.live.items import OUTAGE_REASONS
from mdetorch.live.record_log import RecordLog
from mdetorch.live.records import Record


class Reporter:
    """The service's `RecordHandler`. With `alert_labels`, events of other labels are logged but not sent as alerts.

    If the log cannot be written and there are no outboxes, or if it is a closed pipe, `failure` is set and
    `on_failure` is called.
    """

    def __init__(self, log: RecordLog, warn: Callable[[str], None], alert_labels: Collection[str] | None) -> None:
        self.log = log
        self.warn = warn
        self.alert_labels = alert_labels
        self.outboxes: list[Outbox] = []
        self.on_failure: Callable[[], None] = lambda: None
        self.failure: Exception | None = None
        self._is_log_writable = True

    def __call__(self, record: Record) -> None:
        if self.outboxes and record["type"] == "heartbeat":
            record["alerts_dropped"] = sum(outbox.dropped_count for outbox in self.outboxes)
        if not self.alert_labels or "label" not in record or record["label"] in self.alert_labels:
            for outbox in self.outboxes:
                outbox.enqueue(record)
        self._write_log(record)
        if record["type"] == "warning" or (record["type"] == "lost" and record["reason"] in OUTAGE_REASONS):
            message = record.get("message") or record.get("error") or "No audio is arriving."
            self.warn(f"{record['input']}: {message}" if "input" in record else message)

    def _write_log(self, record: Record) -> None:
        try:
            self.log.write(record)
        except OSError as error:
            self._handle_log_error(error)
            self._is_log_writable = False
            return
        if not self._is_log_writable and not self.failure:
            self.warn(f"The log is being written again. Lines dropped so far: {self.log.dropped_count:,}.")
        self._is_log_writable = True

    def _handle_log_error(self, error: OSError) -> None:
        message = f"The log on {self.log.name} cannot be written: {error.strerror}."
        if isinstance(error, BrokenPipeError) or not self.outboxes:
            self.failure = error if isinstance(error, BrokenPipeError) else UserError(message)
            self.on_failure()
        elif self._is_log_writable:
            self.warn(f"{message} Alerts continue, and log lines are dropped until it is writable.")
