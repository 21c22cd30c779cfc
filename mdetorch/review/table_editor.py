"""In-place editing of another tool's label table. Every byte outside the changed cells is preserved."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import webencodings

from mdetorch.events import REVIEWED, Event
from mdetorch.io.labels.column_names import (
    DURATION_PATTERNS,
    FILE_PATTERNS,
    OFFSET_PATTERNS,
    ONSET_PATTERNS,
    normalize_heading,
)
from mdetorch.io.labels.delimited import QUOTED_CELL
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.times import TimeParser, is_time
from mdetorch.io.labels.verdicts import VerdictColumns, find_prediction_column, identify_detector
from mdetorch.io.labels.writers import format_tab_cell
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import LABEL_SUFFIXES
from mdetorch.io.spreadsheet import escape_formula
from mdetorch.review.recordings import AudioSource
from mdetorch.review.spans import get_times

BYTE_ORDER_MARK = "\ufeff"
# Headings of the columns that have the same value in all rows of one recording.
PER_RECORDING_PATTERNS = [*FILE_PATTERNS, "end(path|file)|folder|indir|view|channel"]
FILE_OFFSET_PREFIX = "fileoffset"  # Raven's onset within one recording of a multi-file table


class UneditableTableError(Exception):
    """The file does not have one row per event, with the times and the label in cells."""


class RowKey(NamedTuple):
    """Identifies an event in a table that may cover several recordings."""

    recording_name: str
    event: Event


class _SplitRow(NamedTuple):
    """A row's cells as written, and its `suffix`: the line ending and any Audacity frequency line."""

    cells: list[str]
    suffix: str


@dataclass(frozen=True)
class _TableLayout:
    """A table's separator, normalized headings (empty without a header) and column indices."""

    separator: str
    headings: list[str]
    onset_column: int
    offset_column: int | None
    label_columns: list[int]  # a reviewer's correction column precedes a detector's column
    duration_column: int | None = None
    verdict_column: int | None = None
    next_selection_number: int = 1


