import io
import os

import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "card").mkdir()
    return tmp_path / "card"


@pytest.fixture
def watch_directory(start_service, directory, monkeypatch):
    monkeypatch.setattr("mdetorch.live.sources.directories.SCAN_INTERVAL_SECONDS", 0.02)
    return lambda *options: start_service("--input", f"owl={directory}", "--settle", 0.1, "--heartbeat", 0.1, *options)


def encode_wav(audio):
    buffer = io.BytesIO()
    soundfile.write(buffer, audio, 8000, format="WAV")
    return buffer.getvalue()


def write_atomically(path, content):
    path.with_name(".incoming").write_bytes(content)
    path.with_name(".incoming").replace(path)


def test_consecutive_files_are_joined_and_use_recorder_times(
    watch_directory, directory, detect_offline, open_event_samples, samples
):
    (directory / "REC_20240601_220000.wav").write_bytes(encode_wav(open_event_samples[:24_000]))
    (directory / "REC_20240601_220003.wav").write_bytes(encode_wav(open_event_samples[24_000:]))
    (directory / "REC_20240601_230000.wav").write_bytes(encode_wav(samples))
    service = watch_directory()
    expected = detect_offline(open_event_samples) + detect_offline(samples, time_shift=5.5)
    first, *_, last = service.wait_for_records("end", len(expected))
    assert service.read_events() == expected
    assert (first["file"], first["started"][:19]) == ("REC_20240601_220000.wav", "2024-06-01T22:00:00")
    assert (last["file"], last["file_onset"]) == ("REC_20240601_230000.wav", pytest.approx(last["onset"] - 5.5))
    assert last["time"].startswith("2024-06-01T23:00:07")
    assert not last["time"].endswith("Z")


def test_incomplete_file_is_retried_when_it_changes(watch_directory, directory, detect_offline, samples):
    content = encode_wav(samples)
    path = directory / "a.wav"
    path.write_bytes(content[:70_000])
    service = watch_directory()
    assert "truncated" in service.wait_for_records("lost", reason="invalid")[0]["error"]
    write_atomically(path, content)
    service.wait_for_records("end", 5)
    assert service.stop().read_events() == detect_offline(samples)


def test_file_is_not_processed_before_settle_time(watch_directory, directory, samples):
    (directory / "a.wav").write_bytes(encode_wav(samples))
    service = watch_directory("--settle", 1000)
    assert service.wait_for_records("heartbeat", 4)[-1]["heard"] == 0


def test_audio_is_processed_once_across_growth_rename_and_restart(watch_directory, directory, detect_offline, samples):
    write_atomically(directory / "a.wav", encode_wav(samples))
    service = watch_directory()
    service.wait_for_records("end", 5)
    write_atomically(directory / "a.wav", encode_wav(np.tile(samples, 2)))
    service.wait_for_records("end", 10)
    assert service.stop().read_events() == detect_offline(samples) + detect_offline(samples, time_shift=8.5)

    (directory / "a.wav").rename(directory / "b.wav")
    with next(directory.glob(".mdetorch-listen*")).open("a") as log_file:
        log_file.write('["torn')
    write_atomically(directory / "c.wav", encode_wav(samples))
    service = watch_directory()
    service.wait_for_records("end", 5, file="c.wav")
    write_atomically(
        directory / "c.wav", encode_wav(samples[::-1])
    )  # a different recording under a name that was already processed
    service.wait_for_records("heartbeat", heard=17.0)
    assert service.stop().read_events() == detect_offline(samples) + detect_offline(samples[::-1], time_shift=8.5)


def test_invalid_and_skipped_files_are_reported_and_others_processed(
    watch_directory, directory, detect_offline, samples
):
    (directory / "a.wav").write_bytes(b"not audio")
    (directory / "a.w4v").write_bytes(b"?")
    (directory / os.fsdecode(b"b\xff.wav")).write_bytes(encode_wav(samples))
    service = watch_directory("--timeout", 0.5)
    service.wait_for_records("end", 5)
    service.wait_for_records("heartbeat", heard=8.5, up=False)
    assert service.read_events() == detect_offline(samples)
    assert service.read_records("lost")[-1]["reason"] == "stalled"
    (loss,) = service.read_records("lost", reason="invalid")
    (warning,) = service.read_records("warning")
    assert "a.wav" in loss["error"]
    assert "a.w4v" in warning["message"]


def test_audio_is_processed_once_if_directory_is_read_only_and_disappears(
    watch_directory, directory, samples, monkeypatch
):
    def fail_write(path, content):
        raise UserError("read-only")

    monkeypatch.setattr("mdetorch.io.job_log.write_bytes", fail_write)
    write_atomically(directory / "a.wav", encode_wav(samples))
    service = watch_directory()
    assert "processed again" in service.wait_for_records("warning")[0]["message"]
    moved_directory = directory.rename(directory.with_name("moved"))
    service.wait_for_records("lost")
    write_atomically(moved_directory / "b.wav", encode_wav(samples))
    moved_directory.rename(directory)
    service.wait_for_records("end", 5, file="b.wav")
    assert len(service.stop().read_events()) == 10
    assert len(service.read_records("warning")) == 1


def test_timezone_resolves_repeated_hour_only_for_consecutive_file(watch_directory, directory, samples):
    content = encode_wav(samples[:64_000])
    for name in ("REC_20241027_015952.wav", "REC_20241027_020000.wav", "REC_20241027_023000.wav"):
        (directory / name).write_bytes(content)
    service = watch_directory("--timezone", "Europe/Berlin")
    last = service.wait_for_records("end", 4, file="REC_20241027_023000.wav")[0]
    joined = service.read_records("end", file="REC_20241027_020000.wav")[0]
    assert joined["time"].startswith("2024-10-27T00:00:0")
    assert joined["time"].endswith("Z")
    assert last["time"].startswith("2024-10-27T02:30:0")
    assert not last["time"].endswith("Z")
    assert ["REC_20241027_023000.wav" in warning["message"] for warning in service.read_records("warning")] == [True]
