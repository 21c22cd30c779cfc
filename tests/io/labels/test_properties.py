"""Property-based tests of the label readers and writers."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.labels import read_labels
from mdetorch.io.labels.timeline import merge_overlapping_events
from mdetorch.io.labels.writers import OUTPUT_SUFFIXES, format_events, get_label_file_names
from mdetorch.io.options import DataOptions
from mdetorch.io.spreadsheet import escape_formula, unescape_formula
from mdetorch.io.text import normalize_name

deterministic = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
EDGE_CASE_LABELS = [
    "1",
    "01",
    "NA",
    "=A1",
    "<b>",
    "café",
    "'=A1",
    '"a"',
    '"a',
    "-1",
    "a,b;c",
    "#1",
    "\\",
    "../x",
    "1 2",
    "end",
]
words = st.text(st.characters(categories=["L", "N", "P", "Sm"]) | st.sampled_from("\"',;|= #-"), min_size=1, max_size=8)
labels = st.sampled_from(EDGE_CASE_LABELS) | words.map(normalize_name).filter(bool)
microseconds = st.integers(0, 15 * 3600 * 10**6)
events = st.builds(
    lambda first, second, label: Event(min(first, second) / 1e6, max(first, second) / 1e6, label),
    microseconds,
    microseconds,
    labels,
)


def to_event(annotation):
    return Event(annotation.onset, annotation.offset, annotation.label)


def is_valid_annotation(annotation):
    return annotation.onset <= annotation.offset and bool(annotation.label)


@pytest.mark.parametrize("format", OUTPUT_SUFFIXES)
@deterministic
@given(st.lists(events, max_size=6))
@example([Event(0.0, 1.0, label) for label in EDGE_CASE_LABELS])
def test_written_events_round_trip(tmp_path, format, written):
    path = tmp_path / "a.txt"
    path.write_text(format_events(written, format, "=a, b.wav"), "utf-8")
    annotations = read_labels(path, DataOptions()).annotations
    assert [to_event(item) for group in annotations.values() for item in group] == written
    assert set(annotations) <= {"=a, b.wav" if format == "csv" else ""}


@deterministic
@given(st.lists(events, min_size=1, max_size=5), st.sampled_from(",;\t"), st.permutations(range(3)), st.booleans())
def test_table_written_by_csv_module_is_parsed(tmp_path, written, separator, order, quote_all):
    rows = [("Start", "END", "Label"), *((onset, offset, escape_formula(label)) for onset, offset, label, _ in written)]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
        writer.writerows([row[column] for column in order] for row in rows)
    annotations = read_labels(tmp_path / "a.csv", DataOptions()).annotations[""]
    assert [to_event(annotation) for annotation in annotations] == written


TEXT_FRAGMENTS = [
    *'\t\n\r,;|"#\\ -:',
    "1",
    "2.5",
    "1,234",
    "pump",
    "a.wav",
    "onset",
    "offset",
    "label",
    "file",
    "\ufffd",
    "s",
]
TEXT_PREFIXES = ["", "0\t1\tpump\n", "file,onset,offset,label\n", 'ooTextFile "" "TextGrid" 0 1 <exists> ']


@settings(deterministic, max_examples=500)
@given(st.sampled_from(TEXT_PREFIXES), st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=25), st.booleans())
def test_arbitrary_text_gives_valid_annotations_or_error_with_path(tmp_path, prefix, fragments, speculative):
    (tmp_path / "a.txt").write_text(prefix + "".join(fragments), "utf-8")
    try:
        annotations = read_labels(tmp_path / "a.txt", DataOptions(), speculative).annotations
    except UserError as error:
        assert "a.txt" in str(error)
    else:
        assert all(is_valid_annotation(item) for group in annotations.values() for item in group)


@deterministic
@given(labels, labels)
def test_csv_cells_are_escaped_against_formulas(name, label):
    (row,) = csv.DictReader(io.StringIO(format_events([Event(0, 1, label)], "csv", name)))
    assert row["file"][0] not in "=+-@" and row["label"][0] not in "=+-@"
    assert (unescape_formula(row["file"]), unescape_formula(row["label"])) == (name, label)


@deterministic
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6), st.sampled_from("ab"))))
def test_merged_events_cover_same_time_without_overlap(intervals):
    def count_coverage(events):
        counts = np.zeros((2, 26), int)
        for onset, offset, label, _ in events:
            counts["ab".index(label), onset:offset] += 1
        return counts

    original_events = [Event(onset, onset + length, label) for onset, length, label in intervals]
    np.testing.assert_array_equal(
        count_coverage(merge_overlapping_events(original_events)), count_coverage(original_events) > 0
    )


@pytest.mark.parametrize(("format", "separator", "expected_cell"), [("csv", ",", "'=x"), ("raven", "\t", "'=x")])
def test_extra_columns_are_written(format, separator, expected_cell):
    table = format_events([Event(0, 1, "a")], format, "a.wav", extra_columns={"guess": ["=x"], "odds": ["-0.50"]})
    (row,) = csv.DictReader(io.StringIO(table), delimiter=separator)
    assert (row["guess"], row["odds"]) == (expected_cell, "-0.50")


def test_label_file_names_are_unique_for_shared_stems():
    names = get_label_file_names(["a.wav", "A.flac", "b/a.wav", "c.1.wav"], "audacity")
    assert names == ["a.wav.txt", "A.flac.txt", "b/a.txt", "c.1.txt"]


plain_words = (
    st.text("abcé' ", min_size=1, max_size=6).map(normalize_name).filter(lambda word: word.strip("' ") == word != "")
)
milliseconds = st.integers(0, 10**7)
intervals = st.lists(st.tuples(milliseconds, st.integers(1, 10**5), plain_words | st.just("7")), min_size=1, max_size=4)


def format_clock_time(ms):
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1000:06.3f}"


def write_and_parse(path, content):
    path.write_text(content, "utf-8")
    groups = read_labels(path, DataOptions()).annotations.values()
    return [
        (round(1000 * item.onset), round(1000 * (item.offset - item.onset)), item.label)
        for group in groups
        for item in group
    ]


@deterministic
@given(intervals, st.sets(st.integers(0, 2), min_size=1), st.booleans())
def test_elan_export_is_parsed_in_any_time_notation(tmp_path, written, notation_indices, with_duration):
    all_formatters = [format_clock_time, lambda ms: str(ms / 1000), str]
    formatters = [all_formatters[index] for index in sorted(notation_indices)]
    rows = []
    for onset, length, label in written:
        times = [onset, onset + length, length] if with_duration else [onset, onset + length]
        rows.append(["tier", "", *(formatter(time) for time in times for formatter in formatters), label])
    assert write_and_parse(tmp_path / "a.txt", "".join("\t".join(row) + "\n" for row in rows)) == written


@deterministic
@given(intervals)
def test_chronological_textgrid_and_rttm_round_trip(tmp_path, written):
    grid = '"Praat chronological TextGrid text file"\n0 1\n1\n"IntervalTier" "a" 0 1\n'
    grid += "".join(f'1 {onset / 1000} {(onset + length) / 1000}\n"{label}"\n' for onset, length, label in written)
    assert write_and_parse(tmp_path / "a.TextGrid", grid) == written
    written = [(onset, length, label.replace(" ", "_")) for onset, length, label in written]
    turns = "".join(
        f"SPEAKER a 1 {onset / 1000} {length / 1000} <NA> <NA> {label} <NA> <NA>\n" for onset, length, label in written
    )
    assert write_and_parse(tmp_path / "a.rttm", turns) == written


def is_valid_or_rejected(path, content):
    path.write_text(content, "utf-8")
    try:
        annotations = read_labels(path, DataOptions()).annotations
    except UserError as error:
        return path.name in str(error)
    return all(is_valid_annotation(item) for group in annotations.values() for item in group)


HEADERS = [
    "IN FILE,CHANNEL,OFFSET,DURATION,AUTO ID,MANUAL ID\n",
    "name,start_seconds,stop_seconds,channel\n",
    "Audiofilename,Starttime,Endtime,Q\n",
    "file,start_time,end_time,owl\n",
    "file,owl\n",
    "filename,event_labels\n",
    "annotation_id,annotator,id,audio,label\n",
    "Channel,Begin Time (s),End Time (s),Common Name,Confidence,Valid,File Offset (s)\n",
    "Begin Time - msec,End Time - msec,tier\n",
    "tier,,1,2,",
    "SPEAKER a 1 0 1 <NA> <NA> ",
    '"Praat chronological TextGrid text file" 0 1 1 "IntervalTier" "a" 0 1 ',
]
CELLS = ["", "0", "1", "2.5", "-1", "a.wav", "POS", "UNK", "owl", "nan", "[{", "00:00:01:02", '"', "#"]


@settings(deterministic, max_examples=600)
@given(st.sampled_from(HEADERS), st.lists(st.lists(st.sampled_from(CELLS), max_size=7), max_size=3))
def test_arbitrary_rows_give_valid_annotations_or_error_with_path(tmp_path, header, rows):
    content = header + "\n".join(map(",".join, rows))
    assert is_valid_or_rejected(tmp_path / "a.txt", content.replace(",", "\t"))


JSON_KEYS = ["data", "annotations", "predictions", "result", "value", "start", "end", "labels", "choices", "annotation"]
json_values = st.recursive(
    st.sampled_from([None, 1, 2.5, "a.wav", "owl", "[{", float("nan"), 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(JSON_KEYS), inner, max_size=3),
    max_leaves=6,
)


@settings(deterministic, max_examples=200)
@given(json_values, json_values)
def test_arbitrary_json_gives_valid_annotations_or_error_with_path(tmp_path, first, second):
    region = {"start": first, "end": 3, "labels": second}
    for content in (
        first,
        {"data": {"audio": "a.wav"}, "annotations": first, "predictions": second},
        {"data": {"audio": "a.wav"}, "annotations": [{"result": [{"value": region}]}]},
        {"audio": "a.wav", "annotation_id": first, "label": [region]},
        {"annotation": [{"start_time": first, "end_time": 3, "class": second}], "time_exp": second},
    ):
        assert is_valid_or_rejected(tmp_path / "a.json", json.dumps(content))


@settings(deterministic, max_examples=200)
@given(st.lists(st.sampled_from(["", "0", "1", "2", "-1", "x", "inf", "1e308"]), min_size=5, max_size=5))
def test_arbitrary_xml_gives_valid_annotations_or_error_with_path(tmp_path, cells):
    layer = '<sv><model dataset="{}" sampleRate="{}"/><dataset id="1">'
    layer += '<point frame="{}" duration="{}" label="{}"/></dataset></sv>'
    document = (
        '<ANNOTATION_DOCUMENT><TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="{}"/>'
        '<TIME_SLOT TIME_SLOT_ID="2" TIME_VALUE="{}"/>'
        '<TIER><ANNOTATION><A ANNOTATION_ID="1" TIME_SLOT_REF1="{}" TIME_SLOT_REF2="2"/><R ANNOTATION_ID="2" '
        'ANNOTATION_REF="{}"><ANNOTATION_VALUE>{}</ANNOTATION_VALUE></R></ANNOTATION></TIER></ANNOTATION_DOCUMENT>'
    )
    assert all(is_valid_or_rejected(tmp_path / "a.xml", template.format(*cells)) for template in (layer, document))
