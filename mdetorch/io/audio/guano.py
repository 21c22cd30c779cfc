"""GUANO, the metadata that bat detectors and AudioMoths write to WAV files."""

import re
from datetime import datetime
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.audio.chunks import FileLayout, get_metadata_chunk


def parse_start(layout: FileLayout | None) -> datetime | None:
    """Return the `Timestamp` field, or None."""
    return parse_timestamp(_get_field(layout, "Timestamp"))


def parse_timestamp(text: str) -> datetime | None:
    """Parse ISO 8601 text, or return None if it has no time of day. The offset's hour may lack a leading zero."""
    text = re.sub(r"(?<=[-+])(?=\d:\d\d$)", "0", text)
    if len(text) <= len("2000-01-01"):
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parse_device(layout: FileLayout | None) -> str:
    """Return the `Serial` field, or an empty string."""
    return _get_field(layout, "Serial")


def get_recording_rate(path: Path, layout: FileLayout | None, header_rate: int, default_expansion: int = 1) -> int:
    """Return the sample rate at which the file was recorded. A time-expanded file's header has the playback rate.

    `default_expansion` applies if there is no `TE` field.
    """
    time_expansion = _get_field(layout, "TE") or str(default_expansion)
    if not re.fullmatch(r"[0-9]{1,5}(\.0*)?", time_expansion):
        raise UserError(
            f"{path}: its GUANO metadata has the time expansion {time_expansion!r}, which is not an integer."
        )
    # Some detectors state their playback factor, but write the recording rate to the header.
    if _get_field(layout, "Samplerate") == str(header_rate):
        return header_rate
    return header_rate * max(1, int(float(time_expansion)))


def _get_field(layout: FileLayout | None, key: str) -> str:
    text = get_metadata_chunk(layout, b"guan").decode(errors="replace")
    match = re.search(rf"^[ \t]*{key}[ \t]*:(.*)", text, re.MULTILINE)
    return match[1].strip("\0 \t\r") if match else ""
