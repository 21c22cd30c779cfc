"""Steps that all format readers share: validating annotations and assembling them into a `LabelFile`."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.error_collector import MultipleErrors
from mdetorch.io.labels.annotations import Annotation, AnnotationKind, LabelFile
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.text import normalize_name, quote_text


class Entry[Value](NamedTuple):
    """An unparsed item of a label file, with the one-based line or item number that error messages show."""

    line: int
    value: Value


class ParsedEntry(NamedTuple):
    """The annotations of one row or entry, and the name of its recording ("" if it has none)."""

    recording: str
    annotations: list[Annotation]


def enumerate_entries[Value](values: Iterable[Value]) -> list[Entry[Value]]:
    """Number `values` from 1."""
    return [Entry(number, value) for number, value in enumerate(values, 1)]


def build_label_file[Item: Row | Entry[Any]](
    source: LabelSource,
    format: str,
    entries: Iterable[Item],
    parse_entry: Callable[[Item], ParsedEntry | None],
    unit: str = "s",
    entry_name: str = "line",
) -> LabelFile:
    """Apply `parse_entry` to each of `entries` and group the annotations by recording. None skips an entry.

    The errors of all entries are raised together as `MultipleErrors`, each prefixed with its location.
    """
    label_file = LabelFile(source.path, {}, format, unit, entry_name)
    messages = []
    annotation_count = 0
    for entry in entries:
        try:
            parsed = parse_entry(entry)
            if parsed is not None:
                label_file.annotations.setdefault(parsed.recording, []).extend(parsed.annotations)
                annotation_count += len(parsed.annotations)
                limits.check_label_count(annotation_count)
        except UserError as error:
            messages.append(f"{label_file.format_location(entry.line)}: {error}")
            if annotation_count > limits.MAX_LABEL_FILE_LINES:
                break
    if messages:
        raise MultipleErrors(messages)
    return label_file


def create_annotation(
    source: LabelSource, onset: float, offset: float, label: str, line: int, kind: AnnotationKind = "event"
) -> Annotation:
    """Validate the times and normalize `label`. An empty label is replaced with `data.default_label`."""
    if not -math.inf < onset <= offset or (offset == math.inf and kind == "event"):
        raise UserError(f"the event ends at {offset:g}, before it starts at {onset:g}.")
    label = normalize_name(label) or normalize_name(str(source.options.default_label or ""))
    if not label:
        raise UserError("no label. Add one, or set data.default_label to a class name or to ignore.")
    return Annotation(onset, offset, label, line, kind)


def get_number(fields: Mapping[str, Any], name: str, default: float | None = None) -> float:
    """Return the XML attribute or JSON value `fields[name]` as a finite float, or raise `UserError`."""
    value: Any = fields.get(name, default)
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not math.isfinite(number):
        description = "missing" if value is None else quote_text(str(value))
        raise UserError(f"{name} is {description}, but must be a finite number.")
    return number
