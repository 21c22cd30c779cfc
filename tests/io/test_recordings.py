"""`find_recordings`: matching label files to recordings, validation, and exclusion of detector output."""

import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.labels.writers import format_events
from mdetorch.io.options import DataOptions
from mdetorch.io.outputs import OutputDirectory
from mdetorch.io.recordings import find_recordings

AUDIO = None  # `write_files` writes 10 s of audio for this value
PUMP_LABEL = "1\t2\tpump\n"
PUMP_EVENTS = [(1, 2, "pump")]
RAVEN_HEADER = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tAnnotation"


def load_events(data, known_labels=(), **options):
    corpus = find_recordings(data, DataOptions(**options), known_labels)
    return {
        recording.name: [(event.onset, event.offset, event.label) for event in recording.events]
        for recording in corpus.recordings
    }


@pytest.mark.parametrize(
    "name",
    ["é.1.txt", "É.1.TXT", "e\u0301.1_labels.txt", "é.1.wav.csv", "é.1.Table.1.selections.txt", "labels/é.1.txt.txt"],
)
def test_label_file_name_variants_match_recording(write_files, name):
    assert load_events(write_files({"é.1.WAV": AUDIO, name: PUMP_LABEL})) == {"é.1.WAV": PUMP_EVENTS}


def test_label_directory_mirrors_audio_directory(write_files):
    write_files({"a, b=/x/n.wav": AUDIO, "a, b=/y/n.wav": AUDIO, "marks/x/n.txt": PUMP_LABEL, "marks/y/n.txt": ""})
    assert load_events("a, b=", labels="marks") == {"x/n.wav": PUMP_EVENTS, "y/n.wav": []}


def test_data_may_be_single_recording(write_files):
    table = "file,onset,offset,label\nb.wav,1,2,pump\nc.wav,3,4,fan\n"
    write_files({"a.wav": AUDIO, "b.wav": AUDIO, "c.wav": AUDIO, "a.txt": PUMP_LABEL, "mine.txt": PUMP_LABEL})
    assert load_events("a.wav") == load_events("a.txt") == {"a.wav": PUMP_EVENTS}
    assert load_events("b.wav", labels="mine.txt") == {"b.wav": PUMP_EVENTS}
    write_files({"all.csv": table})
    assert load_events("b.wav") == {"b.wav": PUMP_EVENTS}


@pytest.mark.parametrize("cell", ["x/a.wav", "x\\a.wav", "a.wav", "A", "a.flac", "C:\\old\\x\\a.wav", "./x/a.wav"])
def test_table_labels_multiple_recordings(write_files, cell):
    table = f"file,onset,offset,label\n{cell},1,2,pump\nb.wav,,,\n"
    data = write_files({"x/a.wav": AUDIO, "b.wav": AUDIO, "c.wav": AUDIO, "all.csv": table})
    assert load_events(data) == load_events("all.csv") == {"b.wav": [], "x/a.wav": PUMP_EVENTS}


def test_table_may_be_outside_audio_directory(write_files):
    write_files(
        {"audio/a.wav": AUDIO, "meta/up.tsv": "../audio/a.wav\t1\t2\tpump", "meta/bare.tsv": "a.wav\t1\t2\tpump"}
    )
    assert load_events("meta/up.tsv") == {"audio/a.wav": PUMP_EVENTS}
    assert load_events("audio", labels="meta/bare.tsv") == {"a.wav": PUMP_EVENTS}


def test_first_column_without_file_names_falls_back_to_label_file_name(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "/m/01\t1\t2\tpump\n/m/02\t3\t4\tfan\n"})
    assert load_events(data) == {"a.wav": [*PUMP_EVENTS, (3, 4, "fan")]}


def test_raven_views_are_deduplicated_and_numbered_tables_are_combined(write_files):
    views = f"{RAVEN_HEADER}\n1\tWaveform 1\t1\t2\tpump\n1\tSpectrogram 1\t1\t2\tpump\n"
    second = f"{RAVEN_HEADER}\n1\tSpectrogram 1\t3\t4\tfan\n"
    data = write_files({"a.wav": AUDIO, "a.Table.1.selections.txt": views, "a.Table.2.selections.txt": second})
    assert load_events(data) == {"a.wav": [*PUMP_EVENTS, (3, 4, "fan")]}


def test_raven_selection_continues_into_next_recording(write_files):
    table = (
        f"{RAVEN_HEADER}\tBegin File\tEnd File\tFile Offset (s)\n"
        "1\tSpectrogram 1\t8\t13\tfan\ta.wav\tb.wav\t8\n2\tSpectrogram 1\t11\t12\tpump\tb.wav\tb.wav\t1\n"
    )
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO, "a.Table.1.selections.txt": table})
    assert load_events(data) == {"a.wav": [(8, 10, "fan")], "b.wav": [(0, 3, "fan"), *PUMP_EVENTS]}


