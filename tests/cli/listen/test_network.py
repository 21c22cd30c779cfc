import base64
import io
import re
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile


def encode_wav(audio, sample_rate=8000, subtype="PCM_16", has_length=False):
    """Encode `audio` as WAV. Without `has_length`, the data size is the placeholder that a streaming server sends."""
    buffer = io.BytesIO()
    soundfile.write(buffer, audio.T, sample_rate, subtype, format="WAV")
    header, chunk_id, rest = buffer.getvalue().partition(b"data")
    data_size = rest[:4] if has_length else b"\xff" * 4
    return header + chunk_id + data_size + rest[4:]


def send_content(handler, content, length=None):
    handler.send_response(200)
    if length:
        handler.send_header("Content-Length", str(length))
    handler.end_headers()
    handler.wfile.write(content)


@pytest.fixture
def rtsp_port(samples):
    """The port of an RTSP server that requires a password, sends `samples` over TCP, and disconnects."""
    description = "v=0\r\ns=camera\r\nt=0 0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/8000/1\r\na=control:sound\r\n"

    class RtspHandler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := self.rfile.readline().split():
                headers = dict(line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
                is_authorized = headers.get("Authorization") == "Basic " + base64.b64encode(b"me:s3cr/t").decode()
                body = description if request[0] == b"DESCRIBE" and is_authorized else ""
                self.wfile.write(
                    f"RTSP/1.0 {'200 OK' if is_authorized else '401 Unauthorized'}\r\nCSeq: {headers['CSeq']}\r\n"
                    'WWW-Authenticate: Basic realm="camera"\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n'
                    f"Session: 1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if request[0] == b"PLAY":
                    for index, block in enumerate(samples.astype(">i2").reshape(-1, 400)):
                        packet = struct.pack("!BBHII", 0x80, 96, index, 400 * index, 1) + block.tobytes()
                        self.wfile.write(b"$\0" + struct.pack("!H", len(packet)) + packet)
                    self.request.shutdown(socket.SHUT_WR)
                    self.rfile.read()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler) as server:
        server.daemon_threads = True
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_rtsp_stream_is_processed_and_reconnected(start_service, rtsp_port, detect_offline, samples):
    service = start_service(
        *("--input", f"camera=rtsp://me:s3cr%2Ft@127.0.0.1:{rtsp_port}/live"),
        *("--input", f"locked=rtsp://me:wr0ng@127.0.0.1:{rtsp_port}/live"),
    )
    service.wait_for_records("lost", 2, input="camera", reason="gone")
    assert "401" in service.wait_for_records("lost", input="locked")[0]["error"]
    assert service.stop().read_events(input="camera")[:10] == detect_offline(samples) + detect_offline(
        samples, time_shift=8.5
    )
    assert not any(secret in service.stderr + service.stdout_path.read_text() for secret in ("s3cr", "wr0ng"))


def test_invalid_streams_are_reported_and_valid_audio_resumes(
    start_service, start_http_server, detect_offline, samples, wait_until
):
    nan_samples = samples / np.float32(32768)
    nan_samples[100] = np.nan
    stereo = np.stack([samples, samples])
    responses = [
        b"<html>It works!</html>" * 100,
        encode_wav(nan_samples, subtype="FLOAT"),
        encode_wav(samples),
        encode_wav(stereo),
    ]

    def respond(handler):
        if responses:
            send_content(handler, responses.pop(0))
        else:
            handler.send_error(503)

    service = start_service("--input", f"a=http://127.0.0.1:{start_http_server(respond)}/live?token=s3cret")
    wait_until(lambda: service.stderr.count("closed the stream") == 2)
    assert "NaN" in service.read_records("lost", reason="invalid")[-1]["error"]
    assert "s3cret" not in service.stderr
    assert service.read_records()[0]["type"] == "lost"
    assert len(service.read_records("resumed")) == 2
    assert service.read_events() == detect_offline(samples) + detect_offline(stereo, time_shift=8.5)


def test_stalled_stream_finalizes_event_and_reconnects(start_service, start_http_server, open_event_samples):
    done_event = threading.Event()

    def respond(handler):
        send_content(handler, encode_wav(open_event_samples))
        done_event.wait()

    service = start_service("--input", f"a=http://127.0.0.1:{start_http_server(respond)}/", "--timeout", 1)
    first, second, *_ = service.wait_for_records("end", 2, label="irregular")  # the second is from a new connection
    losses = service.read_records("lost")
    done_event.set()
    assert first["offset"] <= second["onset"]
    assert {loss["reason"] for loss in losses} - {"gap"} == {"stalled"}


def test_retry_delay_doubles_and_outage_is_reported_once(start_service, start_http_server, wait_until, monkeypatch):
    monkeypatch.setattr("mdetorch.live.backoff.MIN_DELAY_SECONDS", 0.05)
    attempt_times = []

    def respond(handler):
        attempt_times.append(time.monotonic())
        handler.send_error(404)

    service = start_service("--input", f"a=http://127.0.0.1:{start_http_server(respond)}/")
    wait_until(lambda: len(attempt_times) >= 5)
    assert all(np.diff(attempt_times[:5]) >= [0.05, 0.1, 0.2, 0.4])
    (loss,) = service.stop().read_records("lost")
    assert "404" in loss["error"]


def test_http_file_is_processed_once_and_missing_channel_is_reported(
    start_service, start_http_server, detect_offline, samples
):
    content = encode_wav(samples, has_length=True)
    port = start_http_server(lambda handler: send_content(handler, content, len(content)))
    url = f"http://127.0.0.1:{port}/room.wav"
    service = start_service("--input", f"a={url}", "--input", f"b={url}#1").wait_for_exit()
    assert service.status == 0
    assert service.read_events(input="a") == detect_offline(samples)
    (loss,) = service.read_records("lost", input="b", reason="invalid")
    assert "no channel 1" in loss["error"]


def test_low_sample_rate_warning_names_its_input(start_service, start_http_server, samples):
    content = encode_wav(samples[::2], sample_rate=4000, has_length=True)
    port = start_http_server(lambda handler: send_content(handler, content, len(content)))
    service = start_service("--input", f"a=http://127.0.0.1:{port}/").wait_for_exit()
    assert re.search("a: .*4000 Hz", service.stderr)


def test_https_requires_trusted_certificate(
    start_service, start_http_server, detect_offline, samples, tmp_path, monkeypatch
):
    key_path = tmp_path / "key"
    certificate_path = tmp_path / "certificate"
    content = encode_wav(samples, has_length=True)
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate_path, key_path)
    port = start_http_server(lambda handler: send_content(handler, content, len(content)), tls_context)
    url = f"https://127.0.0.1:{port}/"
    service = start_service("--input", url)
    service.wait_for_records("lost", reason="gone")
    assert service.stop().read_events() == []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert start_service("--input", url).wait_for_exit().read_events() == detect_offline(samples)


