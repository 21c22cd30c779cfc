"""Fixtures that run the service in a thread or a subprocess, with audio sources and alert receivers on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.publish import single
from prometheus_client.parser import text_string_to_metric_families

import mdetorch
from mdetorch.cli.main import main

TIMEOUT_SECONDS = 90  # only a failing test waits this long


def wait_until(condition):
    """Poll `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {TIMEOUT_SECONDS} s."
        time.sleep(0.02)
    return result


@pytest.fixture(name="wait_until")
def provide_wait_until():
    return wait_until


class ServiceHandle:
    """A running service, whose stdout and stderr are files. The fixture that starts it sets `has_exited`."""

    def __init__(self, directory):
        self.stdout_path = directory / "stdout.jsonl"
        self.stderr_path = directory / "stderr.txt"
        self.status = None

    @property
    def stderr(self):
        return self.stderr_path.read_text()

    def read_records(self, record_type=None, **fields):
        """Return the records on complete lines that have `record_type` and `fields`."""
        expected = {"type": record_type, **fields} if record_type else fields
        records = map(json.loads, self.stdout_path.read_text().split("\n")[:-1])
        return [record for record in records if expected.items() <= record.items()]

    def read_events(self, **fields):
        return sorted((end["onset"], end["offset"], end["label"]) for end in self.read_records("end", **fields))

    def wait_for_records(self, record_type, count=1, **fields):
        wait_until(lambda: self.has_exited() or len(self.read_records(record_type, **fields)) >= count)
        records = self.read_records(record_type, **fields)
        assert len(records) >= count, self.stderr
        return records

    def wait_for_exit(self):
        wait_until(self.has_exited)
        return self


@pytest.fixture
def monitor(paper_run):
    return mdetorch.load(paper_run)


@pytest.fixture
def start_service(paper_run, tmp_path_factory, monkeypatch):
    """Return a function that runs `listen` in a thread, with a stall timeout that no test reaches by accident.

    It returns a `ServiceHandle` whose `stop()` has the effect of a signal.
    """
    with ExitStack() as stack:

        def start_thread(*options, model=paper_run, stdin=None):
            service = ServiceHandle(tmp_path_factory.mktemp("service"))
            signal_handlers = []

            def capture_signal_handler(handler):
                signal_handlers.append(handler)
                return nullcontext()

            def run_listen():
                try:
                    service.status = main(["listen", str(model), "--timeout", "1000", *map(str, options)])
                except SystemExit as exit_error:
                    service.status = exit_error.code
                sys.stderr.flush()

            def stop_service():
                for handler in signal_handlers:
                    handler()
                return service.wait_for_exit()

            monkeypatch.setattr("mdetorch.cli.listen._handle_stop_signals", capture_signal_handler)
            monkeypatch.setattr(sys, "stdin", stack.enter_context(Path(stdin or os.devnull).open()))
            monkeypatch.setattr(sys, "stdout", stack.enter_context(service.stdout_path.open("w")))
            monkeypatch.setattr(sys, "stderr", stack.enter_context(service.stderr_path.open("w")))
            thread = threading.Thread(target=run_listen, daemon=True)
            thread.start()
            service.has_exited = lambda: not thread.is_alive()
            service.stop = stop_service
            stack.callback(stop_service)
            wait_until(lambda: service.has_exited() or "Listening" in service.stderr)
            return service

        yield start_thread


@pytest.fixture
def spawn_service(paper_run, tmp_path_factory):
    """Return a function that runs `listen` in a subprocess. The `ServiceHandle` has a `process` with a stdin pipe."""
    with ExitStack() as stack:

        def spawn_process(*options, command_prefix=(), stdout_path=None):
            service = ServiceHandle(tmp_path_factory.mktemp("service"))
            service.stdout_path = stdout_path or service.stdout_path
            command = [*command_prefix, sys.executable, "-m", "mdetorch", "listen", paper_run, *map(str, options)]
            with service.stdout_path.open("a") as stdout, service.stderr_path.open("w") as stderr:
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, bufsize=0)
            stack.enter_context(process)
            stack.callback(process.send_signal, signal.SIGKILL)
            service.process = process
            service.has_exited = lambda: process.poll() is not None
            return service

        yield spawn_process


@pytest.fixture
def samples(scene):
    """8.5 s of int16 audio at 8 kHz with five events, of which the third is irregular."""
    return soundfile.read(scene / "test/room.wav", dtype="int16")[0]


@pytest.fixture
def open_event_samples(samples):
    """5.5 s of audio that ends during a long irregular event."""
    tone = 6000 * np.sin(2 * np.pi * 2200 * np.arange(40_000) / 8000)
    return np.concatenate([samples[:4000], tone.astype(np.int16)])


@pytest.fixture
def detect_offline(monitor):
    """Return a function that returns the events of `detect`, for comparison with `ServiceHandle.read_events`."""

    def detect_events(audio, sample_rate=8000, time_shift=0.0, model=monitor):
        events = model.detect(audio, sample_rate=sample_rate)
        assert events
        return [
            (
                pytest.approx(time_shift + event.onset, abs=1e-3),
                pytest.approx(time_shift + event.offset, abs=1e-3),
                event.label,
            )
            for event in events
        ]

    return detect_events


@pytest.fixture
def create_fifo(tmp_path):
    def create_named_pipe(name):
        os.mkfifo(tmp_path / name)
        return tmp_path / name

    return create_named_pipe


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections, and stays bound so that no other test can take it."""
    with socket.socket() as bound_socket:
        bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture
def start_http_server():
    """Return a function that starts a server, which calls `respond(handler)` for each request, and returns its port."""
    with ExitStack() as stack:

        def start_server(respond, tls_context=None):
            methods = {"do_GET": respond, "do_POST": respond, "log_message": lambda *_: None}
            server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods))
            server.handle_error = lambda *_: None
            if tls_context:
                server.socket = tls_context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.enter_context(server)
            stack.callback(server.shutdown)
            return server.server_port

        yield start_server


@pytest.fixture
def mock_sound_card(monkeypatch):
    """Return a function that mocks device 1, and returns a list that gets each opened stream's rate and channel count.

    Each stream plays the next of `recordings`, overflows once, and is then disconnected.
    """

    def install_mock(*recordings, reports_disconnect=True, default_rate=8000, supported_rates=(8000,)):
        remaining_recordings = list(recordings)
        opened_formats = []

        def query_devices(device, kind):
            if device not in (None, 1, "USB") or not remaining_recordings:
                raise ValueError(f"No input device matching {device!r}")
            return {"name": "Mock microphone", "default_samplerate": float(default_rate)}

        def check_input_settings(device, channels, samplerate):
            if samplerate not in supported_rates:
                raise RuntimeError("Invalid sample rate")

        def create_input_stream(callback, finished_callback, blocksize, channels, samplerate, **_):
            opened_formats.append((samplerate, channels))
            audio = np.atleast_2d(remaining_recordings.pop(0))[:channels].T.astype(np.float32) / 32768
            blocksize *= 4  # so that the recording, which arrives all at once, fits the queue

            def play_recording():
                for start in range(0, len(audio), blocksize):
                    block = audio[start : start + blocksize]
                    callback(block, len(block), None, SimpleNamespace(input_overflow=start == blocksize))
                if reports_disconnect:
                    finished_callback()

            return SimpleNamespace(start=play_recording, close=lambda: None)

        sounddevice = SimpleNamespace(
            InputStream=create_input_stream,
            PortAudioError=RuntimeError,
            query_devices=query_devices,
            check_input_settings=check_input_settings,
        )
        monkeypatch.setitem(sys.modules, "sounddevice", sounddevice)
        return opened_formats

    return install_mock


class MqttBroker:
    """A Mosquitto process that requires a password and persists its subscribers' sessions across restarts."""

    def __init__(self, directory, port, stack):
        self.config_path = directory / "mosquitto.conf"
        self.port = port
        self.stack = stack
        self.url = f"mqtt://me:s3cr%40t@127.0.0.1:{port}"
        self.executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
        assert self.executable, "These tests need Mosquitto, which scripts/test installs."
        subprocess.run(["mosquitto_passwd", "-b", "-c", directory / "passwords", "me", "s3cr@t"], check=True)
        self.config_path.write_text(
            f"listener {port} 127.0.0.1\npassword_file {directory}/passwords\nuser root\n"
            f"persistence true\npersistence_location {directory}/\n"
        )

    def start(self):
        self.process = subprocess.Popen([self.executable, "-c", self.config_path], stderr=subprocess.DEVNULL)
        self.stack.enter_context(self.process)
        self.stack.callback(self.process.kill)
        wait_until(self.is_listening)

    def is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def publish(self, topic, payload):
        credentials = {"username": "me", "password": "s3cr@t"}
        single(topic, payload, qos=1, retain=True, hostname="127.0.0.1", port=self.port, auth=credentials)

    def subscribe(self, client_id="test"):
        """Return a list to which each message is appended as (topic, payload)."""
        messages = []
        subscribed_event = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.username_pw_set("me", "s3cr@t")
        client.reconnect_delay_set(1, 1)
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.on_subscribe = lambda *_: subscribed_event.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        self.stack.callback(client.disconnect)
        wait_until(subscribed_event.is_set)
        return messages


@pytest.fixture
def broker(tmp_path, closed_port):
    with ExitStack() as stack:
        mqtt_broker = MqttBroker(tmp_path, closed_port, stack)
        mqtt_broker.start()
        yield mqtt_broker


@pytest.fixture
def webhook(start_http_server):
    """A webhook that responds with its `status`, and blocks while its `respond_event` is cleared."""
    state = SimpleNamespace(status=200, respond_event=threading.Event(), records=[], authorization_headers=[])

    def respond(handler):
        record = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        state.authorization_headers.append(handler.headers["Authorization"])
        state.respond_event.wait()
        status = state.status
        if status == 200:
            state.records.append(record)
        handler.send_response(status)
        handler.send_header("Location", "/elsewhere")
        handler.end_headers()

    state.respond_event.set()
    state.url = f"http://me:s3cret@127.0.0.1:{start_http_server(respond)}/hooks/t0ken"
    yield state
    state.respond_event.set()


@pytest.fixture
def scrape_metrics():
    """Return a function that returns a service's metrics, keyed by unprefixed name and label values."""

    def fetch_metrics(service):
        (url,) = wait_until(lambda: re.findall(r"http://127\.0\.0\.1:\d+/metrics", service.stderr))
        with urllib.request.urlopen(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            (sample.name.removeprefix("mdetorch_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    return fetch_metrics
