"""Access control and request validation, against a local server that each test starts."""

import json
import socket
from http.client import HTTPConnection, HTTPMessage
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest


class HttpResponse(NamedTuple):
    status: int
    body: bytes
    headers: HTTPMessage


def send_request(url, headers=None, body=None):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=30)
    headers = {"Content-Type": "application/json", **(headers or {})}
    connection.request("POST" if body else "GET", f"{parts.path}?{parts.query}", body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return HttpResponse(response.status, response.read(), response.headers)


def test_requests_require_token_and_same_origin(start_server, audio_directory):
    url = start_server(audio_directory).url
    port = urlsplit(url).port
    origin = f"http://{urlsplit(url).netloc}"
    response = send_request(url)
    assert response.status == 200
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    for path in ("/", "/api/state", "/main.js", "/wrong/api/state"):
        assert send_request(origin + path).status == 403

    edit_url = url + "api/recordings/0/events"
    body = {"replacement": {"onset": 1, "offset": 2, "label": "beep"}}
    foreign_headers = [
        {"Origin": "http://example.org"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Host": f"example.org:{port}"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    for headers in foreign_headers:
        assert send_request(edit_url, headers, body).status == 403
    assert not (audio_directory / "room.txt").exists()
    assert send_request(edit_url, {"Origin": origin}, body).status == 200


def test_launch_url_works_once(start_server, audio_directory):
    app = start_server(audio_directory)
    assert app.url.endswith(send_request(app.launch_url).headers["Location"])
    assert send_request(app.launch_url).status == 403


def test_files_outside_audio_directory_are_not_served(start_server, audio_directory, scene, tmp_path):
    (audio_directory / "linked.wav").symlink_to(scene / "train" / "a.wav")
    (audio_directory / "room.txt").symlink_to(scene / "test" / "room.txt")
    (tmp_path / "secret").write_text("1\t2\towl\n3\thush\towl\n")
    (audio_directory / "linked.txt").symlink_to(tmp_path / "secret")
    url = start_server(audio_directory).url
    problems = json.loads(send_request(url + "api/state").body)["problems"]
    assert ["to a location outside" in problem for problem in problems] == [True] * 3
    assert json.loads(send_request(url + "api/recordings/1/timeline?start=0&stop=9").body)["events"] == []
    statuses = [send_request(f"{url}api/recordings/{index}/audio?start=0&stop=1").status for index in (-1, 0, 1, 2)]
    assert statuses == [400, 400, 200, 400]
    assert send_request(url + "../server.py").status == 404
    assert send_request(url + "%2e%2e/server.py").status == 404
    assert send_request(url + "api/model", body={"model": str(scene)}).status == 400

    (audio_directory / "room.wav").unlink()
    (audio_directory / "room.wav").symlink_to(scene / "train" / "a.wav")
    assert b"to a location outside" in send_request(url + "api/recordings/1/audio?start=0&stop=1").body


@pytest.mark.parametrize("query", ["start=2&stop=1", "start=nan&stop=1", "start=100&stop=101", "start=0&stop=inf"])
def test_invalid_interval_is_rejected(start_server, audio_directory, query):
    url = start_server(audio_directory).url
    for endpoint in ("audio", "similar", "spectrogram"):
        assert send_request(f"{url}api/recordings/0/{endpoint}?{query}&max_hz=4000&width=100").status in (400, 422)


def test_command_reports_invalid_arguments(run_command, audio_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        _, port = occupied_socket.getsockname()
        assert "cannot be used" in run_command("review", audio_directory, "--port", port).stderr
    assert "no such file" in run_command("review", tmp_path / "missing").stderr
    assert "takes one AUDIO" in run_command("review", audio_directory, audio_directory).stderr
    assert "no setting" in run_command("review", audio_directory, "sead=1").stderr
