"""The `bext` chunk of a Broadcast Wave file (EBU Tech 3285)."""

import re
import struct
from datetime import datetime, timedelta
from typing import NamedTuple

from mdetorch.io.audio.chunks import FileLayout, get_metadata_chunk

BEXT_STRUCT = struct.Struct("<256x32s32x18sQ")
DATETIME_PATTERN = re.compile(rb"(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)")  # separators vary among recorders


class _BextFields(NamedTuple):
    originator: bytes
    origination_datetime: bytes
    time_reference: int  # samples since midnight


def parse_start(layout: FileLayout | None, sample_rate: int) -> datetime | None:
    """Return the origination time, refined by the time reference if they agree within a second.

    The time reference is exact to the sample, but it may be a timecode with any origin.
    """
    fields = _unpack_fields(layout)
    match = DATETIME_PATTERN.fullmatch(fields.origination_datetime)
    if not match:
        return None
    try:
        start = datetime.strptime(b" ".join(match.groups()).decode(), "%Y %m %d %H %M %S")
        midnight = start.replace(hour=0, minute=0, second=0)
        exact_start = midnight + timedelta(seconds=min(fields.time_reference / sample_rate, 1e6))
    except ValueError, OverflowError:
        return None
    return exact_start if abs((exact_start - start).total_seconds()) < 1 else start


def parse_device(layout: FileLayout | None) -> str:
    """Return the originator, or an empty string."""
    return _unpack_fields(layout).originator.split(b"\0")[0].decode(errors="replace")


def _unpack_fields(layout: FileLayout | None) -> _BextFields:
    chunk = get_metadata_chunk(layout, b"bext").ljust(BEXT_STRUCT.size, b"\0")
    return _BextFields(*BEXT_STRUCT.unpack_from(chunk))