def test_unrelated_files_are_skipped_and_unlabelled_recordings_are_reported(write_files):
    unrelated_files = {
        "README.txt": "16000 16 bit\n",
        "about.txt": b"Enregistr\xe9 en\n2024 10 05\nau bord du lac\npar nous\n",
        "info.txt": "Each row has a start and end and a label\nin that order\n",
        "weather.csv": "temperature,humidity,wind\n12.5,80,3\n",
        "schedule.csv": "start,end\n2024-05-01 05:00,2024-05-01 06:00\n",
        "SM4_Summary.txt": "DATE,TIME,LAT,,LON\n2021-May-01,05:00:00,40.1,N,79.2\n",
        "._a.txt": b"\0\5",
    }
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO, **unrelated_files})
    assert load_events(data) == {"a.wav": [], "b.wav": []}
    write_files({"a.txt": PUMP_LABEL + "3\t3\tclick\n", "labels.txt": "pump\nfan\n"})
    write_files({"about_labels.txt": "They were made from start to end in one day\nby two people\n"})
    assert load_events(data) == {"a.wav": [*PUMP_EVENTS, (2.75, 3.25, "ignore")]}
    summary = find_recordings(data, DataOptions()).format_summary()
    assert all(part in summary for part in ("1 recording, 0.2 minutes", "pump", "b.wav", "weather.csv", "1 point"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"typo.txt": PUMP_LABEL}, r"typo\.txt matches no recording"),
        ({"x/n.wav": AUDIO, "y/m.wav": AUDIO, "y/n.txt": PUMP_LABEL}, r"n\.txt matches no recording"),
        ({"x/n.wav": AUDIO, "labels/y/n.txt": PUMP_LABEL}, r"n\.txt matches no recording"),
        ({"x/n.wav": AUDIO, "t.csv": "y/n.wav,1,2,pump"}, r"t\.csv, line 1: 'y/n.wav' matches no recording"),
        ({"t.csv": "x/a.wav,1,2,pump\ny/a.wav,1,2,pump"}, "cannot both be"),
        ({"t.csv": "file,start,end,label\na.wav,1,2,pump\n,3,4,pump"}, "line 3: the row names no recording"),
        ({"a.flac": AUDIO, "a.txt": PUMP_LABEL}, r"may refer to .*a\.flac or .*a\.wav"),
        ({"a.txt": PUMP_LABEL, "a.csv": "1,3,pump"}, "differently"),
        ({"a.txt": "the pump ran"}, r"a\.txt, line 1: no event"),
        ({"a.txt": "it ran from start to end"}, r"a\.txt, line 1: no event"),
        ({"a.txt": "1\t1\tclick"}, r"a\.txt, line 1: every label .* is a point label"),
        ({"a.txt": PUMP_LABEL + "3000\t4000\tpump"}, r"a\.txt, line 2: .*data\.time_unit"),
        ({"a.txt": "1\t2\tA\n3\t4\ta"}, r"a and A.*data\.case_sensitive"),
        ({"a.txt": "".join(f"1\t2\tclass {index}\n" for index in range(1001))}, "1,001 classes is over the limit"),
        ({"a.txt": f"{RAVEN_HEADER}\tBegin File\n1\tS\t1\t2\tx\ta.wav\n2\tS\t3\t4\tx\tb.wav"}, "File Offset"),
        ({"a.txt": f"{RAVEN_HEADER}\tFile Offset (s)\n1\tS\t6\t7\tx\t1"}, "Begin File"),
        ({"labels.csv": "one,two\nx,y"}, r"labels\.csv, line 1: no event"),
        ({"events.xlsx": b"PK"}, r"events\.xlsx is not in a supported label format"),
        ({"clips.csv": "path,label\na.wav,pump"}, "task=classify"),
    ],
)
def test_invalid_or_ambiguous_labels_raise_error(write_files, files, message):
    with pytest.raises(UserError, match=message):
        load_events(write_files({"a.wav": AUDIO, **files}))


def test_errors_of_all_files_are_raised_together(write_files):
    data = write_files(
        {"a.wav": AUDIO, "a.txt": "2\t1\tx", "b.wav": "text", "b.txt": "", "c.txt": PUMP_LABEL, "d.txt": ""}
    )
    soundfile.write(data / "d.wav", [np.nan], 1000, subtype="FLOAT")
    with pytest.raises(UserError, match=r"a\.txt, line 1.*\n.*c\.txt matches no.*\n.*b\.wav is.*\n.*d\.wav has .*NaN"):
        load_events(data)


def test_time_unit_comes_from_heading_or_option(write_files):
    data = write_files({"a.wav": AUDIO, "a.csv": "start_ms,duration_ms,label\n1000,1000,pump"})
    assert load_events(data) == {"a.wav": PUMP_EVENTS}
    write_files({"a.csv": "start_seconds,stop_seconds,name\n1000,2000,pump"})
    assert load_events(data, time_unit="ms") == load_events(data, time_unit="samples") == {"a.wav": PUMP_EVENTS}


