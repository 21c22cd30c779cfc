"""The effect of decisions on label files, checked by what training then reads."""

import errno
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.review.detections import create_rows
from mdetorch.review.label_store import BACKUP_DIRECTORY, ConflictError
from mdetorch.review.session import Decision
from mdetorch.review.spans import TICKS_PER_SECOND

RAVEN_TABLE = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tSpecies\tNotes\r\n"
    "1\tWaveform 1\t1\t1.0\t2.0\t300.5\t900\towl\tfaint\r\n"
    "1\tSpectrogram 1\t1\t1.0\t2.0\t300.5\t900\towl\tfaint\r\n"
    "2\tSpectrogram 1\t1\t3.0\t4.0\t100\t200\tfrog\tloud\r\n"
)
TEXTGRID = '"ooTextFile"\n"TextGrid"\n0\n8.5\n<exists>\n1\n"IntervalTier"\n"t"\n0\n8.5\n2\n1\n2\n"owl"\n3\n4\n"frog"\n'
TABLES = {
    "room.Table.1.selections.txt": RAVEN_TABLE.encode(),
    "room.txt": b"1.0\t2.0\towl\n\\\t300.5\t900\n3.0\t4.0\tfrog\n\\\t100\t200\n",
    "room.csv": 'start;duration;label;note\n1,0;1,0;owl;"300.5; sch\xf6n"\n3,0;1,0;frog;\n'.encode("cp1252"),
    "room.tsv": "onset_ms\toffset_ms\tclass\thz\n1000\t2000\towl\t300.5\n3000\t4000\tfrog\t\n".encode("utf-16"),
    "all.csv": b'file,onset,offset,label,valid,note\nroom.wav,1,2,owl,1,"300.5\nHz"\nroom.wav,3,4,frog,1,\n',
}


def read_training_events(audio_path, **options):
    """Return (onset, offset, label) for each event that training reads for the first recording."""
    recording = find_recordings(audio_path, DataOptions(**options)).recordings[0]
    return [(event.onset, event.offset, event.label) for event in recording.events]


def read_ignored_intervals(audio_path):
    return [(onset, offset) for onset, offset, label in read_training_events(audio_path) if label == "ignore"]


def add_detections(session, *events):
    session.detections.append_rows(0, create_rows([Event(*event) for event in events], "room.wav"))


def save_decision(session, onset, offset, label):
    (current_label,) = session.get_assigned_labels(0, [Event(onset, offset, "")])
    return session.save_decisions([Decision(0, onset, offset, current_label, label)])


def test_training_ignores_undecided_time(open_session, audio_directory):
    session = open_session(audio_directory)
    save_decision(session, 1, 2, "owl")
    save_decision(session, 3, 4, "background")
    ignored_events = [(0, 1, "ignore"), (2, 3, "ignore"), (4, 8.5, "ignore")]
    assert read_training_events(audio_directory) == sorted([(1, 2, "owl"), (3, 4, "background"), *ignored_events])
    assert open_session(audio_directory).get_assigned_labels(0, [Event(1.1, 2, ""), Event(5, 6, "")]) == ["owl", ""]


def test_training_ignores_undecided_detection_under_decided_one(open_session, audio_directory):
    session = open_session(audio_directory)
    add_detections(session, (1, 7, "irregular"), (3, 4, "owl"), (3.2, 3.4, "irregular"))
    save_decision(session, 1, 7, "background")
    save_decision(session, 3.2, 3.4, "background")
    assert session.detections.rows["assigned_label"].tolist() == ["background", "", "background"]
    assert read_ignored_intervals(audio_directory)[1:3] == [(3, 3.2), (3.2001, 4)]
    save_decision(session, 3, 4, "owl")
    expected = [(0, 1, "ignore"), (1, 7, "background"), (3, 4, "owl"), (7, 8.5, "ignore")]
    assert read_training_events(audio_directory) == expected


def test_detections_with_equal_times_are_decided_independently(open_session, audio_directory):
    session = open_session(audio_directory)
    add_detections(session, (1, 2, "owl"), (1, 2, "frog"))
    first_times, second_times = session.detections.rows["span"] / TICKS_PER_SECOND
    save_decision(session, *first_times, "background")
    assert session.detections.rows["assigned_label"].tolist() == ["background", ""]
    save_decision(session, *second_times, "frog")
    assert session.detections.rows["assigned_label"].tolist() == ["background", "frog"]


