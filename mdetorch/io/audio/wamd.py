"""The `wamd` chunk, in which Wildlife Acoustics' Song Meters, Echo Meters and Kaleidoscope store metadata.

It is a sequence of fields without padding. Each has a 16-bit ID, a 32-bit size and a value, all little-endian.
"""

import struct
from datetime import datetime

from mdetorch.io.audio.chunks import FileLayout, get_metadata_chunk
from mdetorch.io.audio.guano import parse_timestamp

FIELD_HEADER = struct.Struct("<HI")
SERIAL_NUMBER_ID = 0x02
START_TIME_ID = 0x05
TIME_EXPANSION_ID = 0x0F


def parse_start(layout: FileLayout | None) -> datetime | None:
    """Parse a start time such as "2024-06-01 22:00:00.250-3:00". The fraction and the UTC offset are optional."""
    return parse_timestamp(_get_text(layout, START_TIME_ID))


def parse_device(layout: FileLayout | None) -> str:
    """Return the serial number, or an empty string."""
    return _get_text(layout, SERIAL_NUMBER_ID)


def parse_time_expansion(layout: FileLayout | None) -> int:
    """Return the time expansion factor, which is 1 if the file states none."""
    return max(1, int.from_bytes(_get_field(layout, TIME_EXPANSION_ID)[:2], "little"))


def _get_text(layout: FileLayout | None, field_id: int) -> str:
    return _get_field(layout, field_id).decode(errors="replace").strip("\0 ")


def _get_field(layout: FileLayout | None, field_id: int) -> bytes:
    chunk = get_metadata_chunk(layout, b"wamd")
    offset = 0
    while offset + FIELD_HEADER.size <= len(chunk):
        current_id, size = FIELD_HEADER.unpack_from(chunk, offset)
        offset += FIELD_HEADER.size
        if current_id == field_id:
            return chunk[offset : offset + size]
        offset += size
    return b""
