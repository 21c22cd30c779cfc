"""Recognition of the logs, settings and sensor readings that recorders write next to their audio."""

import re
from pathlib import Path

from mdetorch.io.labels.column_names import normalize_heading
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.headers import has_label_heading, is_event_header
from mdetorch.io.paths import LABEL_SUFFIXES

RECORDER_SUFFIXES = frozenset(
    {".pgm", ".sm4s", ".sm4dump", ".sm3dump", ".miniconfig", ".minidiags"}  # Song Meter
    | {".bcl", ".dwv", ".swv"}  # SoundTrap
    | {".fls"}  # Frontier Labs
    | {".zdt", ".hprj"}  # Zoom
    | {".gpx", ".kml", ".nmea"}  # GPS tracks
)
RECORDER_FILE_NAME = re.compile(
    r"(config|settings|device|gps|pps|log)\.(txt|csv)"  # AudioMoth
    r"|.*_summary\.txt"  # Song Meter
    r"|.*\.(accel|temp)\.csv"  # SoundTrap
    r"|.*logfile.*\.txt|(gps_log|reclog).*\.csv"  # Frontier Labs
    r"|birdnet_analysis_params\.csv|birdnet\.analyze-params\.csv",
    re.IGNORECASE,
)
SENSOR_HEADING = re.compile(
    r"(gps|pps|accel|gyro|batt|volt|humid|pressure|temperature|latitude|longitude|altitude).*"
    r"|(lat|lon|long|lng)(deg|min|dir)?|temp(int|ext)?(deg)?[cf]?|powerv|lux|depthm?|mag[xyz]"
)
MAX_HEADER_BYTES = 4096


def is_recorder_file(path: Path, is_named_after_recording: bool) -> bool:
    """Return whether `path` is a recorder's own file, by its name or by a header of sensor readings.

    A file with a recording's name, such as an AudioMoth's GPS table, could be its label file, so only its suffix and
    header count. A table with a label column, or with onset and offset columns, is never a recorder's file.
    """
    suffix = path.suffix.lower()
    if suffix not in LABEL_SUFFIXES:
        return suffix in RECORDER_SUFFIXES
    header = _read_first_row(path)
    if is_event_header(header) or has_label_heading(header):
        return False
    if not is_named_after_recording and RECORDER_FILE_NAME.fullmatch(path.name):
        return True
    if any(cell[:1].isdigit() for cell in header.cells):  # not a header: a label can be "battery"
        return False
    sensor_count = sum(1 for cell in header.cells if SENSOR_HEADING.fullmatch(normalize_heading(cell)))
    return len(header.cells) > 1 and sensor_count >= min(2, len(header.cells) / 3)


def _read_first_row(path: Path) -> Row:
    try:
        with path.open("rb") as file:
            line = file.readline(MAX_HEADER_BYTES).decode(errors="replace")
    except OSError:  # reported by the label reader
        line = ""
    return Row(1, [cell.strip('\ufeff" \r\n') for cell in re.split(r"[,;\t]", line)])