def test_fully_labelled_recording_stays_fully_labelled(open_session, audio_directory):
    (audio_directory / "room.txt").write_text("1\t5\towl\n")
    session = open_session(audio_directory)
    add_detections(session, (2, 3, "owl"), (6, 7, "frog"))
    save_decision(session, 6, 7, "frog")
    save_decision(session, 2, 3, "frog")
    assert read_training_events(audio_directory) == [(1, 2, "owl"), (2, 3, "frog"), (3, 5, "owl"), (6, 7, "frog")]


def test_deleting_last_region_ignores_whole_recording(open_session, audio_directory):
    (audio_directory / "room.txt").write_text("1\t2\towl\n")
    open_session(audio_directory).edit_event(0, Event(0, 8.5, "reviewed"), None)
    assert (0, 8.5, "ignore") in read_training_events(audio_directory)
    with pytest.raises(UserError, match="Nothing has been reviewed"):
        open_session(audio_directory).check_trainable(needs_background=False)


@pytest.mark.parametrize("file_name", TABLES)
def test_editing_third_party_table_preserves_other_columns(open_session, audio_directory, file_name):
    label_path = audio_directory / file_name
    label_path.write_bytes(TABLES[file_name])
    session = open_session(audio_directory)
    change_ids = [
        save_decision(session, 1, 2, "=tawny, owl"),
        session.edit_event(0, Event(1, 2, "=tawny, owl"), Event(1.25, 2.5, "=tawny, owl")),
        session.edit_event(0, Event(3, 4, "frog"), None),
        save_decision(session, 6, 7, "bat"),
    ]
    assert read_training_events(audio_directory) == [(1.25, 2.5, "=tawny, owl"), (6, 7, "bat")]
    assert {path.name for path in audio_directory.iterdir()} == {BACKUP_DIRECTORY, file_name, "room.wav"}
    assert b"300.5" in label_path.read_bytes().replace(b"\0", b"")
    if label_path.suffix == ".csv":
        assert b"'=tawny" in label_path.read_bytes()
    assert [path.read_bytes() for path in (audio_directory / BACKUP_DIRECTORY).glob("*.*")] == [TABLES[file_name]]
    for change_id in reversed(change_ids):
        session.undo_change(change_id)
    assert label_path.read_bytes() == TABLES[file_name]


def test_rows_added_to_multi_file_raven_table_have_cumulative_times(open_session, audio_directory):
    shutil.copy(audio_directory / "room.wav", audio_directory / "first.wav")
    label_path = audio_directory / "all.selections.txt"
    label_path.write_text(
        "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tAnnotation\n"
        "1\t1\t2\tfirst.wav\t1\towl\n2\t9.5\t10.5\troom.wav\t1\tfrog\n"
    )
    session = open_session(audio_directory)
    session.save_decisions([Decision(recording, 5, 6, "background", "bat") for recording in (0, 1)])
    assert label_path.read_text().splitlines()[3:] == [
        "3\t5.000000\t6.000000\tfirst.wav\t5.000000\tbat",
        "4\t13.500000\t14.500000\troom.wav\t5.000000\tbat",
    ]


def test_textgrid_is_backed_up_and_converted_to_audacity(open_session, audio_directory):
    (audio_directory / "room.TextGrid").write_text(TEXTGRID)
    session = open_session(audio_directory)
    save_decision(session, 6, 7, "bat")
    save_decision(session, 3, 4, "toad")
    assert read_training_events(audio_directory) == [(1, 2, "owl"), (3, 4, "toad"), (6, 7, "bat")]
    assert [path.read_text() for path in (audio_directory / BACKUP_DIRECTORY).glob("*.TextGrid")] == [TEXTGRID]
    assert "room.TextGrid" in session.label_store.conversion_notices[0]


def test_uneditable_shared_table_is_not_modified(open_session, audio_directory):
    shutil.copy(audio_directory / "room.wav", audio_directory / "other.wav")
    table = "file,start,end,owl,frog\nroom.wav,0,4,0,0\nother.wav,0,4,0,0\n"
    (audio_directory / "all.csv").write_text(table)
    with pytest.raises(UserError, match="Cannot write this change"):
        save_decision(open_session(audio_directory / "room.wav"), 6, 7, "bat")
    assert (audio_directory / "all.csv").read_text() == table


def test_single_recording_can_be_labelled_beside_table_of_other_recordings(open_session, audio_directory):
    shutil.copy(audio_directory / "room.wav", audio_directory / "other.wav")
    (audio_directory / "all.csv").write_text("file,start,end,label\nother.wav,1,2,owl\n")
    save_decision(open_session(audio_directory / "room.wav"), 6, 7, "bat")
    assert (6, 7, "bat") in read_training_events(audio_directory / "room.wav")


