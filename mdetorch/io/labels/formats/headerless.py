"""Rows without a header: onset, offset and label as in Audacity, optionally after a file name as in DCASE."""

import re
from itertools import pairwise
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.delimited import Row, read_rows, split_line
from mdetorch.io.labels.errors import NotLabelFileError
from mdetorch.io.labels.frequencies import parse_band
from mdetorch.io.labels.headers import find_onset_column, is_frequency_row
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED, TimeParser, is_time
from mdetorch.io.labels.verdicts import identify_detector
from mdetorch.io.paths import is_audio
from mdetorch.io.text import normalize_name, quote_text

ROW_FORMAT_HINT = "A row needs an onset, an offset and a label, such as '1.5  2.25  pump'."


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse rows by column position. Tab-separated rows that start with the onset are Audacity labels."""
    if source.first_event is None:
        return None
    separator, first_event_row = source.first_event
    onset_column = find_onset_column(first_event_row) or 0
    is_audacity = onset_column == 0 and separator == "\t"
    unit = source.time_unit or (PLAYED if is_audacity else "s")
    detector = identify_detector(source, None)
    label_column = _parse_column_number(source.options.label_column)

    rows = list(read_rows(source.path, source.lines, separator))
    frequency_rows = {label_row.line: row for label_row, row in pairwise(rows) if is_frequency_row(row)}
    rows = [row for row in rows if not is_frequency_row(row)]
    if onset_column == 0:
        rows = [_split_on_spaces_if_needed(row, source.lines) for row in rows]
    if source.speculative and not _has_mostly_events(rows, onset_column):
        raise NotLabelFileError(f"{source.path} has too few rows that could be events.")
    time_cells = (row.get_cell(column) for row in rows for column in (onset_column, onset_column + 1))
    time_parser = TimeParser(time_cells, unit)

    def parse_row(row: Row) -> ParsedEntry | None:
        # A leading "#" is not a comment if it is part of a file name that times follow.
        if row.is_comment and not (onset_column and find_onset_column(row)):
            return None
        if row.line < first_event_row.line and _is_title(row):
            return None
        if len(row.cells) <= onset_column and is_audio(Path(row.cells[0])):
            return ParsedEntry(row.cells[0], [])  # DCASE lists a recording without events by its file name alone
        if len(row.cells) < onset_column + 2:
            raise UserError(f"{quote_text(' '.join(row.cells))} is not an event. {ROW_FORMAT_HINT}")
        onset = time_parser.parse(row.cells[onset_column])
        offset = time_parser.parse(row.cells[onset_column + 1])
        recording, label = _parse_file_and_label(row, onset_column, separator, label_column)
        annotation = create_annotation(source, onset, offset, label, row.line)
        if frequency_row := frequency_rows.get(row.line):
            band = parse_band(frequency_row.get_cell(1), frequency_row.get_cell(2), time_parser)
            annotation = annotation._replace(band=band)
        if detector:
            annotation = annotation._replace(is_prediction=True)
        return ParsedEntry(recording, [annotation])

    if is_audacity:
        format = "Audacity labels"
    else:
        format = f"rows without a header (onset and offset in columns {onset_column + 1} and {onset_column + 2})"
    label_file = build_label_file(source, f"{detector}'s {format}" if detector else format, rows, parse_row, unit)
    if not label_file.annotations:
        raise NotLabelFileError(f"{source.path}, line {first_event_row.line}: every event is in a comment.")
    return label_file


def _parse_column_number(label_column: str | None) -> int | None:
    """Return the zero-based index for a one-based `data.label_column`, or None if it is not a positive number."""
    text = str(label_column)
    return int(text) - 1 if text.isdecimal() and int(text) else None


def _split_on_spaces_if_needed(row: Row, lines: list[str]) -> Row:
    """Split a row again if it was added manually with spaces instead of the file's separator."""
    if find_onset_column(row) == 0:
        return row
    cells = split_line(lines[row.line - 1], " ")
    if find_onset_column(Row(row.line, cells)) == 0:
        return Row(row.line, [*cells[:2], " ".join(cells[2:])])
    return row


def _has_mostly_events(rows: list[Row], onset_column: int) -> bool:
    """Distinguish events from other measurements: all rows have two times, or at least half also have a text label."""
    labels = [row.get_cell(onset_column + 2) for row in rows if find_onset_column(row) == onset_column]
    text_label_count = sum(1 for label in labels if label and not is_time(label))
    return len(labels) == len(rows) or 2 * text_label_count >= len(rows)


def _is_title(row: Row) -> bool:
    """Return whether a row above the first event is a title, rather than a malformed event or a file name."""
    cells = row.cells
    if len(cells) == 1:
        starts_with_decimal = re.match(r"\d+[.,]\d+(\s|$)", cells[0]) is not None
        is_file_name = " " not in cells[0] and is_audio(Path(cells[0]))
        return not (starts_with_decimal or is_file_name)
    starts_with_two_numbers = cells[0][:1].isdigit() and cells[1][:1].isdigit()
    return not (starts_with_two_numbers or is_time(cells[0]) or (len(cells) > 2 and any(map(is_time, cells))))


def _parse_file_and_label(row: Row, onset_column: int, separator: str, label_column: int | None) -> tuple[str, str]:
    """Return the recording name ("" if there is none) and the label, from the cells around the two times."""
    leading_cells = row.cells[:onset_column]
    trailing_cells = row.cells[onset_column + 2 :]
    recording = leading_cells[0] if leading_cells and normalize_name(leading_cells[0]) else ""
    if label_column is not None:
        return recording, row.get_cell(label_column)
    if len(trailing_cells) > 1 and (
        is_time(trailing_cells[0]) or (separator in ",;" and not is_time(trailing_cells[1]))
    ):
        raise UserError(
            f"{len(trailing_cells)} cells follow the times, so the columns are ambiguous. Add a header such as "
            "onset,offset,label, or set data.label_column to the label's column number, counted from 1."
        )
    if leading_cells and not trailing_cells and not is_audio(Path(leading_cells[-1])):  # the label precedes the times
        return (recording if len(leading_cells) > 1 else ""), leading_cells[-1]
    label = " ".join(trailing_cells) if separator == " " else row.get_cell(onset_column + 2)
    return recording, label
