"""Any table with a header and one event per row, such as DCASE metadata, detector output or a user's own table."""

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.errors import NotLabelFileError
from mdetorch.io.labels.event_table import EventTableReader, has_events
from mdetorch.io.labels.formats.headerless import ROW_FORMAT_HINT
from mdetorch.io.labels.source import LabelSource


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse the table. Its channel numbering is unknown, so with `data.channel` it must cover only one channel."""
    table = source.table
    if table is None:
        return None
    may_be_prose = table.separator == " " and (bool(table.rows) or len(table.header.cells) > 5)
    if (source.speculative or may_be_prose) and not has_events(table):
        raise NotLabelFileError(f"{source.path}, line {table.header.line}: no event below this line. {ROW_FORMAT_HINT}")
    if source.options.channel is not None:
        channel_column = table.find_column(["channel"])
        if len({row.get_cell(channel_column) for row in table.rows}) > 1:
            raise UserError(
                f"{source.path} has events of several channels, which may be counted from 0 or 1. "
                "Keep only the rows of data.channel."
            )
    return EventTableReader(source, table).read_events("table")