def test_playlist_cannot_open_local_file(start_service, start_http_server, scene):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\nfile:{scene}/test/room.wav\n#EXT-X-ENDLIST\n".encode()
    port = start_http_server(lambda handler: send_content(handler, playlist))
    service = start_service("--input", f"a=http://127.0.0.1:{port}/a.m3u8")
    service.wait_for_records("lost", reason="invalid")
    assert service.stop().read_events() == []


@pytest.mark.parametrize(
    "options",
    [
        ["--input", "a=rtsp://me:s3cr/et@127.0.0.1:{port}/"],
        ["--input", "a=rtsp:/me:s3cret@127.0.0.1:{port}/"],
        ["--input", "me:s3cret@127.0.0.1:{port}/"],
        ["--input", "ftp://me:s3cret@127.0.0.1:{port}/"],
        ["--input", "-", "rtsp://me:s3cret@127.0.0.1:{port}/"],
        ["--input", "-", "mqtt=mqtt://me:s3cret@127.0.0.1:{port}"],
        ["--input", "-", "--mqtt", "me:s3cret@127.0.0.1:{port}"],
        ["--input", "-", "--mqtt", "mqtt://me:s3cr#et@127.0.0.1:{port}"],
        ["--input", "-", "--webhook", "http://me:s3cr et@127.0.0.1:{port}"],
    ],
)
def test_malformed_url_is_rejected_without_printing_password(start_service, closed_port, options):
    service = start_service(*(option.format(port=closed_port) for option in options)).wait_for_exit()
    assert service.status == 2
    assert "s3cr" not in service.stderr
