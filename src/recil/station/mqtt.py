"""Publishes each answer to an MQTT broker. A broker that is down delays no answer."""

import json
import os
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from recil.errors import InputError
from recil.logs import log
from recil.station.station import Row, Station

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Publisher:
    """Sends JSON to TOPIC/answers, and keeps `online` or `offline` in TOPIC/state."""

    def __init__(self, url: str, station: Station) -> None:
        try:
            address = urlsplit(url)
            port, topic = address.port or _PORTS[address.scheme], unquote(address.path).strip("/")
            if not address.hostname or {*topic} & {*"#+\0"} or address.query or "#" in url:
                raise ValueError(url)
        except (ValueError, KeyError):
            raise InputError(
                "--mqtt is not a broker's address.",
                "Write mqtt://HOST[:PORT][/TOPIC], or mqtts://, with no # or + in the topic.",
            ) from None
        self._topic, self._faults = topic or "recil", station.faults
        self._where = f"{address.hostname}:{port}"
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if address.username:
            password = unquote(address.password or "") or os.environ.get("RECIL_MQTT_PASSWORD")
            client.username_pw_set(unquote(address.username), password)
        if address.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._topic}/state", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect, client.on_disconnect = self._connected, self._lost
        client.on_connect_fail = self._lost
        client.connect_async(address.hostname, port, keepalive=15)
        client.loop_start()

    def publish(self, row: Row) -> None:
        # Never queued or sent again, since a late answer would sort the wrong part.
        self._client.publish(f"{self._topic}/answers", json.dumps(row), qos=0)

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.publish(f"{self._topic}/state", "offline", qos=1, retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def _connected(self, client: Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            log.warning(f"the MQTT broker {self._where} refuses the station: {reason}")
            return
        client.publish(f"{self._topic}/state", "online", qos=1, retain=True)
        self._faults.pop("mqtt", None)

    def _lost(self, *_: Any) -> None:
        if "mqtt" not in self._faults:
            log.warning(f"the MQTT broker {self._where} does not answer, and is tried again")
        self._faults["mqtt"] = "The answers do not reach the machines. Check the network."
