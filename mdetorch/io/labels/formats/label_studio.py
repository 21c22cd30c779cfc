"""Label Studio exports.

The full JSON export has one entry per task. The flat exports (JSON-MIN, CSV and TSV) have one entry per submission,
which is one annotator's result for a task and which Label Studio calls an annotation.
"""

import json
import math
from itertools import chain
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from mdetorch.errors import UserError
from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.column_names import normalize_heading
from mdetorch.io.labels.parsing import (
    Entry,
    ParsedEntry,
    build_label_file,
    create_annotation,
    enumerate_entries,
    get_number,
)
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.labels.times import PLAYED
from mdetorch.io.paths import is_audio

# The columns that a flat export adds to the task's data and the results.
EXPORT_FIELDS = frozenset(
    {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "reviews", "state"}
)

type Fields = dict[str, Any]
type Submission = list[Annotation]


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse any of the exports. All submissions for a recording must agree, unless one is marked as ground truth."""
    is_json = source.suffix == ".json"
    if is_json:
        entries = enumerate_entries(source.json if isinstance(source.json, list) else [source.json])
    elif table := source.find_table("annotationid", "annotator", "id"):
        entries = _convert_table_rows(table)
    else:
        return None
    if not entries or not all(isinstance(entry.value, dict) for entry in entries):
        return None
    is_full_export = all(_is_task(entry.value) for entry in entries)
    if is_json and not is_full_export and not any(_is_flat_entry(entry.value) for entry in entries):
        return None
    events_by_recording: dict[str, set[tuple[float, float, str]]] = {}

    def parse_entry(entry: Entry[Fields]) -> ParsedEntry | None:
        try:
            recording = _find_audio_path(entry.value["data"] if is_full_export else entry.value)
            submissions = _parse_task(source, entry) if is_full_export else _parse_flat_entry(source, entry)
        except UserError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"the entry is malformed ({error!r}).") from None
        if not recording:
            raise UserError("the entry names no audio file.")
        for submission in submissions:
            events = {(annotation.onset, annotation.offset, annotation.label) for annotation in submission}
            if events_by_recording.setdefault(recording, events) != events:
                raise UserError(f"{recording!r} has annotations that differ. Keep one, or mark it as ground truth.")
        return ParsedEntry(recording, submissions[0]) if submissions else None

    label_file = build_label_file(source, "Label Studio", entries, parse_entry, PLAYED, "task" if is_json else "line")
    annotations = chain.from_iterable(label_file.annotations.values())
    if not is_full_export and all(item.label == IGNORE and item.offset == math.inf for item in annotations):
        raise UserError(f"{source.path} has no regions. Export JSON, which also has the choices for whole recordings.")
    return label_file


def _convert_table_rows(table: Table) -> list[Entry[Fields]]:
    """Convert CSV or TSV rows to JSON-MIN entries. A column that has regions in any row must be JSON in all rows."""
    names = ["annotation_id" if normalize_heading(cell) == "annotationid" else cell for cell in table.header.cells]
    json_columns = {column for row in table.rows for column, cell in enumerate(row.cells) if cell.startswith("[{")}
    entries = []
    for row in table.rows:
        try:
            values = [
                json.loads(cell) if cell and column in json_columns else cell for column, cell in enumerate(row.cells)
            ]
        except (ValueError, RecursionError) as error:
            raise UserError(f"{table.path}, line {row.line}: the regions are not valid JSON: {error}.") from None
        entries.append(Entry(row.line, dict(zip(names, values, strict=False))))
    return entries


def _is_task(fields: Fields) -> bool:
    return "data" in fields and ("annotations" in fields or "predictions" in fields)


def _is_flat_entry(fields: Fields) -> bool:
    if not _find_audio_path(fields):
        return False
    first_items = [value[0] for value in fields.values() if isinstance(value, list) and value]
    return "annotation_id" in fields or any(
        isinstance(item, dict) and item.keys() & {"labels", "taxonomy"} for item in first_items
    )


def _find_audio_path(fields: Fields) -> str:
    """Return the path in the first URL of an uploaded, local or cloud audio file among `fields`, or ""."""
    for value in fields.values():
        if not isinstance(value, str) or value.startswith(("[", "{")):
            continue
        url = urlsplit(value.replace("[", "%5B").replace("]", "%5D"))
        local_paths = parse_qs(url.query).get("d")
        path = f"/{local_paths[0]}" if local_paths else unquote(url.path)
        if is_audio(PurePosixPath(path)):
            return path
    return ""


def _parse_task(source: LabelSource, entry: Entry[Fields]) -> list[Submission]:
    """Return the ground-truth submissions, or else all that are not cancelled, or else the last prediction."""
    line, task = entry
    completed = [item for item in task.get("annotations", []) if not item.get("was_cancelled")]
    ground_truth = [item for item in completed if item.get("ground_truth")]
    submissions = [
        _parse_result_values(source, [result["value"] for result in item["result"] if "value" in result], line)
        for item in ground_truth or completed
    ]
    predictions = [item for item in task.get("predictions", []) if isinstance(item, dict)]  # other items are IDs
    if completed or not predictions:
        return submissions
    # The "absent" annotation carries `is_prediction` for a prediction without regions.
    annotations = [Annotation(0, math.inf, IGNORE, line, "absent")]
    annotations += _parse_result_values(source, [result["value"] for result in predictions[-1]["result"]], line)
    return [[annotation._replace(is_prediction=True) for annotation in annotations]]


def _parse_flat_entry(source: LabelSource, entry: Entry[Fields]) -> list[Submission]:
    line, fields = entry
    values = [value for cell in fields.values() if isinstance(cell, list) for value in cell if isinstance(value, dict)]
    values += [cell for cell in fields.values() if isinstance(cell, dict) and "choices" in cell]
    if values:
        return [_parse_result_values(source, values, line)]
    if not fields.get("annotation_id"):
        return []
    # A single choice is exported as plain text, which cannot be distinguished from the task's data.
    may_have_choice = any(
        cell not in ("", None, []) and name not in EXPORT_FIELDS and not _find_audio_path({name: cell})
        for name, cell in fields.items()
    )
    return [[Annotation(0, math.inf, IGNORE, line)] if may_have_choice else []]


def _parse_result_values(source: LabelSource, values: list[Fields], line: int) -> Submission:
    """Convert result values, of which a region has one per control, to annotations.

    A region's labels take precedence over its choices, which include the leaves of a taxonomy. Choices without a
    region are weak labels, unless the result also has regions: they are then metadata of the recording. A result with
    neither, such as a comment or a rating, does not show that the recording is background, so all of it is ignored.
    """
    regions: dict[tuple[float, float], dict[str, list[str]]] = {}
    for value in values:
        interval = (get_number(value, "start"), get_number(value, "end")) if "start" in value else (0.0, math.inf)
        controls = regions.setdefault(interval, {"labels": [], "choices": []})
        controls["labels"] += value.get("labels") or value.get("timeserieslabels") or []
        controls["choices"] += _get_choices(value)

    annotations = []
    for (onset, offset), controls in regions.items():
        if offset < math.inf:
            for label in controls["labels"] or controls["choices"] or [""]:
                annotations.append(create_annotation(source, onset, offset, str(label), line))
        elif len(regions) == 1:
            for label in controls["choices"]:
                annotations.append(create_annotation(source, onset, offset, str(label), line, "weak"))
    if values and not annotations:
        return [Annotation(0, math.inf, IGNORE, line)]
    return annotations


def _get_choices(value: Fields) -> list[str]:
    """Return the selected choices. A taxonomy or nested choice is a path, whose last item is the class."""
    selections = [*(value.get("choices") or []), *(value.get("taxonomy") or [])]
    paths = [selection if isinstance(selection, list) else [selection] for selection in selections]
    return [
        path[-1]
        for path in paths
        if path and not any(len(other) > len(path) and other[: len(path)] == path for other in paths)
    ]
