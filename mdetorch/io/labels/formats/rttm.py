"""NIST RTTM: space-separated rows of type, file, channel, onset, duration, orthography, subtype and name."""

import re
from collections.abc import Iterator

from mdetorch.errors import UserError
from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.parsing import ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED, TimeParser
from mdetorch.io.text import quote_text

TYPE_COLUMN = 0
FILE_COLUMN = 1
CHANNEL_COLUMN = 2
ONSET_COLUMN = 3
DURATION_COLUMN = 4
SUBTYPE_COLUMN = 6
NAME_COLUMN = 7
LABEL_COLUMN_BY_TYPE = {
    "SPEAKER": NAME_COLUMN,
    "NON-SPEECH": SUBTYPE_COLUMN,
    "NON-LEX": SUBTYPE_COLUMN,
    "NOSCORE": None,
}
NON_EVENT_TYPES = ("SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "LEXEME", "FILLER", "EDIT", "IP", "SU", "CB", "A/P")


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse speaker, non-speech and non-lexical rows as events, and NOSCORE rows as `ignore`."""
    if source.suffix != ".rttm" and not re.match(r"(SPEAKER|SPKR-INFO)\s.*<NA>", source.lines[0]):
        return None
    time_parser = TimeParser([], "s")

    def parse_row(row: Row) -> ParsedEntry | None:
        row_type = row.get_cell(TYPE_COLUMN)
        if row_type in NON_EVENT_TYPES:
            return None
        if row_type not in LABEL_COLUMN_BY_TYPE or len(row.cells) not in (8, 9, 10):
            raise UserError(f"{quote_text(' '.join(row.cells))} is not an RTTM row of a known type and 7 to 9 fields.")
        label_column = LABEL_COLUMN_BY_TYPE[row_type]
        label = IGNORE if label_column is None else row.get_cell(label_column).replace("<NA>", "")
        onset = time_parser.parse(row.get_cell(ONSET_COLUMN))
        offset = onset + time_parser.parse(row.get_cell(DURATION_COLUMN))
        annotation = create_annotation(source, onset, offset, label, row.line)
        channel = parse_channel(row.get_cell(CHANNEL_COLUMN))
        return ParsedEntry(row.get_cell(FILE_COLUMN), [annotation._replace(channel=channel)])

    return build_label_file(source, "RTTM", split_rows(source), parse_row, PLAYED)


def split_rows(source: LabelSource) -> Iterator[Row]:
    """Yield the rows of an RTTM or UEM file that are neither blank nor comments."""
    rows = (Row(number, line.split()) for number, line in enumerate(source.lines, 1))
    return (row for row in rows if row.cells and not row.cells[0].startswith((";", "#")))


def parse_channel(cell: str) -> int | None:
    """Return the zero-based index for a channel from 1, or A or B. Any other value, such as 0, means all channels."""
    if re.fullmatch(r"0*[1-9][0-9]{0,3}", cell):
        return int(cell) - 1
    return {"A": 0, "B": 1}.get(cell.upper())
