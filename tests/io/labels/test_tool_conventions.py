"""Conventions of annotation tools and detectors that determine which time is an event, background or ignored."""

import json

import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.labels.writers import format_events
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

AUDIO = None  # `write_files` writes 10 s of audio for this value
OWL_LABEL = "1\t2\towl\n"
OWL_EVENTS = [(1, 2, "owl")]
ALL_IGNORED = [(0, 10, "ignore")]
BIRDNET_HEADER = "Start (s),End (s),Scientific name,Common name,Confidence,File\n"
RAVEN_HEADER = "Selection\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tAnnotation\tEnd File\n"


def load_events(data, **options):
    corpus = find_recordings(data, DataOptions(**options))
    return {recording.path.stem: [event[:3] for event in recording.events] for recording in corpus.recordings}


def write_stereo(path):
    soundfile.write(path, np.zeros((10_000, 2)), 1000)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.BirdNET.results.txt", ""),
        ("a.BirdNET.results.csv", BIRDNET_HEADER),
        ("a.csv", BIRDNET_HEADER),
        ("BirdNET_CombinedTable.csv", BIRDNET_HEADER),
        ("a.BirdNET.selection.table.txt", "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\tConfidence\n"),
        ("a.wav.csv", "id,det_prob,start_time,end_time,class,class_prob\n"),
        ("id.csv", "INDIR,FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,AUTO ID,MANUAL ID\n"),
    ],
)
def test_empty_detector_output_is_not_background(write_files, name, content):
    data = write_files({"a.wav": AUDIO, name: content})
    with pytest.raises(UserError, match="unreviewed detector output"):
        load_events(data)
    assert load_events(data, use_detections=True) == {"a": []}
    assert load_events(write_files({"b.wav": AUDIO, "b.txt": OWL_LABEL})) == {"b": OWL_EVENTS}


def write_sequence(write_files, rows, names="abc"):
    table = RAVEN_HEADER + "".join("\t".join([str(number), *row.split()]) + "\n" for number, row in enumerate(rows, 1))
    return write_files({"all.selections.txt": table, **{f"{name}.wav": AUDIO for name in names}})


@pytest.mark.parametrize("end_file", ["", "take11.wav"])
def test_raven_selection_covers_recordings_without_rows(write_files, end_file):
    data = write_sequence(write_files, [f"1 8 22 take9.wav 8 pump {end_file}"], ["take9", "take10", "take11", "take12"])
    assert load_events(data) == {"take9": [(8, 10, "pump")], "take10": [(0, 10, "pump")], "take11": [(0, 2, "pump")]}


def test_raven_times_take_precedence_over_name_order(write_files):
    data = write_sequence(write_files, ["1 8 12.5 a.wav 8 pump", "1 15 16 c.wav 5 knock"])
    assert load_events(data) == {"a": [(8, 10, "pump")], "c": [(0, 2.5, "pump"), (5, 6, "knock")]}


def test_single_recording_uses_raven_table_of_its_sequence(write_files):
    data = write_sequence(write_files, ["1 8 12 a.wav 8 pump b.wav"])
    (data / "all.selections.txt").rename(data / "a.Table.1.selections.txt")
    assert load_events(data / "b.wav") == {"b": [(0, 2, "pump")]}


def test_raven_end_file_takes_precedence_over_name_order(write_files):
    data = write_sequence(write_files, ["1 8 12 a.wav 8 pump c.wav"])
    assert load_events(data) == {"a": [(8, 10, "pump")], "c": [(0, 2, "pump")]}


def test_raven_selection_without_following_recording_is_rejected(write_files):
    with pytest.raises(UserError, match=r"line 2: the selection ends 5 s after the end of .*a\.wav"):
        load_events(write_sequence(write_files, ["1 8 15 a.wav 8 pump"], "a"))


