"""Raven selection tables, of one recording or of a sequence of recordings that were opened together."""

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.event_table import EventTableReader, has_events, parse_channel
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED, is_time
from mdetorch.io.labels.verdicts import identify_detector

FILE_OFFSET_TOLERANCE_SECONDS = 0.01


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a table with a "Begin Time (s)" column, with times relative to the start of each recording."""
    table = source.table
    if table is None or not table.has_column(["begintimes"]) or (source.speculative and not has_events(table)):
        return None
    reader = EventTableReader(source, table, PLAYED)
    file_offset_column = _find_file_offset_column(reader)
    end_file_column = table.find_column(["endpath", "endfile"])
    # BirdNET writes channel 1 for the mix of all channels, and analyzes each file separately.
    is_detector_output = identify_detector(source, table) is not None
    channel_column = None if is_detector_output else table.find_column(["channel"])
    has_file_columns = any(column is not None for column in (reader.file_column, file_offset_column, end_file_column))
    is_sequence = has_file_columns and not is_detector_output

    def apply_raven_columns(row: Row, annotation: Annotation) -> Annotation:
        onset = annotation.onset
        if file_offset_column is not None:
            onset = reader.time_parser.parse(row.get_cell(file_offset_column))
        offset = annotation.offset if onset == annotation.onset else onset + (annotation.offset - annotation.onset)
        channel = parse_channel(row.get_cell(channel_column), first_channel=1)
        return annotation._replace(
            onset=onset,
            offset=offset,
            channel=channel,
            end_file=row.get_cell(end_file_column),
            file_start=annotation.onset - onset if is_sequence else None,
        )

    return reader.read_events("Raven table", apply_raven_columns)


def _find_file_offset_column(reader: EventTableReader) -> int | None:
    """Return the File Offset column, which restarts in each recording, whereas Begin Time is cumulative.

    Raises `UserError` if the table covers several recordings but lacks File Offset or Begin File.
    """
    table = reader.table
    column = table.find_column(["fileoffsets?"])
    if column is None:
        recordings = {row.get_cell(reader.file_column) for row in table.rows} - {""}
        if len(recordings) > 1 and table.find_column(["selection"]) is not None:
            raise UserError(f"{table.path} covers several recordings. In Raven, add the measurement File Offset.")
    elif reader.file_column is None and any(_is_in_later_file(reader, row, column) for row in table.rows):
        raise UserError(f"{table.path} covers several recordings. In Raven, add the measurement Begin File.")
    return column


def _is_in_later_file(reader: EventTableReader, row: Row, file_offset_column: int) -> bool:
    begin_time = row.get_cell(reader.onset_column)
    file_offset = row.get_cell(file_offset_column)
    if not (is_time(begin_time) and is_time(file_offset)):
        return False
    return reader.time_parser.parse(begin_time) > reader.time_parser.parse(file_offset) + FILE_OFFSET_TOLERANCE_SECONDS
