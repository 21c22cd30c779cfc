"""Annotation tables of DAS (Deep Audio Segmenter). A row without a start time only declares a class.

DAS appends "_proposals" to the class of each prediction, until the user approves it.
"""

import re
from dataclasses import replace

from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.event_table import EventTableReader, parse_channel
from mdetorch.io.labels.source import LabelSource

REQUIRED_HEADINGS = {"name", "startseconds", "stopseconds"}
PROPOSAL_SUFFIX = "_proposals"
DECLARATION_TIMES = re.compile(r"(nan)? (nan|0([.,]0+)?)?", re.IGNORECASE)  # matches "{start} {stop}"


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a table with the columns name, start_seconds and stop_seconds, and optionally a zero-based channel."""
    table = source.table
    if table is None or not REQUIRED_HEADINGS.issubset(table.normalized_headings):
        return None
    start_column = table.find_column(["startseconds"])
    stop_column = table.find_column(["stopseconds"])
    channel_column = table.find_column(["channel"])

    def is_declaration(row: Row) -> bool:
        return DECLARATION_TIMES.fullmatch(f"{row.get_cell(start_column)} {row.get_cell(stop_column)}") is not None

    def apply_das_columns(row: Row, annotation: Annotation) -> Annotation:
        if annotation.label.endswith(PROPOSAL_SUFFIX):
            label = annotation.label.removesuffix(PROPOSAL_SUFFIX) or annotation.label
            annotation = annotation._replace(label=label, is_prediction=True)
        return annotation._replace(channel=parse_channel(row.get_cell(channel_column), first_channel=0))

    event_table = replace(table, rows=[row for row in table.rows if not is_declaration(row)])
    return EventTableReader(source, event_table).read_events("DAS table", apply_das_columns)
