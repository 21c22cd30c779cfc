import json
import signal
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import soundfile
import soxr

import mdetorch


@pytest.fixture
def run_on_stdin(start_service, tmp_path):
    """Return a function that runs the service to completion with `content` as its standard input."""

    def run_service(content, *options, **keywords):
        (tmp_path / "input").write_bytes(content)
        return start_service("--input", "-", *options, stdin=tmp_path / "input", **keywords).wait_for_exit()

    return run_service


def test_pipe_events_match_detect(run_on_stdin, detect_offline, samples, monkeypatch):
    monkeypatch.setattr("mdetorch.live.sources.pipes.READ_BYTES", 30_001)  # an odd size splits samples across reads
    upsampled = soxr.resample(samples, 8000, 16000)
    service = run_on_stdin(upsampled.tobytes(), "--rate", 16000)
    assert service.status == 0
    assert service.read_events() == detect_offline(upsampled, 16000)
    start_times = {(record["label"], record["onset"]): record["time"] for record in service.read_records("start")}
    assert start_times == {
        (record["label"], record["onset"]): record["started"] for record in service.read_records("end")
    }
    assert abs(datetime.fromisoformat(min(start_times.values())) - datetime.now(UTC)) < timedelta(minutes=1)
    assert all("input" not in record for record in service.read_records())


