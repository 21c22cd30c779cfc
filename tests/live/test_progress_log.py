from mdetorch.io.file_identity import FileVersion
from mdetorch.live.sources.progress_log import FileProgress, ProgressLog


def test_stored_format_is_read_and_written(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'["a.wav", null, 10, 7]\n["a.wav", [44, 123], 20, 7]\n["b.wav", [4')
    log = ProgressLog(path)
    assert log.files == {"a.wav": FileProgress(FileVersion(44, 123), 20, 7)}
    for sample_count in (5, 6):
        log.files["b.wav"] = FileProgress(None, sample_count, 9)
        log.save_progress("b.wav")
    assert path.read_bytes() == b'["a.wav", [44, 123], 20, 7]\n["b.wav", null, 5, 9]\n["b.wav", null, 6, 9]\n'


def test_log_size_is_bounded_by_compaction(tmp_path):
    log = ProgressLog(tmp_path / "log.jsonl")
    for sample_count in range(20):
        log.files["a.wav"] = FileProgress(None, sample_count, 0)
        log.save_progress("a.wav")
        assert len(list(log.log.read_records())) <= 3
    assert ProgressLog(tmp_path / "log.jsonl").files == log.files
