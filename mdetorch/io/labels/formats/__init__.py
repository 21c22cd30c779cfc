"""One module per label file format.

Each module has a function `parse_labels(source)` that returns a `LabelFile`, or None if the file has another format.
To add a format, write such a module and list it in `READERS_BY_SUFFIX` or `TEXT_READERS`.
"""

from pathlib import Path
from typing import Protocol

from mdetorch.io.labels.annotations import EMPTY_FORMAT, LabelFile
from mdetorch.io.labels.errors import NotLabelFileError
from mdetorch.io.labels.formats import (
    batdetect,
    das,
    elan,
    elan_export,
    empty_result,
    few_shot,
    generic_table,
    headerless,
    kaleidoscope,
    label_studio,
    notmat,
    one_hot,
    raven,
    rttm,
    sonic_visualiser,
    textgrid,
    uem,
    weak,
)
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.workbooks import WORKBOOK_SUFFIXES
from mdetorch.io.paths import LABEL_SUFFIXES
from mdetorch.io.text import quote_text


class FormatReader(Protocol):
    """The interface of a format module."""

    def parse_labels(self, source: LabelSource) -> LabelFile | None: ...


READERS_BY_SUFFIX: dict[str, list[FormatReader]] = {
    ".json": [label_studio, batdetect],
    ".xml": [elan, sonic_visualiser],
    ".eaf": [elan],
    ".svl": [sonic_visualiser],
    ".mat": [notmat],
    uem.SUFFIX: [uem],
}
# Tried in order, so a specific format precedes the general ones that would also accept its files.
TEXT_READERS: list[FormatReader] = [
    textgrid,
    rttm,
    elan_export,
    label_studio,
    kaleidoscope,
    raven,
    das,
    few_shot,
    one_hot,
    generic_table,
    headerless,
    weak,
]
SUPPORTED_SUFFIXES = {*READERS_BY_SUFFIX, *LABEL_SUFFIXES, *WORKBOOK_SUFFIXES, ".rttm"}


def parse_any_format(source: LabelSource) -> LabelFile:
    """Return the result of the first reader that accepts `source`, or raise `NotLabelFileError`."""
    is_text = source.suffix not in READERS_BY_SUFFIX
    if is_text and (label_file := empty_result.parse_labels(source)):
        return label_file
    if is_text and not any(line.strip().strip(",;") for line in source.lines):
        return LabelFile(source.path, {}, EMPTY_FORMAT)
    for reader in READERS_BY_SUFFIX.get(source.suffix, TEXT_READERS):
        if label_file := reader.parse_labels(source):
            return label_file
    if not is_text:
        raise build_unsupported_format_error(source.path)
    number, line = next((number, line) for number, line in enumerate(source.lines, 1) if line.strip())
    raise NotLabelFileError(
        f"{source.path}, line {number}: no event in {quote_text(line)} or after it. {headerless.ROW_FORMAT_HINT}"
    )


def build_unsupported_format_error(path: Path) -> NotLabelFileError:
    return NotLabelFileError(f"{path} is not in a supported label format. Export its labels as text or CSV.")
