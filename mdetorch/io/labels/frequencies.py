"""Frequency limits of annotations. They are optional training hints, so invalid limits give no band, not an error."""

import math
import re

from mdetorch.errors import UserError
from mdetorch.events import Band
from mdetorch.io.labels.column_names import HIGH_FREQUENCY_PATTERNS, LOW_FREQUENCY_PATTERNS
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.times import TimeParser

MAX_KILOHERTZ = 250  # no sound is higher, so a larger value in a column without a unit must be in Hz


class BandColumns:
    """The low and high frequency columns of a table. `number_parser` provides the table's decimal mark."""

    def __init__(self, table: Table, low_column: int, high_column: int, number_parser: TimeParser) -> None:
        headings = table.normalized_headings
        self._low_column = low_column
        self._high_column = high_column
        self._low_scale = 1000 if headings[low_column].endswith("khz") else 1
        self._high_scale = 1000 if headings[high_column].endswith("khz") else 1
        self._number_parser = number_parser

    def parse_row(self, row: Row) -> Band | None:
        """Return the limits of `row` in Hz, or None if either is not a number."""
        band = parse_band(row.get_cell(self._low_column), row.get_cell(self._high_column), self._number_parser)
        if band is None:
            return None
        low, high = band
        return low * self._low_scale, high * self._high_scale


def find_band_columns(table: Table, number_parser: TimeParser) -> BandColumns | None:
    """Return the frequency columns of `table`, or None if either is missing or their unit is ambiguous."""
    headings = table.normalized_headings
    low_column = _find_first_match(headings, LOW_FREQUENCY_PATTERNS)
    high_column = _find_first_match(headings, HIGH_FREQUENCY_PATTERNS)
    if low_column is None or high_column is None:
        return None
    columns = BandColumns(table, low_column, high_column, number_parser)
    if headings[high_column].endswith("hz"):
        return columns
    bands = filter(None, map(columns.parse_row, table.rows))
    return columns if any(high > MAX_KILOHERTZ for _, high in bands) else None


def parse_band(low_cell: str, high_cell: str, number_parser: TimeParser) -> Band | None:
    """Parse two frequency cells. A negative upper limit means no limit, since Audacity writes -1 for that."""
    try:
        low = number_parser.parse(low_cell)
        high = number_parser.parse(high_cell)
    except UserError:
        return None
    return low, high if high >= 0 else math.inf


def convert_band(band: Band | None, time_expansion: float, sample_rate: int) -> Band | None:
    """Scale `band` by `time_expansion` to real Hz and clip it to the range from 0 to the Nyquist frequency.

    Returns None if the result is empty or covers the whole range, since a full-height box sets no limit.
    """
    if band is None:
        return None
    low, high = band
    low = max(0.0, time_expansion * low)
    high = min(sample_rate / 2, time_expansion * high)
    return (low, high) if 0 < high - low < sample_rate / 2 - time_expansion else None


def _find_first_match(headings: list[str], patterns: list[str]) -> int | None:
    for pattern in patterns:
        for column, heading in enumerate(headings):
            if re.fullmatch(pattern, heading):
                return column
    return None
