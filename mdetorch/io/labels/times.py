"""Parsing of time values: decimal numbers in any locale, and clock notation."""

import math
import re
from collections.abc import Iterable

from mdetorch.errors import UserError
from mdetorch.io.text import FULL_WIDTH_TO_ASCII, quote_text

# Seconds at playback speed, as an audio editor displays them. They exceed real seconds in time-expanded recordings.
PLAYED = "played"
UNIT_ALIASES = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], "s"),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], "ms"),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], "min"),
    **dict.fromkeys(["sample", "samples"], "samples"),
}
TIME_PATTERN = re.compile(
    r"(?P<sign>[-+−]?)(?:(?:(?P<hours>\d{1,4}):)?(?P<minutes>\d{1,5}):(?=\d))?"
    r"(?:(?P<plain>(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)"
    r"|(?P<grouped>\d{1,3}(?P<mark>[,.'’\u00a0\u202f ])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?))"
    r"(?P<seconds_suffix> ?s)?",
    re.IGNORECASE,
)
# "1,234" is 1.234 in a German locale and 1234 in an English one.
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")


def is_time(cell: str) -> bool:
    """Return whether `cell` has the syntax of a time value."""
    if not cell.isascii():
        cell = cell.translate(FULL_WIDTH_TO_ASCII)
    return TIME_PATTERN.fullmatch(cell) is not None


def get_units_per_second(unit: str, sample_rate: int, time_expansion: int = 1) -> float:
    """Return the divisor that converts a time in `unit` to real seconds."""
    return {"s": 1, PLAYED: time_expansion, "ms": 1000, "min": 1 / 60, "samples": sample_rate}[unit]


class TimeParser:
    """Parses the time cells of one file. The decimal mark is inferred from `cells`, which are all of those cells."""

    def __init__(self, cells: Iterable[str], unit: str) -> None:
        cells = list(cells)
        self._unit = "s" if unit == PLAYED else unit
        self._decimal_marks = {
            mark for mark in ".," if any(_has_decimal_mark(cell, mark) for cell in cells if mark in cell)
        }
        self._point_is_decimal = "." in self._decimal_marks or not self._decimal_marks

    def parse(self, cell: str) -> float:
        """Return the value of `cell` in the file's unit. Raises `UserError` if it is invalid or ambiguous."""
        if self._point_is_decimal and len(cell) < 30 and cell.replace(".", "", 1).isdecimal():
            return float(cell)
        match = TIME_PATTERN.fullmatch(cell.translate(FULL_WIDTH_TO_ASCII))
        if not match:
            raise UserError(
                f"{quote_text(cell)} is not a time. Use seconds from the start of the recording, such as 12.5."
            )
        self._check_unambiguous(cell)
        if (match["minutes"] or match["seconds_suffix"]) and self._unit != "s":
            raise UserError(f"{cell} is not a number of {self._unit}. Set data.time_unit=s.")
        digits = match["plain"] or match["grouped"].replace(match["mark"], "")
        value = float(digits.replace(",", ".")) + 60 * int(match["minutes"] or 0) + 3600 * int(match["hours"] or 0)
        if not math.isfinite(value):
            raise UserError(f"{quote_text(cell)} is too large to be a time.")
        return -value if match["sign"] in ("-", "−") and value else value

    def _check_unambiguous(self, cell: str) -> None:
        match = AMBIGUOUS_NUMBER.fullmatch(cell)
        if not match or match["mark"] in self._decimal_marks:
            return
        is_decimal_by_default = match["mark"] == "." or self._unit == "s"
        if self._decimal_marks or not is_decimal_by_default:
            raise UserError(
                f"{cell} may have a decimal mark or a thousands separator. "
                "Write all times with a decimal point and no thousands separator."
            )


def _has_decimal_mark(cell: str, mark: str) -> bool:
    """Return whether `mark` in `cell` can only be a decimal mark."""
    integer_part, _, fraction = cell.partition(mark)
    return integer_part.isdecimal() and fraction.isdecimal() and not AMBIGUOUS_NUMBER.fullmatch(cell)
