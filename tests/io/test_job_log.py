import pytest

from mdetorch.io.job_log import JobLog


def test_missing_log_has_no_records(tmp_path):
    assert list(JobLog(tmp_path / "log.jsonl").read_records()) == []


def test_truncation_at_any_byte_loses_only_the_torn_record(tmp_path):
    log = JobLog(tmp_path / "log.jsonl")
    log.append(["first", 1])
    intact_size = log.path.stat().st_size
    log.append(["torn", [2, "é"]], sync=True)
    content = log.path.read_bytes()
    for size in range(intact_size, len(content)):
        log.path.write_bytes(content[:size])
        log.append(["last", None])
        assert list(log.read_records()) == [["first", 1], ["last", None]]


def test_lines_that_are_not_json_arrays_are_skipped(tmp_path):
    log = JobLog(tmp_path / "log.jsonl")
    log.path.write_bytes(b'\0\0\0\0\n\xff\xfe\xfd\n12\n{"a": 1}\n\n["a", 1]\r\n')
    assert list(log.read_records()) == [["a", 1]]


@pytest.mark.parametrize(
    ("trailing_newline", "expected"), [(False, b'\n["a", 1]\n["b", 2]'), (True, b'["a", 1]\n["b", 2]\n')]
)
def test_rewrite_and_append_use_the_stored_format(tmp_path, trailing_newline, expected):
    log = JobLog(tmp_path / "log.jsonl", trailing_newline)
    log.path.write_bytes(b'["torn')
    log.rewrite([["a", 1]])
    log.append(["b", 2])
    assert log.path.read_bytes() == expected
    assert list(log.read_records()) == [["a", 1], ["b", 2]]
