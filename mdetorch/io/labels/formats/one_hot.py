"""Tables with one column of 0 and 1 per class, as OpenSoundscape writes them.

A row is a reviewed interval or, if the table has no times, a whole recording. Each 1 is a weak label.
"""

import math
import re

from mdetorch.events import REVIEWED
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.column_names import (
    FILE_PATTERNS,
    METADATA_HEADING,
    PRIMARY_LABEL_PATTERNS,
    TIME_PATTERNS,
    has_heading,
    normalize_heading,
)
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.errors import UnsupportedLabelFileError
from mdetorch.io.labels.event_table import EventTableReader, has_events
from mdetorch.io.labels.headers import is_event_header
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.verdicts import VERDICT_PATTERN
from mdetorch.io.text import format_list

NON_CLASS_PATTERNS = [
    *FILE_PATTERNS,
    *TIME_PATTERNS,
    VERDICT_PATTERN,
    "|id|index|selection|channel|fold|split|score|confidence",
]
TRUE_CELL = re.compile(r"1([.,]0+)?|true", re.IGNORECASE)
BOOLEAN_CELL = re.compile(r"[01]([.,]0+)?|true|false|", re.IGNORECASE)


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a one-hot table, unless it has a label column or `data.label_column` or `data.default_label` is set."""
    table = source.table or source.untimed_table
    options = source.options
    if not table or options.label_column or options.default_label or table.has_column(PRIMARY_LABEL_PATTERNS):
        return None
    is_timed = source.table is not None
    if is_timed and not (has_events(table) if source.speculative else is_event_header(table.header)):
        return None
    class_columns = _find_class_columns(table)
    if not class_columns:
        return None
    format = f"one-hot table of {format_list(list(class_columns.values()), 5)}"

    def parse_weak_labels(row: Row, onset: float, offset: float) -> list[Annotation]:
        labels = [label for column, label in class_columns.items() if TRUE_CELL.fullmatch(row.get_cell(column))]
        return [create_annotation(source, onset, offset, label, row.line, "weak") for label in labels]

    if is_timed:
        reader = EventTableReader(source, table)

        def parse_timed_row(row: Row) -> list[Annotation]:
            onset, offset = reader.parse_interval(row)
            return [
                create_annotation(source, onset, offset, REVIEWED, row.line),
                *parse_weak_labels(row, onset, offset),
            ]

        return reader.read_annotations(format, parse_timed_row)

    if source.speculative:
        raise UnsupportedLabelFileError(f"{source.path} may list each recording's classes. If so, pass it as --labels.")
    file_column = table.find_column(FILE_PATTERNS)

    def parse_untimed_row(row: Row) -> ParsedEntry:
        return ParsedEntry(row.get_cell(file_column), parse_weak_labels(row, 0.0, math.inf))

    return build_label_file(source, format, table.rows, parse_untimed_row)


def _find_class_columns(table: Table) -> dict[int, str]:
    """Map each boolean column to its class. The result is empty if another column may contain the labels."""
    class_columns = {}
    for column, heading in enumerate(table.header.cells):
        if has_heading([heading], NON_CLASS_PATTERNS):
            continue
        if all(BOOLEAN_CELL.fullmatch(row.get_cell(column)) for row in table.rows):
            if table.has_values(column):
                class_columns[column] = heading
        elif not METADATA_HEADING.fullmatch(normalize_heading(heading)):
            return {}
    return class_columns
