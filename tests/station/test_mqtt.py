"""Answers reach a real Mosquitto broker."""

import json
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Queue

import pytest
import trustme
from paho.mqtt import subscribe
from paho.mqtt.client import CallbackAPIVersion, Client

import recil
from tests.support.serving import serving, shots, until
from tests.support.station import COLOUR_OF


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def broker(port, more_settings=""):
    """Run a broker, and yield a queue that gets the topic and the text of each message."""
    settings = f"allow_anonymous true\nuser root\nlistener {port} 127.0.0.1\n{more_settings}"
    Path("broker.conf").write_text(settings)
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


class Relay:
    """Passes connections on to a port, until it is told to stall or to drop them."""

    def __init__(self, target_port):
        self.flows = threading.Event()
        self.flows.set()
        self._target_port = target_port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self._station_sides = []
        self._broker_sides = []
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_station_side(self):
        """End the station's connections, while the broker still takes them for open."""
        _end(self._station_sides)

    def drop_broker_side(self, keeping_latest):
        _end(self._broker_sides[:-1] if keeping_latest else self._broker_sides)

    def close(self):
        _end([self._server, *self._station_sides, *self._broker_sides])
        self.flows.set()
        for connection in [self._server, *self._station_sides, *self._broker_sides]:
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                station_side, _ = self._server.accept()
                broker_side = socket.create_connection(("127.0.0.1", self._target_port))
                self._station_sides.append(station_side)
                self._broker_sides.append(broker_side)
                for pair in [(station_side, broker_side), (broker_side, station_side)]:
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while content := source.recv(65536):
                self.flows.wait()
                target.sendall(content)
            if source in self._broker_sides:
                _end([target])


def _end(connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def retained_state(port):
    message = subscribe.simple("line/state", hostname="127.0.0.1", port=port)
    return message.payload.decode()


def received(messages, topic):
    """Empty the queue, and return the records that have come on one topic."""
    time.sleep(1)
    arrived = [messages.get() for _ in range(messages.qsize())]
    return [json.loads(text) for name, text in arrived if name == f"line/{topic}"]


def alarms(station):
    return station.json("/health")["alarms"]


@contextmanager
def line_behind_a_relay(run, *options):
    port = free_port()
    with (
        broker(port) as messages,
        closing(Relay(port)) as relay,
        serving(run, "--mqtt", f"mqtt://127.0.0.1:{relay.port}/line", *options) as station,
    ):
        yield station, relay, messages, port


@pytest.mark.station
def test_only_the_lines_answers_and_their_decisions_are_published(run):
    (red,) = shots(COLOUR_OF["a"], 1)
    with line_behind_a_relay(run) as (station, _, messages, _):
        from_page = station.ask(red, source="page")
        from_line = station.ask(red, reference="serial 7")
        station.post("/predict", data=b"no photo")
        answered, unreadable = received(messages, "answers")
        assert answered == from_line
        assert unreadable["doubtful"] is True

        station.label([from_page["id"], from_line["id"]], "b")
        (decided,) = received(messages, "decisions")
        assert decided == from_line | {"decision": "b", "decided": decided["decided"]}


@pytest.mark.station
def test_the_state_is_true_after_a_drop_that_the_broker_notices_late(run):
    with line_behind_a_relay(run) as (station, relay, _, port):
        relay.drop_station_side()
        until(lambda: alarms(station) == ["mqtt"])
        until(lambda: alarms(station) == [])
        relay.drop_broker_side(keeping_latest=True)
        time.sleep(1)
        assert retained_state(port) == "online"

        station.process.terminate()
        until(lambda: retained_state(port) == "offline")


@pytest.mark.station
def test_a_stall_raises_the_alarm_and_delays_decisions_but_no_later_answer(run):
    (red,) = shots(COLOUR_OF["a"], 1)
    with line_behind_a_relay(run) as (station, relay, messages, port):
        relay.flows.clear()
        until(lambda: alarms(station) == ["mqtt"], seconds=5)
        stalled = station.ask(red)
        station.label([stalled["id"]], "b")
        until(lambda: retained_state(port) == "offline")

        relay.flows.set()
        until(lambda: alarms(station) == [])
        time.sleep(4)  # the attempts that the relay has held back may yet displace the connection
        until(lambda: alarms(station) == [])
        assert retained_state(port) == "online"
        arrived = [messages.get() for _ in range(messages.qsize())]
        topics = {topic for topic, _ in arrived}
        assert topics == {"line/state", "line/decisions"}


@pytest.mark.station
def test_a_companys_certificate_is_named_as_the_cause_until_it_is_trusted(run):
    company = trustme.CA()
    company.cert_pem.write_to_path("company.pem")
    company.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("broker.pem")
    tls_port = free_port()
    listener = f"listener {tls_port} 127.0.0.1\ncertfile broker.pem\nkeyfile broker.pem\n"
    options = ["--mqtt", f"mqtts://127.0.0.1:{tls_port}/line"]
    with broker(free_port(), listener) as messages:
        with serving(run, *options) as station:
            assert "certificate verify failed" in station.json("/status")["alarms"]["mqtt"]
        with serving(run, *options, SSL_CERT_FILE="company.pem") as station:
            assert messages.get(timeout=60) == ("line/state", "online")
        assert messages.get(timeout=60) == ("line/state", "offline")


@pytest.mark.parametrize("address", ["http://127.0.0.1", "mqtt://127.0.0.1/a/#", "mqtt://"])
def test_a_wrong_address_is_refused(run, address):
    with pytest.raises(recil.InputError, match="not a broker's address"):
        recil.serve(run, port=0, mqtt=address)
