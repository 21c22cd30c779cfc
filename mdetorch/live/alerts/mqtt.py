"""Publishing records, and the service's status, to an MQTT broker."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from mdetorch.errors import UserError
from mdetorch.live import backoff
from mdetorch.live.alerts.outbox import Outbox
from mdetorch.live.records import Record
from mdetorch.live.urls import parse_url, redact_url

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_SECONDS = 20  # the broker publishes the last will after 1.5 times this without a packet
DISCONNECT_TIMEOUT_SECONDS = 2.0


class MqttOutbox(Outbox):
    """Publishes each record to PREFIX/INPUT/TYPE, where PREFIX is the path of `address`.

    The retained topic PREFIX/status is "online", "stopped" or "died", which is also the last will.
    """

    protocol = "mqtt"

    def __init__(self, address: str, warn: Callable[[str], None]) -> None:
        url = parse_url(address, list(DEFAULT_PORTS), "the MQTT broker")
        self._topic_prefix = unquote(url.path).strip("/") or "mdetorch"
        if set("+#@") & set(self._topic_prefix) or not self._topic_prefix.isprintable() or set("#?") & set(address):
            raise UserError("The MQTT topic cannot contain +, #, ? or @. In a password, write / ? # as %2F %3F %23.")
        super().__init__(redact_url(url), warn)
        self._status_topic = f"{self._topic_prefix}/status"
        self._client_condition = threading.Condition()  # signals changes of the next two attributes
        self._is_connected = False
        self._acknowledged_ids: set[int] = set()

        self._client = Client(CallbackAPIVersion.VERSION2)
        if url.username:
            self._client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            self._client.tls_set()
        self._client.will_set(self._status_topic, "died", qos=1, retain=True)
        self._client.reconnect_delay_set(1, round(backoff.MAX_DELAY_SECONDS))
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_disconnect = self._on_disconnect
        self._client.on_publish = self._on_publish
        self._client.on_message = self._on_status_message
        self._client.connect_async(str(url.hostname), url.port or DEFAULT_PORTS[url.scheme], KEEPALIVE_SECONDS)
        self._client.loop_start()

    def enqueue(self, record: Record) -> None:
        if record["type"] != "heartbeat" or self._is_connected:  # a stale heartbeat is useless
            super().enqueue(record)

    def deliver(self, record: Record) -> None:
        """Block until `record` is acknowledged. paho reconnects and resends it by itself, so this never raises."""
        with self._client_condition:
            self._client_condition.wait_for(lambda: self._is_connected)
        topic = "/".join(filter(None, [self._topic_prefix, record.get("input"), record["type"]]))
        self._publish(topic, json.dumps(record))

    def close(self, timeout: float, has_failed: bool) -> None:
        super().close(timeout, has_failed)
        if self._is_connected:
            status = "died" if has_failed else "stopped"
            self._publish(self._status_topic, status, retain=True, timeout=DISCONNECT_TIMEOUT_SECONDS)
        self._client.disconnect()
        with self._client_condition:
            self._client_condition.wait_for(lambda: not self._is_connected, DISCONNECT_TIMEOUT_SECONDS)

    def _publish(self, topic: str, payload: str, retain: bool = False, timeout: float | None = None) -> None:
        self._acknowledged_ids.clear()
        message_id = self._client.publish(topic, payload, qos=1, retain=retain).mid
        with self._client_condition:
            self._client_condition.wait_for(lambda: message_id in self._acknowledged_ids, timeout)

    def _on_connect(self, client: Client, userdata: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._set_receiver_error(f"it responds: {reason}")
            return
        self._set_receiver_error("")
        client.publish(self._status_topic, "online", qos=1, retain=True)
        client.subscribe(self._status_topic)
        self._set_connected(True)

    def _on_status_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        """Restore "online": after a power failure, the previous run's last will can arrive after this run connects."""
        if message.payload == b"died" and not self.is_closed:
            client.publish(self._status_topic, "online", qos=1, retain=True)

    def _on_connect_fail(self, *_: Any) -> None:
        self._set_receiver_error(f"no connection ({type(sys.exception()).__name__})")

    def _on_disconnect(self, *_: Any) -> None:
        if self.is_up:
            self._set_receiver_error("the connection was closed")
        self._set_connected(False)

    def _on_publish(self, client: Client, userdata: Any, message_id: int, *_: Any) -> None:
        with self._client_condition:
            self._acknowledged_ids.add(message_id)
            self._client_condition.notify_all()

    def _set_connected(self, is_connected: bool) -> None:
        with self._client_condition:
            self._is_connected = is_connected
            self._client_condition.notify_all()
