"""Conversion of Excel and OpenDocument sheets to lines of tab-separated text."""

import re
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from mdetorch import limits
from mdetorch.io.labels.decoding import NON_PRINTING
from mdetorch.io.labels.delimited import quote_cell
from mdetorch.io.labels.errors import UnsupportedLabelFileError

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"})
SHEET_DIMENSION = re.compile(rb'<dimension ref="\w+:(?P<last_column>[A-Z]+)(?P<last_row>\d+)"')


class Sheet(NamedTuple):
    """A sheet's name, and one tab-separated line per row."""

    name: str
    lines: list[str]


def read_sheets(path: Path) -> list[Sheet]:
    """Return the non-empty sheets of a workbook. Formula cells give their cached values."""
    from python_calamine import CalamineError, CalamineWorkbook

    limits.check_label_file(path)
    try:
        _check_unpacked_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            rows_by_name = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UnsupportedLabelFileError(
            f"{path} is not in a supported label format ({error}). Save it again, or export it as CSV."
        ) from None
    limits.check_label_lines(max(map(len, rows_by_name.values()), default=0), path)
    return [
        Sheet(name, ["\t".join(map(_format_cell, row)) for row in rows]) for name, rows in rows_by_name.items() if rows
    ]


def _check_unpacked_size(path: Path) -> None:
    """Check the size limits before loading, since a sheet is loaded as a dense array up to its last cell."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
        cell_count = 0
        for name in archive.namelist():
            if "worksheets/" not in name:
                continue
            with archive.open(name) as sheet:
                dimension = SHEET_DIMENSION.search(sheet.read(4096))
            if dimension:
                cell_count += int(dimension["last_row"]) * _parse_column_letters(dimension["last_column"])
    limits.check_workbook(byte_count, cell_count, path)


def _parse_column_letters(letters: bytes) -> int:
    """Return the one-based column number: 1 for "A" and 27 for "AA"."""
    number = 0
    for code in letters:
        number = 26 * number + code - ord("A") + 1
    return number


def _format_cell(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return f"{value:.15g}"
    text = " ".join(NON_PRINTING.sub("", str(value)).split())
    return quote_cell(text) if '"' in text else text
