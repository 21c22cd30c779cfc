"""Kaleidoscope's id.csv, meta.csv and cluster.csv. A row without a MANUAL ID is a prediction."""

from pathlib import PureWindowsPath

from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import AnnotationKind, LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.event_table import parse_channel
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import TimeParser

UNIDENTIFIED_LABELS = ("", "noid")
NO_EVENT_LABELS = ("noise", "nocall")


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a table whose OFFSET column is the onset. A MANUAL ID may list several classes, separated by commas."""
    table = source.find_table("infile", "offset", "duration")
    if table is None:
        return None
    directory_columns = [table.find_column(["indir"]), table.find_column(["folder"])]
    file_column = table.find_column(["infile"])
    onset_column = table.find_column(["offset"])
    duration_column = table.find_column(["duration"])
    channel_column = table.find_column(["channel"])
    prediction_column = table.find_column(["autoid", "top1match", "commonname"])
    if source.options.label_column:
        label_column = table.find_label_column(source.options.label_column)
    else:
        label_column = table.find_column(["manualid"])
    time_cells = (row.get_cell(column) for row in table.rows for column in (onset_column, duration_column))
    time_parser = TimeParser(time_cells, "s")

    def parse_row(row: Row) -> ParsedEntry:
        table.check_row_width(row)
        onset = time_parser.parse(row.get_cell(onset_column))
        offset = onset + time_parser.parse(row.get_cell(duration_column))
        manual_id = row.get_cell(label_column)
        annotations = []
        for text in manual_id.split(",") if manual_id else [row.get_cell(prediction_column)]:
            key = text.strip().lower()
            label = IGNORE if key in UNIDENTIFIED_LABELS else text
            kind: AnnotationKind = "absent" if key in NO_EVENT_LABELS else "event"
            annotation = create_annotation(source, onset, offset, label, row.line)
            channel = parse_channel(row.get_cell(channel_column), first_channel=0)
            annotations.append(annotation._replace(kind=kind, is_prediction=not manual_id, channel=channel))
        path = PureWindowsPath(*map(row.get_cell, directory_columns), row.get_cell(file_column))
        return ParsedEntry(str(path), annotations)

    columns = table.describe_columns(
        label=label_column, prediction=prediction_column, onset=onset_column, duration=duration_column, file=file_column
    )
    return build_label_file(source, f"Kaleidoscope table ({columns})", table.rows, parse_row)