def test_continued_raven_selection_keeps_its_channel(write_files):
    data = write_sequence(write_files, ["2 8 12 a.wav 8 pump", "1 11 12 b.wav 1 owl"], "")
    write_stereo(data / "a.wav")
    write_stereo(data / "b.wav")
    assert load_events(data, channel=0) == {"a": [], "b": OWL_EVENTS}


@pytest.mark.parametrize("label", ["=1+1", "+x", "-x", "@x", '"=1" x'])
def test_formula_label_in_raven_output_stays_text(write_files, label):
    table = format_events([Event(1, 2, label)], "raven", "a.wav")
    assert table.splitlines()[1].split("\t")[7].startswith(("'", '"""'))
    assert load_events(write_files({"a.wav": AUDIO, "a.txt": table})) == {"a": [(1, 2, label)]}


def write_label_studio(write_files, entries):
    return write_files({"a.wav": AUDIO, "b.wav": AUDIO, "export.json": json.dumps(entries)})


@pytest.mark.parametrize(
    ("value", "expected_events", "expected_weak_labels"),
    [
        ({"taxonomy": [["Birds"], ["Birds", "owl"], ["frog"]]}, ALL_IGNORED, ["frog", "owl"]),
        ({"choices": [["Birds", "owl"]]}, ALL_IGNORED, ["owl"]),
        ({"start": 1, "end": 2, "taxonomy": [["Birds", "owl"]]}, OWL_EVENTS, []),
        ({"text": ["an owl"]}, ALL_IGNORED, []),
        ({"rating": 3}, ALL_IGNORED, []),
    ],
)
def test_annotated_label_studio_task_is_not_background(write_files, value, expected_events, expected_weak_labels):
    values = {"a.wav": {"start": 1, "end": 2, "labels": ["owl"]}, "b.wav": value}
    tasks = [{"data": {"audio": name}, "annotations": [{"result": [{"value": values[name]}]}]} for name in values]
    recording = find_recordings(write_label_studio(write_files, tasks), DataOptions()).recordings[1]
    assert [event[:3] for event in recording.events] == expected_events
    assert [event.label for event in recording.weak_labels] == expected_weak_labels


@pytest.mark.parametrize("cell", ["owl", {"choices": ["owl", "frog"]}, [{"taxonomy": [["Birds", "owl"]]}]])
def test_choice_in_flat_label_studio_export_is_not_background(write_files, cell):
    entries = [
        {"audio": "a.wav", "annotation_id": 1, "label": [{"start": 1, "end": 2, "labels": ["owl"]}]},
        {"audio": "b.wav", "annotation_id": 2, "species": cell},
    ]
    assert load_events(write_label_studio(write_files, entries)) == {"a": OWL_EVENTS, "b": ALL_IGNORED}


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Temps de départ - ss.msec|temps de fin - ss.msec|Durée - ss.msec", "1.0|3.5|2.5"),
        ("Begin Time - ss.msec|Duration - ss.msec", "1|2.5"),
        ("Endzeit - msec|Dauer - msec", "3500|2500"),
        (
            "Begintijd - uu:mm:ss.ms|Begintijd - PAL|Duur - uu:mm:ss.ms|Duur - PAL",
            "0:00:01.0|0:0:1:0|0:00:02.5|0:0:2:12",
        ),
        ("開始時間 - ミリ秒|終了時間 - ミリ秒", "1000|3500"),
        ("Начало - ss.msec|Конец - ss.msec|Длительность - ss.msec", "1.0|3.5|2.5"),
    ],
)
def test_elan_header_is_parsed_in_any_language_and_column_selection(write_files, headings, cells):
    table = f"{headings}|chant|Fichier\n{cells}|owl|a.eaf\n".replace("|", "\t")
    assert load_events(write_files({"a.wav": AUDIO, "a.txt": table})) == {"a": [(1, 3.5, "owl")]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("Tiempo inicial - ss.mseg\tTiempo final - ss.mseg\tx\ty\n1.0\t2.0\towl\tfrog\n", r"data\.tier"),
        ("Начало - ss.msec\tКонец - ss.msec\tx\n1.0\t2.0\towl\n", "Export the begin time, end time and duration"),
    ],
)
def test_ambiguous_elan_header_is_rejected(write_files, table, message):
    with pytest.raises(UserError, match=message):
        load_events(write_files({"a.wav": AUDIO, "a.txt": table}))


