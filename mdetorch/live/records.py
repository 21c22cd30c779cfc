"""The records that the service reports: a JSON-serializable dict for each event and each change of status."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

Record = dict[str, Any]
RecordHandler = Callable[[Record], None]


def create_record(record_type: str, input_name: str, time: datetime | None = None, **fields: Any) -> Record:
    """Return a record at `time`, by default now. It has no "input" key if `input_name` is empty."""
    record = {"type": record_type, "time": format_time(time or datetime.now(UTC))}
    if input_name:
        record["input"] = input_name
    return record | fields


def format_time(time: datetime) -> str:
    """Format `time` as ISO 8601 with milliseconds, and "Z" for UTC."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
