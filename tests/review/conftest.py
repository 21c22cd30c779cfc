"""Fixtures for a directory of recordings, an in-process review server, and Chromium."""

import shutil
import socket
import threading
import time
from contextlib import ExitStack

import pytest
import soundfile
import uvicorn
from playwright.sync_api import expect, sync_playwright

import mdetorch
from mdetorch.io.options import DataOptions
from mdetorch.review.access import LOOPBACK, AccessMiddleware
from mdetorch.review.recordings import find_sources
from mdetorch.review.retraining import RetrainingManager
from mdetorch.review.server import create_app
from mdetorch.review.session import Session

expect.set_options(timeout=30_000)  # other tests may be loading the machine


@pytest.fixture
def audio_directory(scene, tmp_path):
    """An unlabelled room.wav with one event every 1.5 s: beep, hiss, an irregular warble, hiss and beep."""
    return shutil.copytree(scene / "test", tmp_path / "site", ignore=shutil.ignore_patterns("*.txt"))


@pytest.fixture
def write_source(tmp_path):
    """A function that writes samples to a WAV file and returns its `AudioSource`."""

    def write_source(samples, sample_rate):
        path = tmp_path / "recording.wav"
        soundfile.write(path, samples, sample_rate)
        return find_sources(path, channel=None)[0]

    return write_source


@pytest.fixture
def open_session():
    """A function that returns a session whose detection has finished."""

    def open_session(audio_path, model_path=None, **options):
        monitor = mdetorch.load(model_path) if model_path else None
        session = Session(audio_path, DataOptions(**options), monitor.labels if monitor else [])
        if monitor:
            session.start_detection(monitor, str(model_path))
        while session.detections.is_running:
            time.sleep(0.01)
        return session

    return open_session


@pytest.fixture
def start_server(open_session, tmp_path):
    """A function that starts a server whose detection has finished, and returns its `AccessMiddleware`."""
    with ExitStack() as stack:

        def start_server(audio_path, model_path=None):
            retraining = RetrainingManager(
                audio_path,
                base_model=str(model_path) if model_path else None,
                needs_background=model_path is None,
                runs_directory=tmp_path / "runs",
                overrides=["trainer.max_steps=30"],
            )
            server_socket = socket.create_server((LOOPBACK, 0))
            _, port = server_socket.getsockname()
            app = AccessMiddleware(create_app(open_session(audio_path, model_path), retraining), port)
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
            thread = threading.Thread(target=server.run, args=([server_socket],), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            stack.callback(retraining.cancel_training)
            return app

        yield start_server


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        if not (path or shutil.which(playwright.chromium.executable_path)):
            pytest.fail("These tests need Chromium: install your system's, or run `playwright install chromium`.")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """A function that opens a tab. A script error or a request outside the page's own URL fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    script_errors = []
    external_urls = []

    def open_page(url):
        def record_external_request(request):
            if not request.url.startswith((url, "blob:")):
                external_urls.append(request.url)

        page = context.new_page()
        page.on("pageerror", lambda error: script_errors.append(error))
        page.on("request", record_external_request)
        page.goto(url)
        expect(page.locator("#shortcuts button").first).to_be_visible()
        return page

    yield open_page
    context.close()
    assert script_errors == []
    assert external_urls == []