@pytest.mark.parametrize("uem_name", ["a.uem", "uem/all.uem"])
def test_rttm_channel_and_uem_restrict_events(write_files, uem_name):
    rows = ["1 1 1 <NA> <NA> left", "2 4 1 <NA> <NA> right", "1 8 1 <NA> <NA> left"]
    rttm = "".join(f"SPEAKER a {row} <NA> <NA>\n" for row in rows)
    data = write_files({"a.rttm": rttm, uem_name: ";; scored\na 1 0 6\na 2 3 99\nother 1 0 1\n"})
    write_stereo(data / "a.wav")
    assert load_events(data, channel=0) == {"a": [(1, 2, "left"), (6, 10, "ignore")]}
    assert load_events(data / "a.wav", channel=1, labels=str(data)) == {"a": [(0, 3, "ignore"), (4, 5, "right")]}


def test_uem_next_to_explicit_rttm_is_applied(write_files):
    data = write_files({"a.wav": AUDIO, "dev.rttm": "SPEAKER a 1 1 1 <NA> <NA> owl <NA>", "dev.uem": "a 1 0 6"})
    assert load_events(data / "dev.rttm") == {"a": [*OWL_EVENTS, (6, 10, "ignore")]}


def test_das_proposals_are_predictions(write_files):
    table = "name,start_seconds,stop_seconds\nsine,1,2\nsine_proposals,4,5\npulse_proposals,7,7\n"
    data = write_files({"a.wav": AUDIO, "a_annotations.csv": table})
    assert load_events(data) == {"a": [(1, 2, "sine"), (4, 5, "ignore"), (6.75, 7.25, "ignore")]}
    assert (4, 5, "sine") in load_events(data, use_detections=True)["a"]


RECORDER_FILES = {
    "a.CSV": "PPS_NUMBER,AUDIOMOTH_TIME,SAMPLES,TOTAL_SAMPLES,LAT_DEG\n0,2024-06-01T22:00:00.000,0,0,51\n",
    "a.tsv": "time\ttemperature\n0\t12.5\n",
    "a.accel.csv": "unix time,X,Y,Z\n1717279200,1,2,3\n",
    "a.gpx": "<gpx/>",
    "a_A_Summary.txt": "DATE,TIME,LAT,,LON,,POWER(V),TEMP(C)\n2024-Jun-01,22:00:00,45.1,n,64.2,w,6.5,24.5\n",
    "logfile_01_SD1.txt": b"01/06/2024 22:00:00 Name: \xfe\xe9\n",
    "Reclog.csv": "Recording log\nDate,Time,Filename\n01/06/2024,22:00:00,a.wav\n",
}


@pytest.mark.parametrize("name", RECORDER_FILES)
def test_recorder_file_is_skipped_and_named(write_files, name):
    data = write_files({"a.wav": AUDIO, name: RECORDER_FILES[name]})
    assert find_recordings(data, DataOptions()).notes == [f"Skipped (log, settings or sensor file): {name}."]
    assert load_events(write_files({"a.txt": OWL_LABEL})) == {"a": OWL_EVENTS}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.txt", "1\t2\tbattery\n"),
        ("site_summary.txt", "file,onset,offset,label,lat,lon\nlog.wav,1,2,battery,51,1\n"),
    ],
)
def test_labels_that_resemble_recorder_file_are_read(write_files, name, content):
    assert load_events(write_files({"log.wav": AUDIO, name: content})) == {"log": [(1, 2, "battery")]}