def test_stereo_pipe_events_match_detect(run_on_stdin, detect_offline, samples):
    stereo = np.stack([samples, samples // 2])
    assert run_on_stdin(stereo.T.tobytes(), "--channels", 2).read_events() == detect_offline(stereo)


def test_end_of_input_finalizes_open_event(run_on_stdin, open_event_samples):
    assert run_on_stdin(open_event_samples.tobytes()).read_events()[-1][1:] == (
        pytest.approx(5.5, abs=0.1),
        "irregular",
    )


def test_empty_input_writes_no_records(run_on_stdin):
    service = run_on_stdin(b"")
    assert (service.status, service.read_records()) == (0, [])


def test_assumed_sample_rate_is_reported(run_on_stdin):
    assert "assumed" in run_on_stdin(b"").stderr
    assert "assumed" not in run_on_stdin(b"", "--rate", 8000).stderr


def test_wav_file_on_stdin_is_rejected(run_on_stdin, scene):
    service = run_on_stdin((scene / "test/room.wav").read_bytes())
    assert (service.status, service.read_records()) == (2, [])
    assert "-f s16le" in service.stderr


def test_clip_contains_irregular_event_with_margins(run_on_stdin, samples, tmp_path):
    service = run_on_stdin(samples.tobytes(), "--clips", tmp_path / "clips")
    (event,) = service.read_records("end", label="irregular")
    assert event["reason"]
    assert all("reason" not in record for record in service.read_records("end") if record != event)
    (clip,) = service.read_records("clip")
    expected = samples[round((event["onset"] - 2) * 8000) : round((event["offset"] + 2) * 8000)]
    np.testing.assert_array_equal(soundfile.read(clip["path"], dtype="int16")[0], expected)


def test_clip_quota_applies_across_restarts_and_detection_continues(run_on_stdin, samples, tmp_path):
    options = ["--clips", tmp_path / "clips", "--clips-mb", 0.1]
    first = run_on_stdin(samples.tobytes(), *options)
    second = run_on_stdin(samples.tobytes(), *options)
    assert "0.1 MB" in second.read_records("clip")[0]["error"]
    assert [str(path) for path in (tmp_path / "clips").iterdir()] == [first.read_records("clip")[0]["path"]]
    assert second.read_events() == first.read_events()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_service_writes_heartbeats_and_stops_cleanly_on_signal(spawn_service, open_event_samples, signal_number):
    service = spawn_service("--input", "-", "--heartbeat", 0.1, "--timeout", 1000)
    service.process.stdin.write(open_event_samples[:32_000].tobytes())
    (heartbeat, *_) = service.wait_for_records("heartbeat", open=["irregular"], heard=4.0)
    assert heartbeat["up"]
    assert heartbeat["lag"] >= 0
    assert isinstance(heartbeat["score"], float)
    service.process.send_signal(signal_number)
    assert service.process.wait() == 0
    assert "Traceback" not in service.stderr
    assert service.read_events()[-1][1:] == (pytest.approx(4, abs=0.1), "irregular")


def test_stalled_pipe_finalizes_events_and_resumes(start_service, create_fifo, detect_offline, open_event_samples):
    audio = open_event_samples[:32_000]  # small enough for a single write
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, "--timeout", 0.5, "--heartbeat", 0.1)
    with pipe.open("wb", buffering=0) as writer:
        writer.write(audio.tobytes())
        service.wait_for_records("heartbeat", heard=4.0, up=False, open=[])
        assert service.read_events() == detect_offline(audio)
        assert [record["reason"] for record in service.read_records("lost")][-1] == "stalled"
        writer.write(audio.tobytes())
        service.wait_for_records("heartbeat", heard=8.0, up=False)
    assert service.read_records("resumed")
    assert service.read_events() == detect_offline(audio) + detect_offline(audio, time_shift=4)


def test_full_disk_is_reported_and_torn_line_does_not_corrupt_next_run(
    spawn_service, samples, detect_offline, tmp_path
):
    log_path = tmp_path / "log.jsonl"
    log_path.write_text('{"type": "heartbeat"}\n' * 40)
    # A file size limit of 1,024 bytes tears a line as a full disk does.
    service = spawn_service(
        "--input", "-", command_prefix=["bash", "-c", 'ulimit -f 1; exec "$@"', "bash"], stdout_path=log_path
    )
    service.process.communicate(samples.tobytes())
    assert service.process.returncode == 2
    assert f"standard output ({log_path}) cannot be written" in service.stderr
    torn_content = log_path.read_text()
    assert not torn_content.endswith("\n")
    spawn_service("--input", "-", stdout_path=log_path).process.communicate(samples.tobytes())
    records = list(map(json.loads, log_path.read_text().removeprefix(torn_content + "\n").splitlines()))
    assert [
        (record["onset"], record["offset"], record["label"]) for record in records if record["type"] == "end"
    ] == detect_offline(samples)


@pytest.mark.parametrize(("reports_disconnect", "reason"), [(True, "gone"), (False, "stalled")])
def test_disconnected_single_microphone_ends_service(
    start_service, mock_sound_card, detect_offline, open_event_samples, reports_disconnect, reason
):
    mock_sound_card(open_event_samples, reports_disconnect=reports_disconnect)
    service = start_service("--input", 1, "--timeout", 1000 if reports_disconnect else 2).wait_for_exit()
    assert service.status == 1
    assert "mdetorch: Mock microphone" in service.stderr
    assert [record["reason"] for record in service.read_records("lost")][-2:] == ["overflow", reason]
    assert service.read_events() == detect_offline(open_event_samples)


@pytest.mark.parametrize(
    ("default_rate", "supported_rates", "expected_rate"),
    [(4000, [8000], 8000), (7900, [], 7900), (16000, [8000], 16000)],
)
def test_microphone_is_opened_at_model_rate_or_higher_if_supported(
    start_service, mock_sound_card, samples, default_rate, supported_rates, expected_rate
):
    opened_formats = mock_sound_card(samples[:8000], default_rate=default_rate, supported_rates=supported_rates)
    start_service().wait_for_exit()
    assert opened_formats == [(expected_rate, 1)]


def test_missing_microphone_or_library_is_reported(start_service, mock_sound_card, monkeypatch):
    mock_sound_card()
    service = start_service("--input", "plughw:CARD=USB").wait_for_exit()
    assert service.status == 2
    assert "Cannot open plughw:CARD=USB" in service.stderr
    assert "lists the" in service.stderr
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    service = start_service("--input", "USB").wait_for_exit()
    assert service.status == 2
    assert ".[listen]" in service.stderr


def test_default_monitor_events_match_detect(run_on_stdin, detect_offline, samples, monitor_run):
    service = run_on_stdin(np.tile(samples, 5).tobytes(), model=monitor_run)
    assert service.read_events() == detect_offline(np.tile(samples, 5), model=mdetorch.load(monitor_run))
