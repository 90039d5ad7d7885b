"""Publishes each answer to an MQTT broker. A broker that is down delays no answer."""

import json
import os
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from recil.errors import InputError
from recil.logs import log
from recil.station.answer_log import AnswerRow
from recil.station.station import StationService

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_DEFAULT_TOPIC = "recil"
_NOT_IN_A_TOPIC = "#+\0"
_KEEP_ALIVE_S = 15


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


class MqttPublisher:
    """Sends JSON to TOPIC/answers, and keeps `online` or `offline` in TOPIC/state."""

    def __init__(self, url: str, station: StationService) -> None:
        self._broker = _parse_address(url)
        self._station = station
        self._answers_topic = f"{self._broker.topic}/answers"
        self._state_topic = f"{self._broker.topic}/state"

        self._client = Client(CallbackAPIVersion.VERSION2)
        if self._broker.user:
            self._client.username_pw_set(self._broker.user, self._broker.password)
        if self._broker.uses_tls:
            self._client.tls_set()
        self._client.will_set(self._state_topic, "offline", qos=1, retain=True)
        self._client.reconnect_delay_set(min_delay=1, max_delay=10)
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connection_lost
        self._client.on_disconnect = self._on_connection_lost

        self._client.connect_async(self._broker.host, self._broker.port, keepalive=_KEEP_ALIVE_S)
        self._client.loop_start()

    def publish(self, row: AnswerRow) -> None:
        # Never queued or sent again, since a late answer would sort the wrong part.
        self._client.publish(self._answers_topic, json.dumps(row), qos=0)

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.publish(self._state_topic, "offline", qos=1, retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(
        self,
        client: Client,
        userdata: Any,
        flags: ConnectFlags,
        reason: ReasonCode,
        properties: Properties | None,
    ) -> None:
        if reason.is_failure:
            log.warning(f"the MQTT broker {self._broker} refuses the station: {reason}")
            return
        client.publish(self._state_topic, "online", qos=1, retain=True)
        self._station.clear_fault("mqtt")

    def _on_connection_lost(self, *_: Any) -> None:
        if "mqtt" not in self._station.faults:
            log.warning(f"the MQTT broker {self._broker} does not answer, and is tried again")
        self._station.faults["mqtt"] = "The answers do not reach the machines. Check the network."
