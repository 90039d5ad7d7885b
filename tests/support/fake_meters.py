"""Tasmota, Home Assistant and Redfish with a known power curve, as their makers document them.

They share no code with recil's clients or its simulator. A request that a real device would take
for a command is noted in `commands`.
"""

import base64
import json
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.support.fake_server import FakeServer

SECRET = "hunter2 &%=?/größe"


class FakeMeter(FakeServer):
    """`watts` maps Unix time to power. Its value is refreshed every `period_s`."""

    def __init__(self, watts=lambda unix_s: 150.0, https=False, certificate=None):
        super().__init__(Handler, https, certificate)
        self.watts, self.period_s = watts, 1e-3
        self.commands = []
        self.booted_s = self.counted_s = time.time()
        self.total_j = 1000 * 3600

    def reboot(self, away_s):
        self.away_until_s = self.booted_s = self.counted_s = time.time() + away_s

    @property
    def refreshed_s(self):
        return time.time() // self.period_s * self.period_s

    @property
    def power_w(self):
        return self.watts(self.refreshed_s)


class FakeTasmota(FakeMeter):
    refusal_status, other_channels = 401, ()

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
        if (query.get("user"), query.get("password")) != (["admin"], [SECRET]):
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
    unit, state = "W", None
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
        asked = "{{ states['sensor.plug_power'].last_reported }}"
        return 200, json.loads(template.replace(asked, str(datetime.now(UTC))))


class FakeRedfish(FakeMeter):
    is_new = False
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
        if authorization != "Basic " + base64.b64encode(f"root:{SECRET}".encode()).decode():
            return 401, {"error": {"code": "Base.1.8.NoValidSession"}}
        ids = "Enclosure.Internal.0-1", "../Systems/1", "System.Embedded.1"
        resources = {"": {"Members": [{"@odata.id": f"{self.ROOT}/{one}"} for one in ids]}}
        resources["/System.Embedded.1"] = {"ChassisType": "RackMount"}
        if self.is_new:
            reading = {"PowerWatts": {"Reading": self.power_w}}
            resources["/System.Embedded.1/EnvironmentMetrics"] = reading
        else:
            control = {"PowerCapacityWatts": 1400, "PowerConsumedWatts": round(self.power_w)}
            resources["/System.Embedded.1/Power"] = {"PowerControl": [control]}
        reply = resources.get(path.removeprefix(self.ROOT))
        return (200, reply) if reply else (404, {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        meter, url = self.server, urlsplit(self.path)
        meter.requested.append(self.path)
        answer = meter.answer(url.path, parse_qs(url.query), self.headers.get("Authorization", ""))
        if answer is None:
            meter.commands.append(self.path)
        elif time.time() < meter.away_until_s:
            return
        elif meter.dice.random() >= meter.failing_share:
            self.reply(answer[0], json.dumps(answer[1]).encode())
        elif (how := meter.dice.randrange(4)) < 2:
            self.reply(*[(500, b"{}"), (200, b'{"Sta\xff')][how])
        elif how == 2:
            time.sleep(2.5)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/api/template":
            return self.server.commands.append(self.path)
        status, reply = self.server.render(json.loads(body)["template"])
        return self.reply(status, json.dumps(reply).encode())

    def reply(self, status, body):
        self.send_response(status)
        if status == 308:
            self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


FAKES = {"tasmota": FakeTasmota, "homeassistant": FakeHomeAssistant, "redfish": FakeRedfish}
