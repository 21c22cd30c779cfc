"""Sonic Visualiser layers (SVL): boxes, regions, notes and instants, timed in samples at their model's rate."""

from functools import partial
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.parsing import (
    Entry,
    ParsedEntry,
    build_label_file,
    create_annotation,
    enumerate_entries,
    get_number,
)
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tiers import Tier, select_tier_items
from mdetorch.io.labels.times import PLAYED


class _Point(NamedTuple):
    """The attributes of a `point` element, and those of the `model` element of its layer."""

    attributes: dict[str, str]
    model: dict[str, str]


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse the selected layers. Boxes in Hz also give frequency bands."""
    root = source.xml
    if root.tag != "sv":
        return None
    models_by_dataset = {model.get("dataset"): model.attrib for model in root.iter("model")}
    layers = []
    for dataset in root.iter("dataset"):
        model = models_by_dataset.get(dataset.get("id"), {})
        points = [_Point(point.attrib, model) for point in dataset.iter("point")]
        layers.append(Tier(model.get("name", ""), points, is_candidate=bool(points)))
    if not layers:
        raise UserError(f"{source.path} has no annotation layer. Export one from Sonic Visualiser.")
    entries = enumerate_entries(select_tier_items(source.path, layers, source.options.tier, "layers"))
    return build_label_file(source, "Sonic Visualiser layer", entries, partial(_parse_point, source), PLAYED, "point")


def _parse_point(source: LabelSource, entry: Entry[_Point]) -> ParsedEntry:
    attributes, model = entry.value
    sample_rate = max(1.0, get_number(model, "sampleRate"))
    start_sample = get_number(attributes, "frame")
    stop_sample = start_sample + get_number(attributes, "duration", 0)
    label = attributes.get("label", "")
    annotation = create_annotation(source, start_sample / sample_rate, stop_sample / sample_rate, label, entry.line)
    if model.get("subtype") == "box" and model.get("units", "Hz") == "Hz":
        low = get_number(attributes, "value", 0)
        annotation = annotation._replace(band=(low, low + get_number(attributes, "extent", 0)))
    return ParsedEntry("", [annotation])
