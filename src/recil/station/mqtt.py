"""Publishes the line's answers, and people's decisions on them, to an MQTT broker.

A broker that is down delays no answer. An answer is never queued or sent again, since a late one
would sort the wrong part. So the connection is probed, and dropped with all that it holds once it
stalls.
"""

import hashlib
import json
import os
import socket
import ssl
import struct
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from recil.errors import InputError, RecilError, reason_for
from recil.host import host_name
from recil.station.alarms import EquipmentAlarms
from recil.station.record import Row

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_DEFAULT_TOPIC = "recil"
_NOT_IN_A_TOPIC = "#+\0"
_KEEP_ALIVE_S = 5
_PROBE_PERIOD_S = 0.5
_REPLY_TIMEOUT_S = 1
_CONNECT_TIMEOUT_S = 3
_RETRY_S = 1
_MAX_WAITING_DECISIONS = 10_000


class _BrokerAddress(NamedTuple):
    host: str
    port: int
    topic: str
    uses_tls: bool
    user: str
    password: str | None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _parse_address(url: str) -> _BrokerAddress:
    invalid = InputError(
        "--mqtt is not a broker's address.",
        "Write mqtt://HOST[:PORT][/TOPIC], or mqtts://, with no # or + in the topic.",
    )
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        raise invalid from None

    topic = unquote(parts.path).strip("/")
    is_valid_topic = set(topic).isdisjoint(_NOT_IN_A_TOPIC)
    if not parts.hostname or not is_valid_topic or parts.query or "#" in url:
        raise invalid
    return _BrokerAddress(
        host=parts.hostname,
        port=port,
        topic=topic or _DEFAULT_TOPIC,
        uses_tls=parts.scheme == "mqtts",
        user=unquote(parts.username or ""),
        password=unquote(parts.password or "") or os.environ.get("RECIL_MQTT_PASSWORD"),
    )


def _send_at_once(_client: Client, _data: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _Connection:
    """One connection to the broker. Each method raises `OSError` unless the broker replies soon."""

    def __init__(self, broker: _BrokerAddress, client_id: str) -> None:
        self._broker = broker
        self._replies = SimpleQueue[ReasonCode | None]()
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        self._client.connect_timeout = _CONNECT_TIMEOUT_S
        self._client.on_connect = self._on_connect
        self._client.on_unsubscribe = lambda *_: self._replies.put(None)

    def open(self) -> None:
        broker = self._broker
        if broker.user:
            self._client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            self._client.tls_set()
        self._client.will_set(f"{broker.topic}/state", "offline", qos=1, retain=True)
        self._client.on_socket_open = _send_at_once
        self._client.connect(broker.host, broker.port, _KEEP_ALIVE_S)
        self._client.loop_start()
        reason = self._reply(_CONNECT_TIMEOUT_S)
        if reason and reason.is_failure:
            raise ConnectionError(f"it refuses the station ({reason})")

    def send(self, subtopic: str, text: str, qos: int, retain: bool = False) -> None:
        """Publish without waiting. This one never raises."""
        self._client.publish(f"{self._broker.topic}/{subtopic}", text, qos, retain)

    def probe(self) -> None:
        """Wait until the broker has received all that was sent."""
        # Any broker acknowledges this, whatever the station's rights, and no subscriber sees it.
        self._client.unsubscribe(f"{self._broker.topic}/probe")
        self._reply(_REPLY_TIMEOUT_S)

    def abort(self) -> None:
        """Reset the connection, so that unsent bytes are dropped and the broker sends the will."""
        connection = self._client.socket()
        if isinstance(connection, socket.socket):
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                # paho's thread then closes it. A TLS socket's own method would end its encryption.
                socket.socket.shutdown(connection, socket.SHUT_RD)
        self._client.loop_stop()
        if connection:
            connection.close()

    def _reply(self, timeout_s: float) -> ReasonCode | None:
        try:
            return self._replies.get(timeout=timeout_s)
        except Empty:
            raise TimeoutError(f"it has not replied within {timeout_s} s") from None

    def _on_connect(
        self, _client: Client, _data: Any, _flags: ConnectFlags, reason: ReasonCode, _: Any
    ) -> None:
        self._replies.put(reason)


class MqttPublisher:
    """Sends records to TOPIC/answers and TOPIC/decisions, and keeps TOPIC/state true."""

    def __init__(self, url: str, run_folder: Path, equipment: EquipmentAlarms) -> None:
        self._broker = _parse_address(url)
        self._equipment = equipment
        # With the same id, a new connection ends the old one, whose will then cannot come later.
        identity = f"{host_name()} {run_folder} {self._broker.topic}"
        self._client_id = "recil" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:18]
        self._connection: _Connection | None = None
        self._decisions = deque[Row](maxlen=_MAX_WAITING_DECISIONS)
        self._has_tried = threading.Event()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._has_tried.wait(_CONNECT_TIMEOUT_S)  # so that the first answer is not lost in silence

    def publish_answer(self, row: Row) -> None:
        connection = self._connection
        if connection and row["source"] != "page" and not row["late"]:
            connection.send("answers", json.dumps(row), qos=0)

    def publish_decision(self, row: Row) -> None:
        """Send a decided record. Unlike an answer, it waits for a broker that is down."""
        if row["source"] != "page":
            self._decisions.append(row)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.is_set():
            connection = _Connection(self._broker, self._client_id)
            try:
                connection.open()
                self._keep_up(connection)
            except (OSError, ValueError) as error:  # ValueError: a host's name is malformed
                self._report(error)
            self._connection = None
            self._has_tried.set()
            connection.abort()
            self._stop.wait(_RETRY_S)

    def _keep_up(self, connection: _Connection) -> None:
        self._connection = connection
        self._equipment.clear("mqtt")
        connection.send("state", "online", qos=1, retain=True)
        self._has_tried.set()

        is_stopping = False
        while not is_stopping:
            is_stopping = self._stop.wait(_PROBE_PERIOD_S)
            connection.probe()
            while self._decisions:
                connection.send("decisions", json.dumps(self._decisions[0]), qos=1)
                connection.probe()
                self._decisions.popleft()

    def _report(self, error: Exception) -> None:
        remedy = "It is tried again."
        if isinstance(error, ssl.SSLCertVerificationError):
            remedy = "If your company has issued it, set SSL_CERT_FILE to the issuer's PEM file."
        cause = f"The MQTT broker {self._broker} cannot be used: {reason_for(error)}."
        alarm = f"The answers do not reach the machines. {cause}"
        self._equipment.report("mqtt", alarm, RecilError(cause, remedy))