class TableEditor:
    """An in-memory copy of the table at `path`, whose times are in `unit`.

    `line_numbers` gives the one-based lines of each event. A deleted row becomes an empty string, so they stay valid.
    """

    def __init__(self, path: Path, unit: str, options: DataOptions, line_numbers: Mapping[RowKey, list[int]]) -> None:
        self._unit = unit
        self._layout = _detect_layout(LabelSource(path, options))
        self._selection_numbers = count(self._layout.next_selection_number)

        content = path.read_bytes()
        _, encoding = webencodings.decode(content, options.encoding or "utf-8")
        self._codec = encoding.codec_info.name
        text = content.decode(self._codec, "surrogateescape")
        self._prefix = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._rows = _split_rows(text.removeprefix(self._prefix), self._newline, self._layout.separator)

        self._row_indices = {key: [line - 1 for line in lines] for key, lines in line_numbers.items()}
        first_rows = {key: self._rows[indices[0]] for key, indices in self._row_indices.items()}
        self._template_rows = {key.recording_name: row for key, row in first_rows.items()}
        self._deleted_rows: dict[RowKey, dict[int, str]] = {}  # so that an undo restores the exact row
        onsets = [self._split_cells(row).cells[self._layout.onset_column].strip(' "') for row in first_rows.values()]
        if not all(map(is_time, onsets)):
            raise UneditableTableError
        self._decimal_mark = "," if any(re.fullmatch(r"\d+,\d+", onset) for onset in onsets) else "."

    def to_bytes(self) -> bytes:
        """Return the edited file in its original encoding."""
        return (self._prefix + "".join(self._rows)).encode(self._codec, "surrogateescape")

    def apply_changes(self, source: AudioSource, removed: Sequence[Event], added: Sequence[Event]) -> None:
        """Remove and add rows. An added event with the times or the label of a removed one inherits its other cells."""
        removed_by_times = {}
        removed_by_label = {}
        for event in removed:
            self._delete_rows(RowKey(source.name, event))
            if event.label != REVIEWED:
                removed_by_times[get_times(event)] = event
                removed_by_label[event.label] = event
        for event in added:
            predecessor = None
            if event.label != REVIEWED:
                predecessor = removed_by_times.get(get_times(event)) or removed_by_label.get(event.label)
            self._insert_rows(source, event, predecessor)

    def _delete_rows(self, key: RowKey) -> None:
        indices = self._row_indices.pop(key)
        self._deleted_rows[key] = {index: self._rows[index] for index in indices}
        for index in indices:
            self._rows[index] = ""

    def _insert_rows(self, source: AudioSource, event: Event, predecessor: Event | None) -> None:
        """Restore the event's deleted rows, or else reuse those of `predecessor`, or else append a row."""
        key = RowKey(source.name, event)
        rows = self._deleted_rows.get(key)
        if predecessor and not rows:
            inherited_rows = self._deleted_rows[RowKey(source.name, predecessor)]
            rows = {index: self._fill_row(row, source, event, predecessor) for index, row in inherited_rows.items()}
        if not rows or any(self._rows[index] for index in rows):
            rows = {len(self._rows): self._fill_row(self._create_blank_row(source), source, event)}
            self._rows.append("")
        self._row_indices[key] = list(rows)
        for index, row in rows.items():
            self._rows[index] = row

    def _create_blank_row(self, source: AudioSource) -> str:
        """Return a row with only the cells that identify its recording, and those that Raven requires."""
        layout = self._layout
        template_row = self._template_rows.get(source.name)
        template = [] if template_row is None else self._split_cells(template_row).cells
        if layout.headings:
            cells = [self._create_blank_cell(column, source, template) for column in range(len(layout.headings))]
        else:
            cells = template[: layout.onset_column]
        return layout.separator.join(cells) + self._newline

    def _create_blank_cell(self, column: int, source: AudioSource, template: list[str]) -> str:
        heading = self._layout.headings[column]
        is_per_recording = any(re.fullmatch(pattern, heading) for pattern in PER_RECORDING_PATTERNS)
        # `_compute_recording_start` reads these cells.
        is_onset = column == self._layout.onset_column or heading.startswith(FILE_OFFSET_PREFIX)
        if column == self._layout.verdict_column:
            return "1"
        if heading == "channel" and source.channel is not None:
            return str(source.channel + 1)
        if template and (is_per_recording or is_onset):
            return template[column]
        if heading == "selection":
            return str(next(self._selection_numbers))
        raven_defaults = {
            "view": "Spectrogram 1",
            "channel": "1",
            "lowfreqhz": "0",
            "highfreqhz": str(source.sample_rate // 2),
        }
        if heading in raven_defaults:
            return raven_defaults[heading]
        return self._format_text(source.name) if is_per_recording else ""

    def _fill_row(self, row: str, source: AudioSource, event: Event, predecessor: Event | None = None) -> str:
        """Write the label and the times of `event` into `row`, except those that are the same as in `predecessor`."""
        cells, suffix = self._split_cells(row)
        if predecessor is None:
            for column in self._layout.label_columns:
                cells[column] = self._format_text(event.label)
        elif predecessor.label != event.label:
            cells[self._layout.label_columns[0]] = self._format_text(event.label)
        if predecessor is None or get_times(predecessor) != get_times(event):
            self._write_times(cells, event, source.get_units_per_second(self._unit))
        return self._layout.separator.join(cells) + suffix

    def _write_times(self, cells: list[str], event: Event, units_per_second: float) -> None:
        layout = self._layout
        file_offset_column = next(
            (column for column, heading in enumerate(layout.headings) if heading.startswith(FILE_OFFSET_PREFIX)), None
        )
        recording_start = self._compute_recording_start(cells, file_offset_column) / units_per_second
        seconds_by_column = [
            (layout.onset_column, event.onset + recording_start),
            (layout.offset_column, event.offset + recording_start),
            (layout.duration_column, event.duration),
            (file_offset_column, event.onset),
        ]
        decimals = 6 if units_per_second >= 1 else 9
        for column, seconds in seconds_by_column:
            if column is not None:
                number = f"{seconds * units_per_second:.{decimals}f}".replace(".", self._decimal_mark)
                cells[column] = f'"{number}"' if self._decimal_mark == layout.separator else number

    def _compute_recording_start(self, cells: list[str], file_offset_column: int | None) -> float:
        """Return the start of the row's recording on Raven's "Begin Time" axis, which spans several recordings."""
        if file_offset_column is None or not cells[file_offset_column].strip():
            return 0.0
        parser = TimeParser([], "s")
        return parser.parse(cells[self._layout.onset_column].strip()) - parser.parse(cells[file_offset_column].strip())

    def _split_cells(self, row: str) -> _SplitRow:
        layout = self._layout
        separator = layout.separator
        body = re.sub(r"(?s)[\r\n]+(\\.*)?\Z", "", row, count=1)
        cells = re.findall(rf"[{separator}]( *{QUOTED_CELL} *(?=[{separator}]|$)|[^{separator}]*)", separator + body)
        column_count = max(len(layout.headings), max(layout.label_columns) + 1, layout.onset_column + 2)
        return _SplitRow(cells + [""] * (column_count - len(cells)), row[len(body) :])

    def _format_text(self, text: str) -> str:
        if self._layout.separator == "\t":
            return format_tab_cell(text)
        text = escape_formula(text)
        if re.search('[",;|]', text):
            return '"' + text.replace('"', '""') + '"'
        return text


def _detect_layout(file: LabelSource) -> _TableLayout:
    if file.suffix not in LABEL_SUFFIXES - {".textgrid"}:
        raise UneditableTableError
    layout = _detect_header_layout(file, file.table) if file.table else _detect_headerless_layout(file)
    if not layout.separator.strip(" "):
        raise UneditableTableError
    return layout


def _detect_headerless_layout(file: LabelSource) -> _TableLayout:
    if not file.first_event:
        raise UneditableTableError
    separator, row = file.first_event
    onset_column = next(column for column, cell in enumerate(row.cells) if is_time(cell))
    label_option = str(file.options.label_column)
    label_column = int(label_option) - 1 if label_option.isdecimal() else onset_column + 2
    return _TableLayout(separator, [], onset_column, offset_column=onset_column + 1, label_columns=[label_column])


def _detect_header_layout(file: LabelSource, table: Table) -> _TableLayout:
    selection_column = table.find_column(["selection"])
    selection_cells = (row.get_cell(selection_column) for row in table.rows)
    max_selection_number = max((int(cell) for cell in selection_cells if cell.isdecimal()), default=0)
    onset_column = table.find_column(ONSET_PATTERNS)
    offset_column = table.find_column(OFFSET_PATTERNS)
    duration_column = table.find_column(DURATION_PATTERNS)

    label_column = None
    if not file.options.label_column:
        label_column = find_prediction_column(table, identify_detector(file, table))
    if label_column is None:
        label_column = table.find_label_column(file.options.label_column)
    if label_column is None:
        used_columns = [onset_column, offset_column, duration_column, table.find_column(FILE_PATTERNS)]
        label_column = table.find_unused_text_column(used_columns)
    if onset_column is None or label_column is None:
        raise UneditableTableError

    verdicts = VerdictColumns(file, table, label_column)
    return _TableLayout(
        separator=table.separator,
        headings=[normalize_heading(cell) for cell in table.header.cells],
        onset_column=onset_column,
        offset_column=offset_column,
        label_columns=[column for column in (verdicts.correction_column, label_column) if column is not None],
        duration_column=duration_column,
        verdict_column=verdicts.verdict_column,
        next_selection_number=max_selection_number + 1,
    )


def _split_rows(text: str, newline: str, separator: str) -> list[str]:
    """Return one string per line. A continuation line is appended to its row's string, and leaves an empty one."""
    if not text.endswith(("\r", "\n")):
        text += newline
    rows: list[str] = []
    row_index = 0
    for line in re.findall(r"[^\r\n]*(?:\r{0,2}\n|\r)", text):
        if rows and _is_continuation(line, rows[row_index], separator):
            rows[row_index] += line
            rows.append("")
        else:
            row_index = len(rows)
            rows.append(line)
    return rows


def _is_continuation(line: str, row: str, separator: str) -> bool:
    """Return whether `line` is an Audacity frequency line, or continues a quoted cell of `row`."""
    has_open_quote = separator in ",;" and row.count('"') % 2 == 1
    return has_open_quote or bool(re.match(r"\\\s", line))
