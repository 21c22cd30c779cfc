"""Wall-clock start times of recordings. A time zone is never guessed, and modification times are never used."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import PurePath
from typing import NamedTuple
from zoneinfo import ZoneInfo

from mdetorch.errors import UserError

UTC_OFFSET_STEP_SECONDS = 900  # every time zone's offset is a multiple of this
# Digits after a minus sign could be a file counter, so they match only if some time zone has that offset.
UTC_OFFSET_REGEX = (
    r"Z(?![A-Za-z])|[-_ ]?UTC(?![-+\w])|\(?(?:\+(?:0\d|1[0-4])(?::?[0-5][05])?|-(?:0[1-9]|1[0-2]):?[03]0)(?!\d)\)?"
)
# Some Frontier Labs firmware pads the day with a space, as in 201906 7T100000.
TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)(?P<date>(?:19|20)\d\d(?P<dash>[-_.]?)[01]\d(?P=dash)(?:[0-3]\d| \d(?=T)))"
    r"(?:[-_T$. ]|-birdnet-)?"
    r"(?P<time>[0-2]\d(?P<colon>[-_.:]?)[0-5]\d(?P=colon)[0-5]\d)(?P<fraction>\.\d{3}(?:\d{3})?)?(?!\d)"
    rf"(?P<offset>{UTC_OFFSET_REGEX})?"
)
SOUNDTRAP_PATTERN = re.compile(r"\d{3,10}\.(\d{12})(?=\.)")  # a serial number, then a time with a two-digit year
AUDIOMOTH_HEX_PATTERN = re.compile(r"(?=\d*[A-F])[56][0-9A-F]{7}(?=\.\w+$)")  # Unix time, from early firmware
DIRECTIVE_REGEXES = dict.fromkeys("ymdHIMS", r"\d\d") | {
    "Y": r"(?:19|20)\d\d",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "b": "[A-Za-z]{3}",
    "p": "[AaPp][Mm]",
    "z": r"(?:Z|[-+]\d\d:?\d\d)",
    "%": "%",
}
REQUIRED_DIRECTIVES = ("Yy", "mbj", "dj", "HI")  # one of each: year, month, day and hour


class PathTimestamp(NamedTuple):
    """A time parsed from a path. `template` is the path with "*" in place of the time."""

    time: datetime
    template: str


@dataclass(frozen=True)
class Clock:
    """Settings that determine the start times of recordings.

    `timezone`, such as "Europe/Berlin" or "UTC-5", applies to times that state none. Other times are converted to it.
    `time_format` is a `strptime` format to search for in file names, which then take precedence over metadata.
    A file continues the same recorder's previous file if it starts within `join_within` seconds of that file's end.
    """

    timezone: str | None = None
    time_format: str | None = None
    join_within: float = 1.0  # file names have a resolution of 1 s; 0 disables joining

    def __post_init__(self) -> None:
        self.get_timezone()
        if self.time_format is not None:
            _compile_time_format(self.time_format)
        if not 0 <= self.join_within < math.inf:
            raise UserError(f"Files cannot be joined within {self.join_within:g} s. Set --join-within to 0 or more.")

    def get_timezone(self) -> tzinfo | None:
        """Return `timezone` as a `tzinfo`, or raise `UserError` if it is unknown."""
        if self.timezone is None:
            return None
        with suppress(ValueError, KeyError, OSError):
            return parse_utc_offset(self.timezone) or ZoneInfo(self.timezone)
        raise UserError(
            f"There is no time zone {self.timezone!r}. Give a name such as Europe/Berlin, or UTC, or UTC-5."
        )

    def parse_path(self, path: PurePath) -> PathTimestamp | None:
        """Return the time in `path`, by `time_format` or else by common recorders' conventions, or None."""
        try:
            if self.time_format is None:
                return _parse_known_formats(path)
            return _parse_custom_format(path, self.time_format)
        except ValueError:
            return None

    def select_start(self, path_timestamp: PathTimestamp | None, metadata_start: datetime | None) -> datetime | None:
        """Return a recording's start: from its metadata, unless that has none or the path matches `time_format`."""
        if path_timestamp and (self.time_format or metadata_start is None):
            return path_timestamp.time
        return metadata_start


