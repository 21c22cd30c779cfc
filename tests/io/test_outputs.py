import hashlib
import itertools
import json
import multiprocessing
import os
import signal
from unittest.mock import Mock

import pytest

from mdetorch.errors import UserError
from mdetorch.io.job_log import JobLog
from mdetorch.io.outputs import LOG_NAME, OutputDirectory


@pytest.fixture
def audio_path(tmp_path):
    path = tmp_path / "a.wav"
    path.write_bytes(b"audio")
    return path


def test_output_is_done_until_job_or_audio_changes(tmp_path, audio_path):
    def get_status(job_fingerprint):
        return OutputDirectory(tmp_path / "out", job_fingerprint).get_status("x/a.txt", audio_path)

    assert get_status("one") == "todo"
    path = OutputDirectory(tmp_path / "out", "one").write("x/a.txt", audio_path, "events")
    assert path.read_text() == "events"
    assert (get_status("one"), get_status("two")) == ("done", "todo")
    OutputDirectory(tmp_path / "out", "two").write("x/a.txt", audio_path, "events")
    assert (get_status("one"), get_status("two")) == ("todo", "done")
    audio_path.write_bytes(b"longer audio")
    assert get_status("two") == "todo"


def test_audio_that_grew_during_detection_is_not_done(tmp_path, audio_path):
    outputs = OutputDirectory(tmp_path, "job")
    outputs.get_status("a.txt", audio_path)
    audio_path.write_bytes(b"longer audio")
    outputs.write("a.txt", audio_path, "events")
    assert OutputDirectory(tmp_path, "job").get_status("a.txt", audio_path) == "todo"


def test_log_format_is_stable(tmp_path, audio_path):
    os.utime(audio_path, (1, 1))
    outputs = OutputDirectory(tmp_path, "job")
    outputs.get_status("a.txt", audio_path, "context")
    outputs.write("a.txt", audio_path, "events")
    entry = [hashlib.sha256(b"events").hexdigest(), "job", "a.wav", "5 bytes at 1000000000context"]
    assert (tmp_path / ".mdetorch-detect.jsonl").read_text() == f'\n["a.txt", {json.dumps(entry)}]\n["a.txt", null]'


def test_output_of_legacy_job_is_done_until_context_or_audio_changes(tmp_path, audio_path):
    legacy_outputs = OutputDirectory(tmp_path, "legacy")
    legacy_outputs.get_status("a.txt", audio_path, "legacy context")
    legacy_outputs.write("a.txt", audio_path, "events")

    get_legacy_fingerprint = Mock(return_value="legacy")
    outputs = OutputDirectory(tmp_path, "current", get_legacy_fingerprint)
    assert outputs.get_status("a.txt", audio_path, "legacy context") == "done"
    assert outputs.get_status("a.txt", audio_path, "context") == "todo"
    assert outputs.get_status("a.txt", audio_path, "context", lambda: "legacy context") == "done"
    audio_path.write_bytes(b"longer audio")
    assert outputs.get_status("a.txt", audio_path, "legacy context") == "todo"
    get_legacy_fingerprint.assert_called_once()


@pytest.mark.parametrize("legacy_fingerprint", [None, "legacy"])
def test_output_of_unrelated_job_is_not_done(tmp_path, audio_path, legacy_fingerprint):
    OutputDirectory(tmp_path, "unrelated").write("a.txt", audio_path, "events")
    assert OutputDirectory(tmp_path, "current", lambda: legacy_fingerprint).get_status("a.txt", audio_path) == "todo"


def test_legacy_fingerprint_is_not_computed_for_missing_or_current_output(tmp_path, audio_path):
    get_legacy_fingerprint = Mock()
    outputs = OutputDirectory(tmp_path, "current", get_legacy_fingerprint)
    assert outputs.get_status("a.txt", audio_path) == "todo"
    outputs.write("a.txt", audio_path, "events")
    assert outputs.get_status("a.txt", audio_path) == "done"
    get_legacy_fingerprint.assert_not_called()


@pytest.mark.parametrize("previous_texts", [[], ["events"], ["", "events"]])
def test_edited_or_foreign_file_is_kept(tmp_path, audio_path, previous_texts):
    for text in previous_texts:
        OutputDirectory(tmp_path, "job").write("a.txt", audio_path, text)
    (tmp_path / "a.txt").write_text("")
    assert OutputDirectory(tmp_path, "job").get_status("a.txt", audio_path) == "edited"
    with pytest.raises(UserError, match="was kept"):
        OutputDirectory(tmp_path, "job").write("a.txt", audio_path, "new")
    assert (tmp_path / "a.txt").read_text() == ""


def test_output_of_another_recording_with_same_stem_is_kept(tmp_path, audio_path):
    (tmp_path / "a.flac").write_bytes(b"other")
    OutputDirectory(tmp_path, "job").write("a.txt", audio_path, "events")
    with pytest.raises(UserError, match=r"holds the events of .*a\.wav"):
        OutputDirectory(tmp_path, "job").write("a.txt", tmp_path / "a.flac", "new")


@pytest.mark.parametrize("name", ["../a.txt", "x/../../a.txt"])
def test_name_outside_directory_is_rejected(tmp_path, audio_path, name):
    with pytest.raises(UserError, match="outside"):
        OutputDirectory(tmp_path / "out", "job").write(name, audio_path, "events")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("kill_point", "expected_text", "expected_status"), [(0, "old", "todo"), (1, "old", "todo"), (2, "new", "done")]
)
def test_kill_during_write_leaves_a_logged_file(tmp_path, audio_path, kill_point, expected_text, expected_status):
    """There is a kill point before and after each append to the log."""

    def write_until_killed():
        original_append = JobLog.append
        points = itertools.count()

        def kill_if_due():
            if next(points) == kill_point:
                os.kill(os.getpid(), signal.SIGKILL)

        def append_with_kill_points(*arguments, **options):
            kill_if_due()
            original_append(*arguments, **options)
            kill_if_due()

        JobLog.append = append_with_kill_points
        OutputDirectory(tmp_path, "two").write("a.txt", audio_path, "new")

    OutputDirectory(tmp_path, "one").write("a.txt", audio_path, "old")
    with (tmp_path / LOG_NAME).open("ab") as log_file:
        log_file.write(b'\n["b.txt", ["torn')
    process = multiprocessing.get_context("fork").Process(target=write_until_killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert (tmp_path / "a.txt").read_text() == expected_text
    assert OutputDirectory(tmp_path, "two").get_status("a.txt", audio_path) == expected_status
