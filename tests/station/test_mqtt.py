"""Answers reach a real Mosquitto broker."""

import json
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from queue import Queue

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

import recil
from tests.support.serving import serving, shots, until
from tests.support.station import COLOUR_OF


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def broker(port):
    """Run a broker, and yield a queue that gets the topic and the text of each message."""
    Path("broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\n")
    messages = Queue()

    def on_message(client, userdata, message):
        messages.put((message.topic, message.payload.decode()))

    subscriber = Client(CallbackAPIVersion.VERSION2)
    subscriber.on_message = on_message

    def try_to_connect():
        try:
            return subscriber.connect("127.0.0.1", port) == 0
        except OSError:
            return False

    with subprocess.Popen(["mosquitto", "-c", "broker.conf"]) as process:
        try:
            until(try_to_connect)
            subscriber.subscribe("#")
            subscriber.loop_start()
            yield messages
        finally:
            subscriber.disconnect()
            subscriber.loop_stop()
            process.terminate()


@pytest.mark.station
def test_answers_are_published_but_never_late(run):
    port = free_port()
    (red,) = shots(COLOUR_OF["a"], 1)
    (green,) = shots(COLOUR_OF["b"], 1)
    with serving(run, "--mqtt", f"mqtt://127.0.0.1:{port}/line/1") as station:
        # The broker is still down, so this answer must never arrive.
        assert station.ask(red)["top"][0]["class"] == "a"
        until(lambda: station.json("/health")["alarms"] == ["mqtt"])

        with broker(port) as messages:
            assert messages.get(timeout=60) == ("line/1/state", "online")

            row = station.ask(green)
            topic, text = messages.get(timeout=60)
            assert topic == "line/1/answers"
            assert json.loads(text) == row
            assert station.json("/health")["alarms"] == []

            station.process.kill()
            assert messages.get(timeout=60) == ("line/1/state", "offline")


@pytest.mark.parametrize("address", ["http://127.0.0.1", "mqtt://127.0.0.1/a/#", "mqtt://"])
def test_a_wrong_address_is_refused(run, address):
    with pytest.raises(recil.InputError, match="not a broker's address"):
        recil.serve(run, port=0, mqtt=address)