def add_seconds(time: datetime, seconds: float) -> datetime:
    """Add elapsed time. Plain `datetime` addition adds wall-clock time, which differs across daylight saving."""
    if time.tzinfo is None:
        return time + timedelta(seconds=seconds)
    return (time.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(time.tzinfo)


def to_wall_clock_seconds(time: datetime) -> float:
    """Return the seconds from 1970 to the wall-clock reading of `time`, ignoring its time zone."""
    return time.replace(tzinfo=UTC).timestamp()


def to_timestamp(time: datetime) -> float:
    """Return the Unix time, reading a naive `time` as UTC. Naive and aware times are not comparable by it."""
    return time.timestamp() if time.tzinfo else to_wall_clock_seconds(time)


def resolve_local_time(time: datetime, zone: tzinfo) -> list[datetime]:
    """Return the instants at which clocks in `zone` show the naive `time`.

    There are two in an hour that daylight saving repeats, and none in an hour that it skips.
    """
    utc_times = {time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    local_times = [utc_time.astimezone(zone) for utc_time in sorted(utc_times)]
    return [local_time for local_time in local_times if local_time.replace(tzinfo=None) == time]


def parse_utc_offset(text: str) -> tzinfo | None:
    """Parse a fixed offset such as "Z", "UTC", "+0530" or "UTC-5". Return None for any other text."""
    if text.upper() in ("Z", "UTC", "GMT"):
        return UTC
    match = re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?)(?::?([0-5]\d))?", text, re.IGNORECASE)
    if not match:
        return None
    sign, hours, minutes = match.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes))
    return timezone(-offset if sign == "-" else offset)


def _parse_known_formats(path: PurePath) -> PathTimestamp | None:
    matches = list(TIMESTAMP_PATTERN.finditer(path.name))
    if len(matches) == 1:  # a name with two times is ambiguous
        return PathTimestamp(_convert_timestamp_match(matches[0]), _make_template(path, path.name, matches[0].span()))
    if match := SOUNDTRAP_PATTERN.match(path.name):
        time = datetime.strptime(match[1], "%y%m%d%H%M%S")
        return PathTimestamp(time, _make_template(path, path.name, match.span(1)))
    if match := AUDIOMOTH_HEX_PATTERN.match(path.name):
        time = datetime.fromtimestamp(int(match[0], 16), UTC)
        return PathTimestamp(time, _make_template(path, path.name, match.span()))
    return None


def _convert_timestamp_match(match: re.Match[str]) -> datetime:
    digits = re.sub(r"\D", "", match["date"].replace(" ", "0") + match["time"])
    offset_text = re.sub(r"[()]|^[-_ ](?=U)", "", match["offset"] or "")
    time = datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=parse_utc_offset(offset_text))
    return add_seconds(time, float(match["fraction"] or 0))


def _parse_custom_format(path: PurePath, time_format: str) -> PathTimestamp | None:
    """Search the file name, and one parent directory for each slash in `time_format`."""
    tail = "/".join(path.parts[-1 - time_format.count("/") :])
    match = _compile_time_format(time_format).search(tail)
    if not match:
        return None
    return PathTimestamp(datetime.strptime(match[0], time_format), _make_template(path, tail, match.span()))


def _make_template(path: PurePath, tail: str, span: tuple[int, int]) -> str:
    """Replace the characters `span` of `tail`, which is the end of `path`, with "*"."""
    start, stop = span
    return f"{path.as_posix().removesuffix(tail)}{tail[:start]}*{tail[stop:]}"


def _compile_time_format(time_format: str) -> re.Pattern[str]:
    """Convert a `strptime` format to a regular expression, or raise `UserError` if it is incomplete or unsupported."""
    directives = re.findall("%(.?)", time_format)
    fields = [directive for directive in directives if directive != "%"]
    is_complete = all(set(fields) & set(alternatives) for alternatives in REQUIRED_DIRECTIVES)
    is_supported = set(directives) <= set(DIRECTIVE_REGEXES)
    has_duplicates = len(set(fields)) < len(fields)
    if not is_complete or not is_supported or has_duplicates:
        supported = " ".join(f"%{directive}" for directive in DIRECTIVE_REGEXES if directive != "%")
        raise UserError(
            f"The time format {time_format!r} needs the year, day and hour, as in %y%m%d-%H%M%S. "
            f"It may have each of {supported} once."
        )
    regex = re.sub("%(.)|.", lambda part: DIRECTIVE_REGEXES[part[1]] if part[1] else re.escape(part[0]), time_format)
    return re.compile(rf"(?<!\d){regex}(?!\d)")
