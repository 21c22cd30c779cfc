"""Frequency bands of events, as read from label files."""

import json
import pickle
import struct

import pytest

from mdetorch.events import Event
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\n"
BATDETECT_CALL = {"start_time": 2, "end_time": 3, "class": "owl", "low_freq": 100, "high_freq": 300}
SVL_LAYER = (
    '<sv><model sampleRate="1000" dataset="0" subtype="box" units="Hz"/><dataset id="0">'
    '<point frame="2000" duration="1000" value="100" extent="200" label="owl"/></dataset></sv>'
)


def format_raven_table(*boxes):
    return RAVEN_HEADER + "".join("1\tSpectrogram 1\t1\t{}\t{}\t{}\t{}\towl\n".format(*box) for box in boxes)


def load_recording(data):
    return find_recordings(data, DataOptions(), keep_unlabelled=True).recordings[0]


def test_band_and_reason_are_not_tuple_fields_and_survive_copying():
    event = Event(1, 2, "owl").with_band((100, 300)).with_reason("louder")
    assert event == Event(1, 2, "owl") and len(event) == 4 and Event(1, 2, "owl").band is None
    for copy in (pickle.loads(pickle.dumps(event)), event._replace(offset=3), eval(repr(event))):
        assert (copy.band, copy.reason) == ((100, 300), "louder")


@pytest.mark.parametrize(
    ("name", "content", "band"),
    [
        ("a.txt", format_raven_table((2, 3, 100, 300)), (100, 300)),
        ("a.txt", format_raven_table(("2,0", "3,0", "100,5", "300,0")), (100.5, 300)),
        ("a.txt", format_raven_table((2, 3, 100, 200), (2, 3, 250, 300)), (100, 300)),
        ("a.txt", format_raven_table((2, 2.6, 100, 200), (2.5, 3, 250, 300)), (100, 300)),
        ("a.txt", format_raven_table((2, 3, 100, 9000)), (100, 500)),
        ("a.txt", format_raven_table((2, 3, 0, 500)), None),
        ("a.txt", format_raven_table((2, 3, 300, 300)), None),
        ("a.txt", format_raven_table((2, 3, "", "n/a")), None),
        ("a.txt", "2\t3\towl\n\\\t100.000000\t300.000000\n", (100, 300)),
        ("a.txt", "2\t3\towl\n\\\t100.000000\t-1.000000\n", (100, 500)),
        ("a.txt", "2\t3\towl\n\\\t-1.000000\t300.000000\n", (0, 300)),
        ("a.txt", "2\t3\towl\n", None),
        ("a.csv", "t_min,f_min,t_max,f_max,species\n2,100,3,300,owl", (100, 300)),
        ("a.csv", "onset,offset,label,low_khz,high_khz\n2,3,owl,0.1,0.3", (100, 300)),
        ("a.csv", "onset,offset,label,low_freq,high_freq\n2,3,owl,0.1,0.3", None),
        ("a.json", json.dumps({"id": "a.wav", "annotation": [BATDETECT_CALL]}), (100, 300)),
        ("a.svl", SVL_LAYER, (100, 300)),
    ],
)
def test_frequency_limits_become_event_band(write_files, name, content, band):
    (event,) = load_recording(write_files({"a.wav": None, name: content})).events
    assert (event[:3], event.band) == ((2, 3, "owl"), band)


def test_band_is_preserved_for_respelled_and_point_labels(write_files):
    text = "1\t2\towl\n3\t4\tOwl\n\\\t50\t60\n5\t6\towl\n8\t8\towl\n\\\t70\t80\n"
    recording = load_recording(write_files({"a.wav": None, "a.txt": text}))
    assert [event.band for event in recording.events if event.label == "owl"] == [None, (50, 60), None]
    assert [point.band for point in recording.point_labels] == [(70, 80)]


@pytest.mark.parametrize(
    "content", [format_raven_table((2, 3, 100, 300)), "onset,offset,label,low_hz,high_hz\n0.2,0.3,owl,1000,3000"]
)
def test_playback_frequencies_are_scaled_by_time_expansion(write_files, content):
    data = write_files({"a.wav": None, "a.txt": content})
    with (data / "a.wav").open("ab") as file:
        file.write(b"guan" + struct.pack("<I", 6) + b"TE:10\n")
    assert [(event.onset, event.band) for event in load_recording(data).events] == [(0.2, (1000, 3000))]
