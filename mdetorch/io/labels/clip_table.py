"""Locating a table that assigns one label to each audio file, and parsing its group and fold cells."""

import re
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.labels.column_names import FILE_PATTERNS, LABEL_PATTERNS, has_heading
from mdetorch.io.labels.delimited import Row, TableStart, find_table_start
from mdetorch.io.labels.errors import NotLabelFileError
from mdetorch.io.labels.headers import is_event_header
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.workbooks import WORKBOOK_SUFFIXES
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import is_audio
from mdetorch.io.text import fold_case, format_list, normalize_name

CLIP_TABLE_SUFFIXES = {".csv", ".tsv", *WORKBOOK_SUFFIXES}
CLASSIFY_OUTPUT_HEADINGS = ["file", "label", "score"]
GROUP_PATTERNS = ["groups?(id|name)?"]
FOLD_PATTERNS = ["folds?(id|number|no)?"]


def find_clip_table(directory: Path, options: DataOptions) -> Table | None:
    """Return the only clip table directly in `directory`. The output of `mdetorch classify` does not count."""
    tables = []
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() not in CLIP_TABLE_SUFFIXES or path.name.startswith((".", "~$")):
            continue
        try:
            table = read_clip_table(path, options)
        except NotLabelFileError:
            continue
        has_labels = table.find_label_column(options.label_column) is not None
        if has_labels and table.normalized_headings != CLASSIFY_OUTPUT_HEADINGS:
            tables.append(table)
    if len(tables) > 1:
        names = format_list([table.path.name for table in tables])
        raise UserError(f"{directory} has the tables {names}. Pass one of them as DATA.")
    return tables[0] if tables else None


def read_clip_table(path: Path, options: DataOptions) -> Table:
    """Parse a table with a file column. Without a header, it must have exactly two columns: path and label."""
    lines = LabelSource(path, options).lines
    header = find_table_start(lines, lambda row: _has_file_heading(row) and has_heading(row.cells, LABEL_PATTERNS))
    first_clip = find_table_start(lines, _has_audio_cell)
    if header is None and first_clip:
        header = find_table_start(lines[: first_clip.row.line - 1], _has_file_heading)

    if header:
        if is_event_header(header.row) and has_heading(header.row.cells, ["onset.*", "begintime.*"]):
            raise NotLabelFileError(
                f"{path} has timed events, which are for a monitor. A classifier takes whole clips."
            )
        return Table.from_lines(path, lines, header)
    if first_clip and len(first_clip.row.cells) == 2 and is_audio(Path(first_clip.row.cells[0])):
        implicit_header = Row(first_clip.row.line - 1, ["path", "label"])
        return Table.from_lines(path, lines, TableStart(first_clip.separator, implicit_header))
    raise NotLabelFileError(f"{path} needs a header with the columns path and label, and optionally group and fold.")


def parse_group(cell: str) -> str:
    """Return the case-folded group name, without the ".0" that pandas and spreadsheets append to integers."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", fold_case(normalize_name(cell)))


def parse_fold(cell: str) -> str | None:
    """Return the fold name with numbers in canonical form ("1e0" becomes "1"), or None if `cell` is empty."""
    text = parse_group(cell)
    if re.fullmatch("nan?|n/a|null|-?inf|#.*", text):
        raise UserError(f"{cell!r} is not a fold.")
    if re.fullmatch(r"\+?\d{1,5}(\.\d+)?(e\+?\d+)?", text):
        return f"{float(text):g}"
    return text or None


def _has_file_heading(row: Row) -> bool:
    return len(row.cells) > 1 and has_heading(row.cells, FILE_PATTERNS)


def _has_audio_cell(row: Row) -> bool:
    return len(row.cells) > 1 and any(is_audio(Path(cell)) for cell in row.cells)
