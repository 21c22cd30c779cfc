"""ELAN's tab-delimited text export.

Without a header, a row has the tier, the participant, the times and the text. With a header, it has the times and one
text column per tier. A multi-file export appends the name of each EAF file. Begin, end and duration are each repeated
in every time notation that was selected for the export.
"""

import re
from collections import defaultdict
from pathlib import PurePath
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.delimited import PREVIEW_LINE_LENGTH, Row, read_rows, split_line
from mdetorch.io.labels.formats.elan_header import TIME_PARSER, parse_header
from mdetorch.io.labels.parsing import Entry, ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tiers import Tier, select_tier_items
from mdetorch.io.labels.times import PLAYED
from mdetorch.io.paths import is_audio
from mdetorch.io.text import normalize_name, quote_text

TIME_NOTATION = re.compile(
    r"(?P<clock>\d+:\d\d:\d\d[.,]\d+)|(?P<seconds>\d+[.,]\d+)|(?P<milliseconds>\d+)|(?P<frames>\d+:\d\d:\d\d[:;]\d+)"
)
DURATION_TOLERANCE_SECONDS = 0.002


class _LabelCell(NamedTuple):
    """The position of an annotation's text. A `column` of None means the cell after the times."""

    row: Row
    column: int | None


class _Times(NamedTuple):
    """An interval in seconds, and the number of cells that its notations occupy."""

    onset: float
    offset: float
    cell_count: int


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse the selected tiers of an export with tabs, semicolons or commas as the separator."""
    first_line, text = _find_first_content_line(source.lines)
    separator = next((candidate for candidate in "\t;" if candidate in text), ",")
    first_cells = split_line(text[:PREVIEW_LINE_LENGTH], separator)
    header = parse_header(source.path, Row(first_line, first_cells))
    if header is None and not _is_export_row(first_cells):
        return None

    first_row_line = first_line + 1 if header else first_line
    rows = [row for row in read_rows(source.path, source.lines, separator, first_row_line) if not row.is_comment]
    if header:
        entries_by_tier = _group_by_tier_column(rows, first_cells, header.tier_columns)
    else:
        entries_by_tier = _group_by_tier_cell(rows)
    time_column = _find_time_column(first_cells)

    def parse_entry(entry: Entry[_LabelCell]) -> ParsedEntry:
        row, label_column = entry.value
        if header and label_column is not None:
            onset, offset = header.parse_interval(row)
        elif times := _parse_times(row.cells[time_column:]):
            onset, offset, cell_count = times
            label_column = time_column + cell_count
        else:
            raise UserError(f"{quote_text(' '.join(row.cells))} has no begin and end in seconds or milliseconds.")
        stems = (cell[: -len(".eaf")] for cell in row.cells[label_column + 1 :] if cell.lower().endswith(".eaf"))
        annotation = create_annotation(source, onset, offset, row.get_cell(label_column), entry.line)
        return ParsedEntry(next(stems, ""), [annotation])

    tiers = [Tier(name, entries, is_candidate=True) for name, entries in entries_by_tier.items()]
    entries = select_tier_items(source.path, tiers, source.options.tier)
    return build_label_file(source, "ELAN's export", entries, parse_entry, PLAYED)


def _find_first_content_line(lines: list[str]) -> Entry[str]:
    """Return the first line that is neither blank nor a comment, which ELAN may enclose in quotation marks."""
    for number, line in enumerate(lines, 1):
        content = line.strip(' "')
        if content and not content.startswith("#"):
            return Entry(number, line)
    return Entry(0, "")


def _group_by_tier_column(
    rows: list[Row], headings: list[str], tier_columns: list[int]
) -> dict[str, list[Entry[_LabelCell]]]:
    entries_by_tier = defaultdict(list)
    for row in rows:
        for column in tier_columns:
            if row.get_cell(column):
                entries_by_tier[headings[column]].append(Entry(row.line, _LabelCell(row, column)))
    return entries_by_tier


def _group_by_tier_cell(rows: list[Row]) -> dict[str, list[Entry[_LabelCell]]]:
    entries_by_tier = defaultdict(list)
    for row in rows:
        entries_by_tier[normalize_name(row.get_cell(0))].append(Entry(row.line, _LabelCell(row, None)))
    return entries_by_tier


def _find_time_column(cells: list[str]) -> int:
    """Return the index of the first time in a row without a header, in which the participant is optional."""
    return 1 if len(cells) > 1 and TIME_NOTATION.fullmatch(cells[1]) else 2


def _is_export_row(cells: list[str]) -> bool:
    """Distinguish an export from DCASE rows, which also have text before two times.

    DCASE rows never have an empty cell, or a third time before the label.
    """
    if len(cells) < 4 or TIME_NOTATION.fullmatch(cells[0]) or is_audio(PurePath(cells[0])):
        return False
    time_column = _find_time_column(cells)
    times = _parse_times(cells[time_column:])
    if times is None:
        return False
    has_empty_participant = not cells[1]
    has_label = len(cells) > time_column + times.cell_count
    return has_empty_participant or (times.cell_count > 2 and (":" in cells[2] or has_label))


def _parse_times(cells: list[str]) -> _Times | None:
    """Parse the begin and the end in the first notation of `cells`. Frame notation is not supported."""
    notations = [match.lastgroup if match else None for match in map(TIME_NOTATION.fullmatch, cells[:12])]
    if not notations or notations[0] in (None, "frames") or notations[0] not in notations[1:5]:
        return None
    stride = notations.index(notations[0], 1)  # cells per time value
    begin_notations = notations[:stride]
    if None in begin_notations or notations[stride : 2 * stride] != begin_notations:
        return None
    units_per_second = 1000 if notations[0] == "milliseconds" else 1
    onset = TIME_PARSER.parse(cells[0]) / units_per_second
    offset = TIME_PARSER.parse(cells[stride]) / units_per_second
    if notations[2 * stride : 3 * stride] == begin_notations:
        # A third value that is not the duration is a numeric label.
        duration = TIME_PARSER.parse(cells[2 * stride]) / units_per_second
        if abs(duration - offset + onset) < DURATION_TOLERANCE_SECONDS:
            return _Times(onset, offset, 3 * stride)
    return _Times(onset, offset, 2 * stride)
