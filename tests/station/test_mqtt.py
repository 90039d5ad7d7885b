"""Answers reach a real Mosquitto broker."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

import recil
from tests.support.serving import serving, shots, until
from tests.support.station import COLOUR_OF


@contextmanager
def broker(port):
    """Yield a queue of the topic and the text of each message."""
    Path("broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\n")
    messages, client = Queue(), Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, one: messages.put((one.topic, one.payload.decode()))

    def is_connected():
        with suppress(OSError):
            return client.connect("127.0.0.1", port) == 0

    with subprocess.Popen(["mosquitto", "-c", "broker.conf"]) as process:
        try:
            until(is_connected)
            client.subscribe("#")
            client.loop_start()
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()
            process.terminate()


@pytest.mark.publishes
@pytest.mark.station
def test_answers_are_published_but_never_late(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    red, green = (shots(COLOUR_OF[name], 1)[0] for name in "ab")
    with serving(run, "--mqtt", f"mqtt://127.0.0.1:{port}/line/1") as station:
        assert station.ask(red)["top"][0]["class"] == "a"
        until(lambda: station.json("/health")["alarms"] == ["mqtt"])
        with broker(port) as messages:
            assert messages.get(timeout=60) == ("line/1/state", "online")
            row = station.ask(green)
            topic, text = messages.get(timeout=60)
            assert (topic, json.loads(text)) == ("line/1/answers", row)
            assert station.json("/health")["alarms"] == []
            station.process.kill()
            assert messages.get(timeout=60) == ("line/1/state", "offline")


@pytest.mark.parametrize("address", ["http://127.0.0.1", "mqtt://127.0.0.1/a/#", "mqtt://"])
def test_a_wrong_address_is_refused(run, address):
    with pytest.raises(recil.InputError, match="not a broker's address"):
        recil.serve(run, port=0, mqtt=address)
