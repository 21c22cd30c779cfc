"""Splitting delimited text with an unknown separator into rows and cells."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.spreadsheet import unescape_formula

SEPARATORS = ("\t", ";", ",", "|", "  ", " ")  # in the order in which they are tried
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
MARKDOWN_DELIMITER = re.compile(r":?[-=]{3,}:?|```\w*|")  # a table rule, a code fence or an empty cell
SPREADSHEET_ERROR = re.compile(r"#+|#N/A|#[A-Z/0]+[!?]")
PREVIEW_ROW_COUNT = 50  # a table must start within this many non-blank lines
PREVIEW_LINE_LENGTH = 10_000


class Row(NamedTuple):
    """A row with its one-based `line` number. `cells` are stripped, and trailing empty cells are removed."""

    line: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        """Return the cell at index `column`, or "" if `column` is None or out of range."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        """Whether the row starts with "#", other than as a spreadsheet error value such as #DIV/0!."""
        first_cell = self.cells[0]
        if not first_cell.startswith("#"):
            return False
        return len(self.cells) == 1 or not SPREADSHEET_ERROR.fullmatch(first_cell.upper())


class TableStart(NamedTuple):
    """The separator of a table and its first row, which is a header or an event."""

    separator: str
    row: Row


def read_preview_rows(lines: list[str], separator: str) -> list[Row]:
    """Return the first non-blank rows, for format detection. "# " is removed, since a header may be a comment."""
    non_blank_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return [
        Row(number, split_line(line[:PREVIEW_LINE_LENGTH].removeprefix("# "), separator))
        for number, line in islice(non_blank_lines, PREVIEW_ROW_COUNT)
    ]


def find_table_start(lines: list[str], is_first_row: Callable[[Row], bool]) -> TableStart | None:
    """Return the first separator for which a preview row satisfies `is_first_row`, and that row."""
    for separator in SEPARATORS:
        for row in read_preview_rows(lines, separator):
            if is_first_row(row):
                return TableStart(separator, row)
    return None


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells. As in Audacity, a quotation mark that does not enclose a cell is literal text."""
    if '"' not in line and separator.strip(" "):
        return clean_cells(line.split(separator))
    if separator == " ":
        cells = re.findall(rf"{QUOTED_CELL}(?!\S)|\S+", line)
    elif separator == "  ":
        cells = re.findall(r"\S+(?: \S+)*", line)
    else:
        cells = re.findall(rf"[{separator}]( *{QUOTED_CELL} *(?=[{separator}]|$)|[^{separator}]*)", separator + line)
    return clean_cells([_unquote_cell(cell.strip()) for cell in cells])


def read_rows(path: Path, lines: list[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the non-blank rows from the one-based `first_line` on. In CSV, a quoted cell may span several lines."""
    line_number = first_line
    while line_number <= len(lines):
        line = lines[line_number - 1]
        if separator in ",;" and line.count('"') % 2:
            remaining_lines = (lines[index] + "\n" for index in range(line_number - 1, len(lines)))
            reader = csv.reader(remaining_lines, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                cells = clean_cells(next(reader))
            except csv.Error:
                raise UserError(f"{path}, line {line_number}: a quotation mark is not closed.") from None
            line_count = reader.line_num
        else:
            cells = split_line(line, separator)
            line_count = 1
        if cells and not all(map(MARKDOWN_DELIMITER.fullmatch, cells)):
            yield Row(line_number, cells)
        line_number += line_count


def clean_cells(cells: list[str]) -> list[str]:
    """Strip whitespace and formula escapes from `cells`, and remove trailing empty cells."""
    cells = [unescape_formula(cell) if "'" in cell else cell for cell in map(str.strip, cells)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def quote_cell(text: str) -> str:
    """Enclose `text` in quotation marks and double the ones in it, as CSV does."""
    return '"' + text.replace('"', '""') + '"'


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED_CELL, cell) else cell
