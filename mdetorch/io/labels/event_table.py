"""The shared reader of tables with a header and time columns. Format modules customize it per row."""

import re
from collections.abc import Callable

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.column_names import (
    DURATION_PATTERNS,
    FILE_PATTERNS,
    OFFSET_PATTERNS,
    ONSET_PATTERNS,
    TIME_PATTERNS,
    has_heading,
    normalize_heading,
)
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.frequencies import find_band_columns
from mdetorch.io.labels.headers import has_label_heading, is_event_header
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.times import UNIT_ALIASES, TimeParser, is_time
from mdetorch.io.labels.verdicts import VerdictColumns, find_prediction_column, identify_detector
from mdetorch.io.text import normalize_name, quote_text


class EventTableReader:
    """Locates the file and time columns of `table` and converts its rows to annotations.

    Pass `unit` for a format with a fixed time unit. Otherwise `data.time_unit` or the headings determine it.
    """

    def __init__(self, source: LabelSource, table: Table, unit: str | None = None) -> None:
        self.source = source
        self.table = table
        self.file_column = table.find_column(FILE_PATTERNS)
        onset_column = table.find_column(ONSET_PATTERNS)
        end_column = table.find_column(OFFSET_PATTERNS)
        self._end_is_duration = end_column is None
        if self._end_is_duration:
            end_column = table.find_column(DURATION_PATTERNS)
        if onset_column is None or end_column is None:
            raise table.build_missing_column_error(
                "pair of time columns", "Name them onset and offset, or onset and duration."
            )
        self.onset_column = onset_column
        self.end_column = end_column
        self.unit = unit or source.time_unit or self._infer_unit()
        time_cells = (row.get_cell(column) for row in table.rows for column in (onset_column, end_column))
        self.time_parser = TimeParser(time_cells, self.unit)

    def parse_interval(self, row: Row) -> tuple[float, float]:
        """Return the onset and offset of `row`, in `unit`."""
        onset = self.time_parser.parse(row.get_cell(self.onset_column))
        end = self.time_parser.parse(row.get_cell(self.end_column))
        return onset, onset + end if self._end_is_duration else end

    def read_annotations(
        self, format: str, parse_row: Callable[[Row], list[Annotation]], **extra_columns: int | None
    ) -> LabelFile:
        """Apply `parse_row` to each row that is not a comment. The format description also lists `extra_columns`."""

        def parse_entry(row: Row) -> ParsedEntry | None:
            if row.is_comment and not is_time(row.get_cell(self.onset_column)):
                return None
            self.table.check_row_width(row)
            file_cell = row.get_cell(self.file_column)
            return ParsedEntry(file_cell if normalize_name(file_cell) else "", parse_row(row))

        columns = {
            **extra_columns,
            "onset": self.onset_column,
            "duration" if self._end_is_duration else "offset": self.end_column,
            "file": self.file_column,
        }
        description = f"{format} ({self.table.describe_columns(**columns)})"
        return build_label_file(self.source, description, self.table.rows, parse_entry, self.unit)

    def read_events(self, format: str, transform: Callable[[Row, Annotation], Annotation] | None = None) -> LabelFile:
        """Read one annotation per row, with its frequency band and verdict, and pass it through `transform`."""
        detector = identify_detector(self.source, self.table)
        label_column = self._find_label_column(detector)
        verdicts = VerdictColumns(self.source, self.table, label_column)
        # BirdNET writes its analysis range in every row, not the band of the call.
        band_columns = None if detector == "BirdNET" else find_band_columns(self.table, self.time_parser)

        def parse_row(row: Row) -> list[Annotation]:
            label = row.get_cell(label_column)
            has_event = label or row.get_cell(self.onset_column) or row.get_cell(self.end_column)
            if not has_event and row.get_cell(self.file_column):
                return []  # DCASE lists a recording without events by its file name alone
            onset, offset = self.parse_interval(row)
            annotation = create_annotation(self.source, onset, offset, label, row.line)
            if band_columns:
                annotation = annotation._replace(band=band_columns.parse_row(row))
            if verdicts.is_applicable:
                annotation = verdicts.apply_verdict(row, annotation)
            return [transform(row, annotation) if transform else annotation]

        return self.read_annotations(
            f"{detector}'s {format}" if detector else format,
            parse_row,
            label=label_column,
            correction=verdicts.correction_column,
            validity=verdicts.verdict_column,
        )

    def _find_label_column(self, detector: str | None) -> int | None:
        options = self.source.options
        column = find_prediction_column(self.table, detector) if options.label_column is None else None
        if column is None:
            column = self.table.find_label_column(options.label_column)
        if column is None:
            column = self.table.find_unused_text_column([self.onset_column, self.end_column, self.file_column])
        if column is None and self.table.rows and options.default_label is None:
            raise self.table.build_missing_column_error(
                "label column", "Select one with data.label_column, or set data.default_label."
            )
        return column

    def _infer_unit(self) -> str:
        """Return the unit in the headings of the time columns, or seconds if they have none."""
        headings = [self.table.header.cells[column] for column in (self.onset_column, self.end_column)]
        matches = (re.fullmatch(pattern, normalize_heading(text)) for text in headings for pattern in TIME_PATTERNS)
        units = {UNIT_ALIASES[match[1]] for match in matches if match and match[1]}
        if len(units) > 1:
            names = " and ".join(map(repr, headings))
            raise UserError(f"{self.table.path}: {names} have different units. Use the same unit for both.")
        return units.pop() if units else "s"


def parse_channel(cell: str, first_channel: int) -> int | None:
    """Return the zero-based index for a format that numbers channels from `first_channel`.

    An empty cell or a number below `first_channel` means all channels, and returns None.
    """
    if not cell:
        return None
    match = re.fullmatch(r"(-?\d{1,4})([.,]0*)?", cell)
    if not match:
        raise UserError(f"{quote_text(cell)} is not a channel number.")
    channel = int(match[1]) - first_channel
    return channel if channel >= 0 else None


def has_events(table: Table) -> bool:
    """Return whether `table` lists events, as opposed to prose, or a log or schedule whose times are dates."""
    onset_columns = [column for column, text in enumerate(table.header.cells) if has_heading([text], ONSET_PATTERNS)]
    has_onsets = any(is_time(row.get_cell(column)) for row in table.rows for column in onset_columns)
    return has_onsets and (is_event_header(table.header) or has_label_heading(table.header))
