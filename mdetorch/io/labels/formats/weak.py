"""Weak-label tables, as in DCASE: each row lists the classes that occur somewhere in a recording."""

import math
import re

from mdetorch.events import BACKGROUND
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.column_names import FILE_PATTERNS
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.errors import UnsupportedLabelFileError
from mdetorch.io.labels.headers import has_label_heading
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a table without times. Under a plural heading such as "event_labels", a cell is a list of classes."""
    table = source.untimed_table
    if table is None or not has_label_heading(table.header):
        return None
    label_column = table.find_label_column(source.options.label_column)
    if label_column is None:
        return None
    file_column = table.find_column(FILE_PATTERNS)
    is_multi_label = table.normalized_headings[label_column].endswith(("labels", "tags", "classes"))
    if source.speculative and not is_multi_label:  # may be metadata, such as each recording's site, or a clip table
        raise UnsupportedLabelFileError(f"{source.path} has labels but no times. For whole clips use task=classify.")

    def parse_row(row: Row) -> ParsedEntry:
        table.check_row_width(row)
        cell = row.get_cell(label_column)
        items = re.split("[,;]", cell.strip("[]")) if is_multi_label else [cell]
        labels = [item.strip("'\" ") for item in items]
        annotations = [
            create_annotation(source, 0.0, math.inf, label, row.line, "weak")
            for label in labels
            if label.lower() not in ("", BACKGROUND)
        ]
        return ParsedEntry(row.get_cell(file_column), annotations)

    rows = [row for row in table.rows if not row.is_comment]
    columns = table.describe_columns(label=label_column, file=file_column)
    return build_label_file(source, f"table of weak labels ({columns})", rows, parse_row)