def test_spelling_variants_are_one_class_and_overlaps_are_merged(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "2\t4\tPump\n1\t3\tpump \n4\t5\tpump\n9\t10.2\tpump.\n6\t7\tIGNORE"})
    assert load_events(data) == {"a.wav": [(1, 4, "pump"), (4, 5, "pump"), (6, 7, "ignore"), (9, 10, "pump")]}
    assert load_events(data, known_labels=["PUMP"])["a.wav"][0] == (1, 4, "PUMP")


def test_case_sensitivity_controls_single_letter_labels(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "1\t2\tA\n3\t4\ta"})
    assert (
        load_events(data, case_sensitive=True)
        == load_events(data, known_labels=["A", "a"])
        == {"a.wav": [(1, 2, "A"), (3, 4, "a")]}
    )
    assert load_events(data, case_sensitive=False) == {"a.wav": [(1, 2, "a"), (3, 4, "a")]}


def test_time_outside_reviewed_intervals_is_ignored(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "0\t3\treviewed\n5\t6\tReviewed\n7\t8\tpump\n" + PUMP_LABEL})
    assert load_events(data) == {"a.wav": [*PUMP_EVENTS, (3, 5, "ignore"), (6, 10, "ignore")]}


@pytest.mark.parametrize("output_directory", [".", "output"])
def test_detect_output_is_used_only_after_editing(write_files, output_directory):
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO})
    for name in "ab":
        text = format_events([Event(3, 4, "fan")], "audacity", f"{name}.wav")
        OutputDirectory(data / output_directory, "job").write(f"{name}.txt", data / f"{name}.wav", text)
    with pytest.raises(UserError, match=r"data\.use_detections"):
        load_events(data)
    write_files({f"{output_directory}/a.txt": PUMP_LABEL})
    assert load_events(data) == load_events(data, labels=output_directory) == {"a.wav": PUMP_EVENTS}
    assert load_events(data, use_detections=True) == {"a.wav": PUMP_EVENTS, "b.wav": [(3, 4, "fan")]}


def test_unedited_output_is_reported_once_and_accepted_with_reviewed_label(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": PUMP_LABEL, "b.wav": AUDIO})
    output_path = OutputDirectory(data, "job").write("b.txt", data / "b.wav", "3\t4\tfan\n")
    corpus = find_recordings(data, DataOptions())
    (excluded,) = corpus.excluded
    assert excluded.name == "b.wav"
    assert "unedited" in excluded.reason
    assert "`reviewed`" in excluded.reason
    assert not corpus.notes
    output_path.write_text(output_path.read_text() + f"0\t{corpus.recordings[0].duration}\treviewed\n")
    assert load_events(data)["b.wav"] == [(3, 4, "fan")]


def test_renamed_detect_output_is_not_used_as_labels(write_files):
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO, "c.wav": AUDIO, "b.txt": PUMP_LABEL, "c_labels.txt": ""})
    outputs = OutputDirectory(data, "job")
    outputs.write("c.txt", data / "c.wav", "")
    outputs.write("a.txt", data / "a.wav", "3.000000\t4.000000\tfan\n").rename(data / "a_labels.txt")
    assert load_events(data) == {"b.wav": PUMP_EVENTS, "c.wav": []}


@pytest.mark.parametrize(("output_directory", "data_path"), [(".", "."), (".", "site"), ("output", ".")])
def test_moved_detect_output_is_not_used_as_labels(write_files, output_directory, data_path):
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO, "site/c.wav": AUDIO})
    for name, text in [("a", "3.000000\t4.000000\tfan\n"), ("b", "")]:
        OutputDirectory(data / output_directory, "job").write(f"{name}.txt", data / f"{name}.wav", text).rename(
            f"site/{name}.txt"
        )
        (data / f"{name}.wav").rename(f"site/{name}.wav")
    with pytest.raises(UserError, match="unedited output of detect"):
        load_events(data_path)
    write_files({"site/c.txt": PUMP_LABEL})
    assert list(load_events(data_path).values()) == [PUMP_EVENTS]


def test_detect_stdout_table_is_used_only_when_passed_explicitly(write_files):
    printed = format_events([Event(3, 4, "fan")], "csv", "a.wav")
    data = write_files({"a.wav": AUDIO, "a.txt": PUMP_LABEL, "printed.csv": printed})
    assert load_events(data) == {"a.wav": PUMP_EVENTS}
    assert load_events(data, labels="printed.csv") == {"a.wav": [(3, 4, "fan")]}


def test_summary_counts_empty_label_files_separately(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": PUMP_LABEL, "b.wav": AUDIO, "b.txt": ""})
    summary = find_recordings(data, DataOptions()).format_summary()
    assert "Format of 1 label file: Audacity labels\n1 label file has no events\n" in summary
    write_files({"c.wav": AUDIO, "c.txt": ""})
    assert "2 label files have no events" in find_recordings(data, DataOptions()).format_summary()
