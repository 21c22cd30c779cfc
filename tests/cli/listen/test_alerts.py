import base64
import json
import os
import signal
import sys

import pytest

from mdetorch.live.record_log import RecordLog


def send_audio(service, pipe, audio):
    """Write `audio` to the pipe, close it, and wait until the service has processed it."""
    close_count = len(service.read_records("lost", reason="gone"))
    pipe.write_bytes(audio.tobytes())
    service.wait_for_records("lost", close_count + 1, reason="gone")


def test_mqtt_receives_all_records_in_order_across_broker_outage(
    start_service, broker, create_fifo, samples, wait_until
):
    messages = broker.subscribe()
    pipe = create_fifo("pipe")
    service = start_service("--input", f"pump 1={pipe}", "--mqtt", f"{broker.url}/plant/hall")
    send_audio(service, pipe, samples)
    wait_until(lambda: any(topic == "plant/hall/pump 1/lost" for topic, _ in messages))
    broker.stop()
    send_audio(service, pipe, samples)
    assert len(service.read_events()) == 10
    wait_until(lambda: "Alerts are queued for mqtt://127.0.0.1" in service.stderr)
    broker.start()
    wait_until(lambda: len({payload for topic, payload in messages if topic.endswith("/end")}) == 10)
    wait_until(lambda: len({payload for topic, payload in messages if topic.endswith("/lost")}) >= 2)
    assert service.stop().status == 0
    assert "s3cr" not in service.stderr
    assert "dropped" not in service.stderr
    wait_until(lambda: messages[-1] == ("plant/hall/status", "stopped"))
    assert messages[0] == ("plant/hall/status", "online")
    received = [(topic, json.loads(payload)) for topic, payload in dict.fromkeys(messages) if "status" not in topic]
    assert received == [(f"plant/hall/pump 1/{record['type']}", record) for record in service.read_records()]


def test_broker_publishes_last_will_of_killed_service(spawn_service, broker, wait_until):
    messages = broker.subscribe()
    service = spawn_service("--input", "-", "--mqtt", broker.url, "--heartbeat", 0.1)
    wait_until(lambda: any(topic == "mdetorch/heartbeat" for topic, _ in messages))
    service.process.send_signal(signal.SIGKILL)
    wait_until(lambda: ("mdetorch/status", "died") in messages)
    late_messages = broker.subscribe("late-subscriber")
    assert wait_until(lambda: late_messages) == [("mdetorch/status", "died")]


def test_late_last_will_of_previous_run_is_overwritten(start_service, broker, create_fifo, wait_until):
    messages = broker.subscribe()
    service = start_service("--input", create_fifo("pipe"), "--mqtt", broker.url)
    wait_until(lambda: messages)
    broker.publish("mdetorch/status", "died")
    wait_until(lambda: [payload for _, payload in messages] == ["online", "died", "online"])
    assert service.stop().status == 0


def test_wrong_password_is_reported_and_undelivered_alerts_are_counted(
    start_service, broker, create_fifo, samples, wait_until, monkeypatch
):
    monkeypatch.setattr("mdetorch.cli.listen.ALERT_FLUSH_TIMEOUT_SECONDS", 0.1)
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, "--mqtt", broker.url.replace("s3cr", "wr0ng"))
    send_audio(service, pipe, samples)
    wait_until(lambda: "Not authorized" in service.stderr)
    assert f"dropped: {len(service.stop().read_records())}." in service.stderr
    assert "wr0ng" not in service.stderr


@pytest.mark.parametrize("status", [503, 302])
def test_webhook_receives_queued_records_after_outage(start_service, webhook, create_fifo, samples, wait_until, status):
    webhook.status = status
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, "--webhook", webhook.url, "--heartbeat", 0.1)
    send_audio(service, pipe, samples)
    wait_until(lambda: f"status {status}" in service.stderr)
    webhook.status = 200
    wait_until(
        lambda: webhook.records == [record for record in service.read_records() if record["type"] != "heartbeat"]
    )
    assert set(webhook.authorization_headers) == {"Basic " + base64.b64encode(b"me:s3cret").decode()}
    assert "s3cret" not in service.stop().stderr
    assert "t0ken" not in service.stderr