def test_unverified_predictions_stay_ignored(open_session, audio_directory):
    (audio_directory / "room.csv").write_text("start,end,label,valid\n1,2,owl,1\n3,4,owl,\n5,6,owl,\n")
    session = open_session(audio_directory)
    assert session.get_assigned_labels(0, [Event(3, 4, ""), Event(7, 8, "")]) == ["", "background"]
    save_decision(session, 3, 4, "frog")
    assert read_training_events(audio_directory) == [(1, 2, "owl"), (3, 4, "frog"), (5, 6, "ignore")]


def test_unedited_detect_output_is_not_treated_as_labels(open_session, audio_directory, monitor_run, run_command):
    run_command("detect", monitor_run, audio_directory, "--out", audio_directory)
    detect_output = (audio_directory / "room.txt").read_bytes()
    session = open_session(audio_directory)
    change_id = save_decision(session, 1, 2, "owl")
    assert session.label_store.errors == []
    assert read_training_events(audio_directory) == [(0, 1, "ignore"), (1, 2, "owl"), (2, 8.5, "ignore")]
    session.undo_change(change_id)
    assert (audio_directory / "room.txt").read_bytes() == detect_output


def test_malformed_label_file_is_not_overwritten(open_session, audio_directory):
    content = "1\t2\towl\n5\t4\tfrog\n"
    (audio_directory / "room.txt").write_text(content)
    with pytest.raises(UserError, match="line 2"):
        save_decision(open_session(audio_directory), 6, 7, "bat")
    assert (audio_directory / "room.txt").read_text() == content


def test_concurrent_sessions_detect_conflicts_and_preserve_changes(open_session, audio_directory):
    first_session = open_session(audio_directory)
    second_session = open_session(audio_directory)
    change_id = save_decision(first_session, 1, 2, "owl")
    with pytest.raises(ConflictError):
        second_session.save_decisions([Decision(0, 1, 2, "", "frog")])
    save_decision(second_session, 1, 2, "frog")
    with pytest.raises(ConflictError):
        first_session.undo_change(change_id)
    save_decision(first_session, 3, 4, "bat")
    assert [label for *_, label in read_training_events(audio_directory) if label != "ignore"] == ["frog", "bat"]


def test_read_only_directory_rolls_back_all_recordings(open_session, audio_directory, monkeypatch):
    shutil.copytree(audio_directory, audio_directory / "unwritable")
    original_mkdir = Path.mkdir

    def mock_mkdir(path, *arguments, **options):  # file permissions do not apply to root
        if "unwritable" in path.parts:
            raise OSError(errno.EROFS, "Read-only file system")
        original_mkdir(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", mock_mkdir)
    with pytest.raises(UserError, match="unwritable cannot be written to: Read-only file system"):
        open_session(audio_directory).save_decisions([Decision(recording, 1, 2, "", "owl") for recording in (0, 1)])
    assert list(audio_directory.rglob("*.txt")) == []


def test_labels_use_training_spelling_and_time_unit(open_session, audio_directory):
    session = open_session(audio_directory, time_unit="ms")
    save_decision(session, 1, 2, "Owl")
    assert [session.normalize_label(label) for label in (" owl ", "Background", "a\tb")] == ["Owl", "background", "a b"]
    assert (1, 2, "Owl") in read_training_events(audio_directory, time_unit="ms")


INTERVALS = st.builds(lambda onset, duration: (onset, onset + duration), st.integers(0, 6), st.integers(1, 2))


@settings(max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(INTERVALS, st.sampled_from(["owl", "frog", "background", ""])), max_size=6))
def test_decisions_review_only_their_own_time_and_can_be_undone(open_session, audio_directory, decisions):
    session = open_session(audio_directory)
    add_detections(session, (1, 3, "owl"), (2, 4, "frog"), (0, 7, "irregular"))
    change_ids = []
    for interval, label in decisions:
        change_ids.append(save_decision(session, *interval, label))
        if label:
            assert session.get_assigned_labels(0, [Event(*interval, "")]) == [label]
    assert open_session(audio_directory).get_events(0) == session.get_events(0)
    undecided_seconds = set(range(8)) - {second for interval, _ in decisions for second in range(*interval)}
    if (audio_directory / "room.txt").exists():
        ignored_intervals = read_ignored_intervals(audio_directory)
        for second in undecided_seconds:
            assert any(onset <= second and second + 1 <= offset for onset, offset in ignored_intervals)
    for change_id in reversed(change_ids):
        session.undo_change(change_id)
    assert not (audio_directory / "room.txt").exists()
