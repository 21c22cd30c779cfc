import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

import mdetorch
from mdetorch.live import service as live_service


def test_blocked_and_invalid_inputs_do_not_affect_others(
    start_service, create_fifo, detect_offline, samples, open_event_samples, scene
):
    pipes = {name: create_fifo(name) for name in ("room", "pump", "blocked", "invalid_data")}
    service = start_service(*(argument for name, pipe in pipes.items() for argument in ("--input", f"{name}={pipe}")))
    with pipes["blocked"].open("wb", buffering=0) as blocked_writer:
        blocked_writer.write(b"\0")
        pipes["invalid_data"].write_bytes((scene / "test/room.wav").read_bytes()[:1000])
        pipes["room"].write_bytes(samples.tobytes())
        pipes["pump"].write_bytes(open_event_samples.tobytes())
        for name in ("room", "pump"):
            service.wait_for_records("lost", input=name, reason="gone")
        assert "not raw samples" in service.wait_for_records("lost", input="invalid_data", reason="invalid")[0]["error"]
        pipes["invalid_data"].write_bytes(samples.tobytes())
        service.wait_for_records("lost", input="invalid_data", reason="gone")
        assert service.stop().status == 0
    assert service.read_events(input="room") == service.read_events(input="invalid_data") == detect_offline(samples)
    assert service.read_events(input="pump") == detect_offline(open_event_samples)
    assert all("input" in record for record in service.read_records())


def test_named_pipe_accepts_successive_writers_after_being_recreated(
    start_service, create_fifo, detect_offline, samples
):
    pipe = create_fifo("a")
    service = start_service("--input", f"a={pipe}")
    for index in range(2):
        pipe.write_bytes(samples.tobytes())
        service.wait_for_records("end", 5 * (index + 1))
        service.wait_for_records("lost", index + 1, error=f"The writer has closed {pipe}.")
        create_fifo("b").replace(pipe)
    assert service.read_events() == detect_offline(samples) + detect_offline(samples, time_shift=8.5)
    assert len(service.read_records("resumed")) >= 1


def test_inherited_pipe_ends_when_writer_closes(start_service, detect_offline, samples):
    read_descriptor, write_descriptor = os.pipe()
    service = start_service("--input", f"a=/dev/fd/{read_descriptor}")
    with os.fdopen(read_descriptor), os.fdopen(write_descriptor, "wb") as writer:
        writer.write(samples.tobytes())
    assert service.wait_for_exit().status == 0
    assert service.read_events() == detect_offline(samples)


def test_device_channels_are_separate_inputs_in_one_batch(
    start_service, mock_sound_card, detect_offline, samples, monkeypatch
):
    recording = np.stack([samples, samples[::-1], np.roll(samples, 4000)])
    batch_spy = Mock(wraps=live_service.hear_together)
    monkeypatch.setattr(live_service, "hear_together", batch_spy)
    opened_formats = mock_sound_card(recording, recording)
    service = start_service("--input", "left=1", "--input", "right=1#2")
    service.wait_for_records("lost", 2, input="right", reason="gone")
    assert opened_formats == [(8000, 3), (8000, 3)]
    assert {len(call.args[0]) for call in batch_spy.call_args_list} == {2}
    for name, audio in [("left", recording[0]), ("right", recording[2])]:
        assert service.read_events(input=name) == detect_offline(audio) + detect_offline(audio, time_shift=8.5)


def test_config_file_sets_model_and_options_per_input(
    start_service, create_fifo, detect_offline, samples, monitor_run, tmp_path, monkeypatch
):
    shutil.copy(monitor_run / "model.ckpt", tmp_path / "other.ckpt")
    (tmp_path / "site.yaml").write_text(
        "inputs:\n"
        "  01: {source: 'pipe#0', channels: 2}\n"
        "  no: {source: 'pipe#1', channels: 2, model: other.ckpt}\n"
        "  Pumpe Süd: {source: 'pipe#1', channels: 2, model: other.ckpt}\n"
        "  no_beep: {source: 'pipe#0', channels: 2, threshold: {beep: 1000}}\n",
        encoding="utf-8",
    )
    other_monitor = mdetorch.load(monitor_run)
    load_spy = Mock(wraps=mdetorch.load)
    monkeypatch.setattr(mdetorch, "load", load_spy)
    pipe = create_fifo("pipe")
    service = start_service("--config", tmp_path / "site.yaml", "--clips", tmp_path / "clips")
    pipe.write_bytes(np.stack([samples, samples], 1).tobytes())
    service.wait_for_records("lost", input="no_beep", reason="gone")
    assert load_spy.call_count == 3
    assert service.read_events(input="01") == detect_offline(samples)
    assert (
        service.read_events(input="no")
        == service.read_events(input="Pumpe Süd")
        == detect_offline(samples, model=other_monitor)
    )
    assert {label for *_, label in service.read_events(input="no_beep")} == {"hiss", "irregular"}
    assert len(list((tmp_path / "clips").glob("irregular_01_*Z.wav"))) == 1


def test_service_exits_when_last_input_ends(start_service, detect_offline, samples, tmp_path):
    stereo = np.stack([samples, samples // 2])
    (tmp_path / "input").write_bytes(stereo.T.tobytes())
    service = start_service("--input", "a=-#0", "--input=-", "--channels", 2, stdin=tmp_path / "input").wait_for_exit()
    assert service.status == 0
    assert service.read_events(input="a") == detect_offline(samples)
    assert service.read_events(input="input-2") == detect_offline(stereo)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input", "a=-", "--input", "A=-"], "2 inputs are named a"),
        (["--input", "a/+=-"], "is not a valid input name"),
        (["--input", "../a=-"], "is not a valid input name"),
        (["--input", "a="], "has no source"),
        (["--input", "a=-#1"], "has no channel 1"),
        (["--input", "a=./missing"], "no such named pipe or directory"),
        (["--input", f"a={__file__}"], "mdetorch detect"),
        (["--input", "a=.", "--clips", "clips"], "processed again"),
        (["--input", "a=-", "--channels", "0"], "from 1 to 256"),
        (["--input", "a=-", "--alert-on", "bleep"], "a class 'bleep'"),
        ([argument for number in range(1001) for argument in ("--input", f"{number}=-")], "over the limit"),
    ],
)
def test_invalid_options_are_rejected(start_service, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    service = start_service(*options).wait_for_exit()
    assert service.status == 2
    assert message in service.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("inputs:\n  a: '-'\n  a: '-'\n", "line 3: duplicate key"),
        ("inputs:\n  a: {source: '-', rat: 8000}\n", "line 2: unknown key"),
        ("inputs:\n  a: {source: '-', rate: fast}\n", "line 2: rate: invalid int"),
        ("inputs:\n  a: {rate: 8000}\n", "has no source"),
        ("inputs:\n  a: {source: '-', model: none.ckpt}\n", "none.ckpt"),
        ("inputs:\n  a: {source: '-', rate: 8000}\n  b: '-'\n", "the same rate"),
        ("inputs: [a, b]\n", "line 1: lines of the form"),
        ("mqtt: mqtt://me:secret@127.0.0.1: :\n", "line 1: invalid YAML"),
        ("input:\n  a: '-'\n", "The keys here are inputs, mqtt"),
    ],
)
def test_invalid_config_file_is_rejected(start_service, text, message, tmp_path):
    (tmp_path / "site.yaml").write_text(text)
    service = start_service("--config", tmp_path / "site.yaml").wait_for_exit()
    assert service.status == 2
    assert message in service.stderr
    assert "secret" not in service.stderr
