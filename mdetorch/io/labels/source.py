"""The input of the format readers: lazily parsed views of one label file."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.labels.column_names import FILE_PATTERNS, has_heading, normalize_heading
from mdetorch.io.labels.decoding import read_lines
from mdetorch.io.labels.delimited import PREVIEW_ROW_COUNT, Row, TableStart, find_table_start
from mdetorch.io.labels.errors import UnsupportedLabelFileError
from mdetorch.io.labels.headers import find_first_event, find_header, is_event_header
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.tiers import Tier, select_tier_items
from mdetorch.io.labels.times import PLAYED, UNIT_ALIASES, is_time
from mdetorch.io.labels.workbooks import WORKBOOK_SUFFIXES, read_sheets
from mdetorch.io.options import DataOptions


@dataclass
class LabelSource:
    """A label file as lines, a table, JSON or XML. Each view is parsed once and shared by all format readers.

    `speculative` means that the file may be unrelated, such as a recorder's log (see `read_labels`).
    """

    path: Path
    options: DataOptions
    speculative: bool = False

    def __post_init__(self) -> None:
        unit = self.options.time_unit
        if unit and unit not in (*UNIT_ALIASES, PLAYED):
            raise UserError(f"data.time_unit={unit} is not a known unit. Use s, ms, min, samples or played.")

    @property
    def time_unit(self) -> str | None:
        """The canonical name of `data.time_unit`, or None if it is not set."""
        return UNIT_ALIASES.get(self.options.time_unit or "", self.options.time_unit)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def lines(self) -> list[str]:
        """The lines of a text file, or the selected sheet of a workbook as tab-separated lines."""
        if self.suffix in WORKBOOK_SUFFIXES:
            return self._read_selected_sheet()
        return read_lines(self.path, self.options.encoding)

    @cached_property
    def first_event(self) -> TableStart | None:
        """The first row with an onset and an offset."""
        return find_first_event(self.lines)

    @cached_property
    def table(self) -> Table | None:
        """The table whose header has time columns."""
        start = find_table_start(self.lines[:1], is_event_header)
        if start is None or start.separator == " ":
            start = find_header(self.lines, self.first_event)
        return Table.from_lines(self.path, self.lines, start) if start else None

    @cached_property
    def untimed_table(self) -> Table | None:
        """The table whose header has a file column and no time columns."""
        if self.table or (self.first_event and self.first_event.row.line == 1):
            return None
        start = find_table_start(self.lines[:3], _is_file_header)
        if start is None or start.separator == " " or len(start.row.cells) < 2:
            return None
        return Table.from_lines(self.path, self.lines, start)

    @cached_property
    def json(self) -> Any:
        """The parsed JSON document, or None if the suffix is not ".json"."""
        if self.suffix != ".json":
            return None
        try:
            return json.loads("\n".join(self.lines), strict=False)
        except (ValueError, RecursionError) as error:
            raise UnsupportedLabelFileError(f"{self.path} is not valid JSON: {error}.") from None

    @cached_property
    def xml(self) -> ElementTree.Element:
        """The root element of the XML document."""
        limits.check_label_file(self.path)
        try:
            return ElementTree.parse(self.path).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise UnsupportedLabelFileError(f"{self.path} is not valid XML: {error}.") from None

    def find_table(self, *headings: str) -> Table | None:
        """Return the table whose header contains all of the normalized `headings`."""
        if not all(heading in self._normalized_preview for heading in headings):  # avoids splitting any line
            return None
        start = find_table_start(self.lines, lambda row: set(headings) <= set(map(normalize_heading, row.cells)))
        return Table.from_lines(self.path, self.lines, start) if start else None

    @cached_property
    def _normalized_preview(self) -> str:
        text = "".join(line[:2000] for line in self.lines[:PREVIEW_ROW_COUNT])
        return normalize_heading.__wrapped__(text)  # too long to keep in the cache

    def _read_selected_sheet(self) -> list[str]:
        """Return the sheet that `data.tier` selects, or else the only one with events, or else the first."""
        sheets = [Tier(sheet.name, sheet.lines, _has_event_table(sheet.lines)) for sheet in read_sheets(self.path)]
        if sheets and not any(sheet.is_candidate for sheet in sheets):
            sheets[0].is_candidate = True
        try:
            return select_tier_items(self.path, sheets, self.options.tier, "sheets", allow_all=False)
        except UserError as error:
            if self.speculative:
                raise UnsupportedLabelFileError(str(error)) from None
            raise


def _is_file_header(row: Row) -> bool:
    return has_heading(row.cells, FILE_PATTERNS) and not any(map(is_time, row.cells))


def _has_event_table(lines: list[str]) -> bool:
    return bool(find_first_event(lines) or find_table_start(lines, is_event_header))
