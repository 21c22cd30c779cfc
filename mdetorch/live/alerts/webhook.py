"""Sending records to a webhook."""

from collections.abc import Callable
from http import HTTPStatus

import requests

from mdetorch.live.alerts.outbox import Outbox, ReceiverUnavailableError, RecordRejectedError
from mdetorch.live.records import Record
from mdetorch.live.urls import parse_url, redact_url

TIMEOUT_SECONDS = 30.0
REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class WebhookOutbox(Outbox):
    """Sends each record, except heartbeats, as a JSON POST request."""

    protocol = "webhook"

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        self._url = parse_url(url, ("https", "http"), "the webhook")
        super().__init__(redact_url(self._url), warn)

    def enqueue(self, record: Record) -> None:
        if record["type"] != "heartbeat":
            super().enqueue(record)

    def deliver(self, record: Record) -> None:
        try:
            # A redirect would turn the POST into a GET without the record. `stream` leaves the response body unread.
            with requests.post(
                self._url.geturl(), json=record, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
            ) as response:
                status = response.status_code
        except (OSError, ValueError) as error:  # its message contains the URL
            raise ReceiverUnavailableError(type(error).__name__) from None
        if not HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
            error_type = RecordRejectedError if status in REJECTION_STATUSES else ReceiverUnavailableError
            raise error_type(f"it responds with status {status}")
