"""BatDetect2 JSON: one object per recording. Its calls are predictions unless `annotated` is true."""

import math
from functools import partial
from typing import Any

from mdetorch.errors import UserError
from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.parsing import (
    Entry,
    ParsedEntry,
    build_label_file,
    create_annotation,
    enumerate_entries,
    get_number,
)
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse one recording's object, or a list of them as in BatDetect2's training sets."""
    records = source.json if isinstance(source.json, list) else [source.json]
    if not records or not all(isinstance(item, dict) and isinstance(item.get("annotation"), list) for item in records):
        return None
    parse_entry = partial(_parse_record, source)
    return build_label_file(source, "BatDetect2's JSON", enumerate_entries(records), parse_entry, PLAYED, "recording")


def _parse_record(source: LabelSource, entry: Entry[dict[str, Any]]) -> ParsedEntry:
    line, record = entry
    calls = record["annotation"]
    if not all(isinstance(call, dict) for call in calls):
        raise UserError("an annotation is not an object with start_time, end_time and class.")
    time_expansion = get_number(record, "time_exp", 1)
    # The "absent" annotation carries `is_prediction` for a recording without calls.
    annotations = [Annotation(0, math.inf, IGNORE, line, "absent")]
    annotations += [_parse_call(source, call, time_expansion, line) for call in calls]
    if record.get("issues"):  # flagged as unreliable by the annotator; BatDetect2 also excludes it from training
        annotations = [Annotation(0, math.inf, IGNORE, line)]

    has_scores = any("det_prob" in call for call in calls)
    is_prediction = not record.get("annotated", not has_scores)
    annotations = [annotation._replace(is_prediction=is_prediction) for annotation in annotations]
    return ParsedEntry(str(record.get("id", "")), annotations)


def _parse_call(source: LabelSource, call: dict[str, Any], time_expansion: float, line: int) -> Annotation:
    """Convert a call from real time and frequency to playback time and frequency."""
    onset = time_expansion * get_number(call, "start_time")
    offset = time_expansion * get_number(call, "end_time")
    annotation = create_annotation(source, onset, offset, str(call.get("class") or ""), line)
    low = call.get("low_freq")
    high = call.get("high_freq")
    if isinstance(low, int | float) and isinstance(high, int | float) and time_expansion > 0:
        return annotation._replace(band=(low / time_expansion, high / time_expansion))
    return annotation
