"""ELAN's EAF files. An annotation refers to two time slots, or to a parent annotation whose slots it shares."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element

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

MAX_REFERENCE_DEPTH = 50


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse the selected tiers. The recording is the linked audio file or, without one, the first linked media file."""
    root = source.xml
    if root.tag != "ANNOTATION_DOCUMENT":
        return None
    slots_by_id = {slot.get("TIME_SLOT_ID"): slot.attrib for slot in root.iter("TIME_SLOT")}
    elements_by_id = {element.get("ANNOTATION_ID"): element for element in root.iterfind("TIER/ANNOTATION/*")}
    elements = select_tier_items(source.path, list(map(_parse_tier, root.iter("TIER"))), source.options.tier)
    media = _find_media_descriptor(root)
    recording = PurePosixPath(unquote(media.get("MEDIA_URL", "")).replace("\\", "/")).name

    def parse_entry(entry: Entry[Element]) -> ParsedEntry:
        aligned = _resolve_references(entry.value, elements_by_id)
        slots = [slots_by_id.get(aligned.get(attribute), {}) for attribute in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")]
        if not all("TIME_VALUE" in slot for slot in slots):
            raise UserError("the annotation is not time-aligned. Set its start and end in ELAN.")
        onset, offset = (
            (get_number(slot, "TIME_VALUE") + get_number(media, "TIME_ORIGIN", 0)) / 1000 for slot in slots
        )
        label = " ".join(entry.value.findtext("ANNOTATION_VALUE", "").split())
        return ParsedEntry(recording, [create_annotation(source, onset, offset, label, entry.line)])

    label_file = build_label_file(source, "ELAN's EAF", enumerate_entries(elements), parse_entry, PLAYED, "annotation")
    return label_file._replace(annotations=label_file.annotations or {recording: []})


def _parse_tier(tier: Element) -> Tier[Element]:
    elements = tier.findall("ANNOTATION/*")
    return Tier(tier.get("TIER_ID", ""), elements, is_candidate=bool(elements))


def _find_media_descriptor(root: Element) -> dict[str, str]:
    descriptors = [element.attrib for element in root.iter("MEDIA_DESCRIPTOR")]
    audio_descriptors = [item for item in descriptors if item.get("MIME_TYPE", "").startswith("audio")]
    return next(iter(audio_descriptors or descriptors), {})


def _resolve_references(element: Element, elements_by_id: Mapping[str | None, Element]) -> Element:
    """Follow `ANNOTATION_REF` to the time-aligned ancestor. The depth limit ends reference cycles."""
    for _ in range(MAX_REFERENCE_DEPTH):
        if "ANNOTATION_REF" not in element.attrib:
            break
        element = elements_by_id.get(element.get("ANNOTATION_REF"), element)
    return element
