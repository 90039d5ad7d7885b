"""Tasmota, Home Assistant and Redfish with a known power curve, as their makers document them.

They share no code with recil's clients or its simulator.
"""

import base64
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from tests.support.fake_server import FakeHandler, FakeServer

SECRET = "hunter2 &%=?/größe"


class FakeMeter(FakeServer):
    """A meter whose password is `SECRET`.

    A subclass has a `url`, a `switching_url` that would switch a real device off, and a method
    `answer`. That returns a status and a body, or None for a request that is a command.

    Attributes:
        watts: A function from Unix time to power.
        period_s: How often its value is refreshed.
        commands: The requests so far that a real device would have taken for a command.
    """

    def __init__(self, watts=lambda unix_s: 150.0, https=False, certificate=None):
        super().__init__(MeterHandler, https, certificate)
        self.watts = watts
        self.period_s = 1e-3
        self.commands = []
        self.booted_s = time.time()
        self.counted_s = self.booted_s
        self.total_j = 1000 * 3600

    def reboot(self, away_s):
        self.booted_s = time.time() + away_s
        self.counted_s = self.booted_s
        self.away_until_s = self.booted_s

    @property
    def refreshed_s(self):
        return time.time() // self.period_s * self.period_s

    @property
    def power_w(self):
        return self.watts(self.refreshed_s)


class FakeTasmota(FakeMeter):
    refusal_status = 401
    other_channels = ()  # the watts of each

    @property
    def url(self):
        return f"tasmota+{self.origin}"

    @property
    def switching_url(self):
        return f"{self.url}/cm?cmnd=Power%20Off"

    def answer(self, path, query, authorization):
        command = query.get("cmnd", [""])
        if path != "/cm" or command not in (["Status 0"], ["Status 10"]):
            return None
        if query.get("user") != ["admin"] or query.get("password") != [SECRET]:
            return self.refusal_status, {"WARNING": "Need user=<username>&password=<password>"}

        self.total_j += self.power_w * (time.time() - self.counted_s)
        self.counted_s = time.time()
        power = round(self.power_w)
        energy = {
            "Total": self.total_j // 3600 / 1000,
            "Power": [power, *self.other_channels] if self.other_channels else power,
        }
        reply = {"StatusSNS": {"Time": "2026-01-05T10:00:00", "ENERGY": energy}}
        if command == ["Status 0"]:
            reply["Status"] = {"Module": 0, "Power": 1}  # the relay's state, and no watts
            reply["StatusNET"] = {"Mac": "84:F3:EB:00:11:22"}
            reply["StatusSTS"] = {"UptimeSec": int(time.time() - self.booted_s), "POWER": "ON"}
        return 200, reply


class FakeHomeAssistant(FakeMeter):
    unit = "W"
    state = None  # text to report in place of the power
    is_reporting = False  # though its value stays the same, which only a template can see

    @property
    def url(self):
        return f"homeassistant+{self.origin}/sensor.plug_power"

    @property
    def switching_url(self):
        return f"homeassistant+{self.origin}/api/services/switch/turn_off/sensor.plug_power?a=b"

    def answer(self, path, query, authorization):
        if query or not path.startswith("/api/states/") or path.count("/") != 3:
            return None
        if authorization.encode("latin-1") != f"Bearer {SECRET}".encode():
            return 401, "401: Unauthorized"
        if path != "/api/states/sensor.plug_power":
            return 404, {"message": "Entity not found."}
        value = self.power_w / (1000 if self.unit == "kW" else 1)
        return 200, {
            "entity_id": "sensor.plug_power",
            "state": self.state or f"{value:.4f}",
            "attributes": {"unit_of_measurement": self.unit},
            "last_updated": datetime.fromtimestamp(self.refreshed_s, UTC).isoformat(),
        }

    def render(self, template):
        if not self.is_reporting:
            return 401, "401: Unauthorized"  # as for a user who is no administrator
        expression = "{{ states['sensor.plug_power'].last_reported }}"
        rendered = template.replace(expression, str(datetime.now(UTC)))
        return 200, json.loads(rendered)


class FakeRedfish(FakeMeter):
    is_new = False  # a new controller has EnvironmentMetrics in place of Power
    ROOT = "/redfish/v1/Chassis"

    @property
    def url(self):
        return f"redfish+{self.origin}".replace("//", "//root@")

    @property
    def switching_url(self):
        return f"{self.url}{self.ROOT}/System.Embedded.1/Actions/Chassis.Reset"

    def answer(self, path, query, authorization):
        if query or "Actions" in path or ".." in path or not path.startswith(self.ROOT):
            return None
        credentials = base64.b64encode(f"root:{SECRET}".encode()).decode()
        if authorization != f"Basic {credentials}":
            return 401, {"error": {"code": "Base.1.8.NoValidSession"}}

        chassis_ids = ["Enclosure.Internal.0-1", "../Systems/1", "System.Embedded.1"]
        members = [{"@odata.id": f"{self.ROOT}/{chassis_id}"} for chassis_id in chassis_ids]
        resources = {"": {"Members": members}, "/System.Embedded.1": {"ChassisType": "RackMount"}}
        if self.is_new:
            reading = {"PowerWatts": {"Reading": self.power_w}}
            resources["/System.Embedded.1/EnvironmentMetrics"] = reading
        else:
            control = {"PowerCapacityWatts": 1400, "PowerConsumedWatts": round(self.power_w)}
            resources["/System.Embedded.1/Power"] = {"PowerControl": [control]}
        reply = resources.get(path.removeprefix(self.ROOT))
        return (200, reply) if reply else (404, {})


class MeterHandler(FakeHandler):
    def do_GET(self):  # noqa: N802
        meter = self.server
        meter.requested.append(self.path)
        url = urlsplit(self.path)
        answer = meter.answer(url.path, parse_qs(url.query), self.headers.get("Authorization", ""))
        if answer is None:
            meter.commands.append(self.path)
        elif not self.fails():
            status, body = answer
            self.reply(status, body, {"Location": "/elsewhere"} if status == 308 else None)

    def do_POST(self):  # noqa: N802
        meter = self.server
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/template":
            status, body = meter.render(json.loads(content)["template"])
            self.reply(status, body)
        else:
            meter.commands.append(self.path)


FAKES = {"tasmota": FakeTasmota, "homeassistant": FakeHomeAssistant, "redfish": FakeRedfish}
