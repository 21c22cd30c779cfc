"""Locating the header and the first event of a table that may be preceded by title lines."""

import re
from collections import Counter

from mdetorch.io.labels.column_names import (
    DURATION_PATTERNS,
    OFFSET_PATTERNS,
    ONSET_PATTERNS,
    SPECIFIC_LABEL_PATTERNS,
    TIME_PATTERNS,
    has_heading,
)
from mdetorch.io.labels.delimited import SEPARATORS, Row, TableStart, find_table_start, read_preview_rows
from mdetorch.io.labels.times import is_time


def find_header(lines: list[str], first_event: TableStart | None) -> TableStart | None:
    """Return the header of an event table, given the result of `find_first_event`.

    A header may follow rows that only resemble events, such as "Rate, 48000, 16", but not rows that start with a time.
    """
    if first_event is None:
        return find_table_start(lines, is_event_header) or find_table_start(lines, _is_partial_header)

    event_row = first_event.row
    starts_with_time = is_time(event_row.get_cell(0))
    if starts_with_time and event_row.line == 1:
        return None
    if header := find_table_start(lines, is_event_header):
        if starts_with_time and event_row.line < header.row.line:
            return None
        # A space-separated line above events with another separator may be a title, such as "From start to end".
        if header.separator != " " or first_event.separator == " ":
            return header
    return find_table_start(
        lines[: event_row.line - 1], lambda row: _is_partial_header(row) and len(row.cells) == len(event_row.cells)
    )


def find_first_event(lines: list[str]) -> TableStart | None:
    """Return the first row with an onset and an offset.

    A title can also contain two numbers, so the separator and the onset column are chosen by majority over the rows.
    """
    rows_by_separator = {}
    for separator in SEPARATORS:
        preview_rows = read_preview_rows(lines, separator)
        event_rows = [row for row in preview_rows if find_onset_column(row) is not None and not is_frequency_row(row)]
        rows_by_separator[separator] = event_rows
        if len(event_rows) == len(preview_rows):  # no later separator can match more rows
            break
    max_row_count = max(map(len, rows_by_separator.values()))
    if not max_row_count:
        return None
    separator = next(candidate for candidate, rows in rows_by_separator.items() if 2 * len(rows) >= max_row_count)
    event_rows = rows_by_separator[separator]
    column_counts = Counter(map(find_onset_column, reversed(event_rows)))  # reversed, so that later rows win a tie
    onset_column = max(column_counts, key=lambda column: column_counts[column])
    return TableStart(separator, next(row for row in event_rows if find_onset_column(row) == onset_column))


def is_event_header(row: Row) -> bool:
    """Return whether `row` has headings for an onset and for an offset or duration, and no time values."""
    return (
        has_heading(row.cells, ONSET_PATTERNS)
        and has_heading(row.cells, OFFSET_PATTERNS + DURATION_PATTERNS)
        and not any(map(is_time, row.cells))
    )


def has_label_heading(row: Row) -> bool:
    """Return whether `row` has several cells, one of which is a heading that is specific to labels."""
    return len(row.cells) > 1 and has_heading(row.cells, SPECIFIC_LABEL_PATTERNS)


def find_onset_column(row: Row) -> int | None:
    """Return the index of the first of two adjacent times: 0, 1 after a file name, or 2 after a file and a scene."""
    for column in range(3):
        if is_time(row.get_cell(column)) and is_time(row.get_cell(column + 1)):
            return column
    return None


def is_frequency_row(row: Row) -> bool:
    """Return whether `row` starts with a backslash, as the frequency range below an Audacity label does."""
    return row.cells[0].startswith("\\") and re.match(r"\\(\s|$)", row.cells[0]) is not None


def _is_partial_header(row: Row) -> bool:
    """Return whether `row` names any time column, in which case it is unsafe to read the table by position."""
    return len(row.cells) > 1 and has_heading(row.cells, TIME_PATTERNS) and not any(map(is_time, row.cells))