def test_blocked_webhook_does_not_delay_detection_and_drops_oldest_records(
    start_service, webhook, create_fifo, samples, scrape_metrics, wait_until, monkeypatch
):
    monkeypatch.setattr("mdetorch.live.alerts.outbox.MAX_QUEUED_RECORDS", 3)
    monkeypatch.setattr("mdetorch.live.alerts.webhook.TIMEOUT_SECONDS", 1000)
    webhook.respond_event.clear()
    options = ["--webhook", webhook.url, "--metrics-port", 0, "--heartbeat", 0.1]
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, *options)
    send_audio(service, pipe, samples[:0])
    wait_until(lambda: webhook.authorization_headers)
    send_audio(service, pipe, samples)
    alerts = [record for record in service.read_records() if record["type"] != "heartbeat"]
    service.wait_for_records("heartbeat", alerts_dropped=len(alerts) - 4)
    metrics = scrape_metrics(service)
    assert (metrics["alerts_dropped_total", "webhook"], metrics["alerts_waiting", "webhook"]) == (len(alerts) - 4, 4)
    webhook.respond_event.set()
    wait_until(lambda: len(webhook.records) == 4)
    assert webhook.records == [alerts[0], *alerts[-3:]]
    assert "being dropped" in service.stderr


def test_rejected_alert_does_not_block_queue_and_labels_are_filtered(
    start_service, webhook, create_fifo, samples, wait_until
):
    webhook.status = 422
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, "--webhook", webhook.url, "--alert-on", "irregular")
    send_audio(service, pipe, samples)
    wait_until(lambda: service.stderr.count("rejected an alert") == len(service.read_records("lost")) + 2)
    webhook.status = 200
    send_audio(service, pipe, samples)
    wait_until(lambda: any(record["type"] == "lost" for record in webhook.records))
    assert [(record["type"], record["label"]) for record in webhook.records if "label" in record] == [
        ("start", "irregular"),
        ("end", "irregular"),
    ]


def test_alerts_continue_when_log_is_unwritable(start_service, webhook, create_fifo, samples, wait_until, monkeypatch):
    full_descriptor = os.open("/dev/full", os.O_WRONLY)
    monkeypatch.setattr("mdetorch.cli.listen.RecordLog", lambda _: RecordLog(full_descriptor))
    pipe = create_fifo("pipe")
    service = start_service("--input", pipe, "--webhook", webhook.url)
    pipe.write_bytes(samples.tobytes())
    wait_until(lambda: sum(record["type"] == "end" for record in webhook.records) == 5)
    assert service.stop().stderr.count("No space left") == 1
    os.close(full_descriptor)


def test_metrics_expose_score_events_lag_and_health_of_each_input(
    start_service, create_fifo, monitor, open_event_samples, scrape_metrics, wait_until
):
    pipe = create_fifo("pipe")
    idle_pipe = create_fifo("idle")
    service = start_service("--input", f"a={pipe}", "--input", f"b={idle_pipe}", "--metrics-port", 0)
    with pipe.open("wb", buffering=0) as writer:
        writer.write(open_event_samples[:32_000].tobytes())
        service.wait_for_records("start", label="irregular")
        metrics = scrape_metrics(service)
    novelty = monitor.stream().process_chunk(open_event_samples[:32_000]).novelty
    assert metrics["score", "a"] == pytest.approx(float(novelty.mean()), rel=1e-3)
    assert ("score", "b") not in metrics
    assert (metrics["input_up", "a"], metrics["input_up", "b"], metrics["heard_seconds_total", "a"]) == (1, 0, 4)
    assert [metrics["events_total", name, "irregular"] for name in "ab"] == [1, 0]
    assert metrics["open_events", "a", "irregular"] == 1
    assert 0 < metrics["lag_seconds", "a"] < metrics["lag_seconds", "b"]
    service.wait_for_records("lost", reason="gone")
    expected_metrics = {("losses_total", "a", "gone"): 1, ("input_up", "a"): 0}
    wait_until(lambda: expected_metrics.items() <= scrape_metrics(service).items())


def test_port_in_use_and_missing_extra_are_reported(start_service, start_http_server, monkeypatch):
    port = start_http_server(print)
    service = start_service("--input", "-", "--metrics-port", port).wait_for_exit()
    assert service.status == 2
    assert f"127.0.0.1, port {port}" in service.stderr
    monkeypatch.setitem(sys.modules, "mdetorch.live.alerts.webhook", None)
    service = start_service("--input", "-", "--webhook", f"http://127.0.0.1:{port}").wait_for_exit()
    assert service.status == 2
    assert ".[alerts]" in service.stderr
