"""Tables of the DCASE few-shot task: one column per class, with POS, NEG or UNK in each row."""

from mdetorch.errors import UserError
from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.column_names import LABEL_PATTERNS, PRIMARY_LABEL_PATTERNS
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.event_table import EventTableReader
from mdetorch.io.labels.parsing import create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.text import quote_text

CLASS_VALUES = ("POS", "NEG", "UNK")


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse one event per POS cell. A row with UNK and without POS becomes an `ignore` event."""
    table = source.table
    if table is None or source.options.label_column or table.has_column(PRIMARY_LABEL_PATTERNS):
        return None
    class_columns = {
        column: heading
        for column, heading in enumerate(table.header.cells)
        if any(row.get_cell(column).upper() in CLASS_VALUES for row in table.rows)
    }
    if not class_columns or (table.find_column(["audiofilename"]) is None and table.has_column(LABEL_PATTERNS)):
        return None
    reader = EventTableReader(source, table)

    def parse_row(row: Row) -> list[Annotation]:
        values = {label: row.get_cell(column).upper() or "NEG" for column, label in class_columns.items()}
        for value in values.values():
            if value not in CLASS_VALUES:
                raise UserError(f"{quote_text(value)} is not POS, NEG or UNK.")
        labels = [label for label, value in values.items() if value == "POS"]
        if not labels and "UNK" in values.values():
            labels = [IGNORE]
        return [create_annotation(source, *reader.parse_interval(row), label, row.line) for label in labels]

    return reader.read_annotations("DCASE few-shot table", parse_row)
