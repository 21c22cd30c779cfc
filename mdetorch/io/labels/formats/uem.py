"""NIST UEM: space-separated rows of file, channel, onset and offset, which list the time that the labels cover."""

from mdetorch.errors import UserError
from mdetorch.events import REVIEWED
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.formats.rttm import parse_channel, split_rows
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED, TimeParser
from mdetorch.io.text import quote_text

SUFFIX = ".uem"


def parse_labels(source: LabelSource) -> LabelFile:
    """Parse each row as a `reviewed` interval."""
    time_parser = TimeParser([], "s")

    def parse_row(row: Row) -> ParsedEntry:
        if len(row.cells) != 4:
            raise UserError(f"{quote_text(' '.join(row.cells))} is not a UEM row of file, channel, onset and offset.")
        recording, channel, onset, offset = row.cells
        annotation = create_annotation(source, time_parser.parse(onset), time_parser.parse(offset), REVIEWED, row.line)
        return ParsedEntry(recording, [annotation._replace(channel=parse_channel(channel))])

    return build_label_file(source, "UEM", split_rows(source), parse_row, PLAYED)
