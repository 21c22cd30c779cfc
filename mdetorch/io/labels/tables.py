"""Tables with a header, and column lookup by heading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mdetorch.errors import UserError
from mdetorch.io.labels.column_names import LABEL_PATTERNS, METADATA_HEADING, has_heading, normalize_heading
from mdetorch.io.labels.delimited import Row, TableStart, clean_cells, read_rows
from mdetorch.io.labels.times import UNIT_ALIASES, is_time
from mdetorch.io.text import format_list, quote_text


@dataclass
class Table:
    """A delimited text table. Columns are identified by zero-based index."""

    path: Path
    header: Row
    rows: list[Row]
    separator: str

    @classmethod
    def from_lines(cls, path: Path, lines: list[str], start: TableStart) -> Self:
        """Parse the rows below the header `start.row`.

        Repeated headers, R's row numbers and a final row of totals are removed. A first row of units is merged into
        the header. In a space-separated table, the last column takes the rest of each line.
        """
        separator, header = start
        column_count = len(header.cells)
        rows = [
            row for row in read_rows(path, lines, separator, header.line + 1) if not _is_repeated_header(row, header)
        ]
        if _has_unnamed_row_numbers(rows, column_count):
            rows = [Row(row.line, row.cells[1:]) for row in rows]
        if rows and _is_total_row(rows[-1], column_count):
            rows.pop()
        if rows and _is_unit_row(rows[0]):
            header = _append_units(header, rows.pop(0))
        if separator == " ":
            rows = [_join_trailing_cells(row, column_count - 1) for row in rows]
        return cls(path, header, rows, separator)

    @property
    def normalized_headings(self) -> list[str]:
        return [normalize_heading(heading) for heading in self.header.cells]

    def has_column(self, patterns: Sequence[str]) -> bool:
        return has_heading(self.header.cells, patterns)

    def has_values(self, column: int | None) -> bool:
        """Return whether `column` has any non-empty cell."""
        return any(row.get_cell(column) for row in self.rows)

    def check_row_width(self, row: Row) -> None:
        """Raise `UserError` if `row` has more cells than the header."""
        if len(row.cells) > len(self.header.cells):
            raise UserError(
                f"the row has {len(row.cells)} cells, but the header has {len(self.header.cells)}. "
                "Name every column, and put quotation marks around cells that contain the separator."
            )

    def find_column(self, patterns: Sequence[str], hint: str = "Rename or remove one.") -> int | None:
        """Return the column that matches the earliest of `patterns`, preferring columns that are not empty.

        Raises `UserError`, ending with `hint`, if several columns match that pattern and their values differ.
        """
        headings = self.normalized_headings
        first_empty_column = None
        for pattern in patterns:
            matches = [column for column, heading in enumerate(headings) if re.fullmatch(pattern, heading)]
            if non_empty_columns := [column for column in matches if self.has_values(column)]:
                self._check_columns_equal(non_empty_columns, hint)
                return non_empty_columns[0]
            if matches and first_empty_column is None:
                first_empty_column = matches[0]
        return first_empty_column

    def find_label_column(self, label_column: str | None) -> int | None:
        """Return the column that `data.label_column` selects or, if that is None, one with a label heading."""
        if label_column is None:
            return self.find_column(LABEL_PATTERNS, "Select one with data.label_column.")
        pattern = re.escape(normalize_heading(str(label_column)))
        column = self.find_column([pattern], "Set data.label_column to a column number, counted from 1.")
        if column is not None:
            return column
        if str(label_column).isdecimal() and 1 <= int(label_column) <= len(self.header.cells):
            return int(label_column) - 1
        raise self.build_missing_column_error(f"column matches data.label_column={label_column!r}")

    def find_unused_text_column(self, used_columns: Sequence[int | None]) -> int | None:
        """Return the only text column that is neither in `used_columns` nor metadata, or None if it is not unique."""
        candidates = [
            column
            for column, heading in enumerate(self.normalized_headings)
            if column not in used_columns and not METADATA_HEADING.fullmatch(heading) and self._has_text(column)
        ]
        return candidates[0] if len(candidates) == 1 else None

    def describe_columns(self, **columns: int | None) -> str:
        """Return text such as "label from 'Species'" for each role and column index in `columns`."""
        return ", ".join(
            f"{role} from {quote_text(self.header.cells[column])}"
            for role, column in columns.items()
            if column is not None
        )

    def build_missing_column_error(self, description: str, hint: str = "") -> UserError:
        """Return an error that says "no `description`" and lists the table's headings."""
        headings = format_list([quote_text(heading) for heading in self.header.cells], 30)
        message = f"{self.path}, line {self.header.line}: no {description}. The columns are {headings}. {hint}"
        return UserError(message.strip())

    def _has_text(self, column: int) -> bool:
        cells = (row.get_cell(column) for row in self.rows)
        return any(cell and not is_time(cell) for cell in cells)

    def _check_columns_equal(self, columns: list[int], hint: str) -> None:
        first, *others = columns
        if any(row.get_cell(column) != row.get_cell(first) for column in others for row in self.rows):
            headings = " or ".join(quote_text(self.header.cells[column]) for column in columns)
            raise UserError(f"{self.path}: the column to read is ambiguous: {headings}. {hint}")


def _is_repeated_header(row: Row, header: Row) -> bool:
    """Return whether `row` is a copy of `header`, as in concatenated tables."""
    if row.cells[-1] != header.cells[-1]:
        return False
    return list(map(normalize_heading, row.cells)) == list(map(normalize_heading, header.cells))


def _has_unnamed_row_numbers(rows: list[Row], column_count: int) -> bool:
    """Return whether every row starts with its number in a column without a heading, as R writes it."""
    return all(len(row.cells) == column_count + 1 and row.cells[0] == str(number) for number, row in enumerate(rows, 1))


def _is_total_row(row: Row, column_count: int) -> bool:
    if normalize_heading(row.cells[0]) not in ("total", "sum"):
        return False
    totals = [cell for cell in row.cells[1:] if cell]
    return len(totals) < column_count - 1 and all(map(is_time, totals))


def _is_unit_row(row: Row) -> bool:
    return len(row.cells) > 1 and all(unit in UNIT_ALIASES for unit in map(normalize_heading, row.cells) if unit)


def _append_units(header: Row, unit_row: Row) -> Row:
    headings = [
        f"{heading} {normalize_heading(unit_row.get_cell(column))}".strip()
        for column, heading in enumerate(header.cells)
    ]
    return Row(header.line, headings)


def _join_trailing_cells(row: Row, last_column: int) -> Row:
    return Row(row.line, clean_cells([*row.cells[:last_column], " ".join(row.cells[last_column:])]))
