"""`recil plug-sim`: an HTTP server that imitates a meter, with power that follows the CPU load."""

import json
import ssl
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from recil.config.meter_address import MeterAddress
from recil.energy.clock import Poller
from recil.energy.http_client import SIMULATOR_MARK
from recil.energy.utilisation import CpuTime
from recil.files import replacing
from recil.host import home_folder
from recil.units import JOULES_PER_KWH

_HOST = "127.0.0.1"
_REFRESH_S = 0.25
_SENSOR = "sensor.simulated_power"

_Replies = dict[str, dict[str, Any]]  # by path, with the query where that selects the reply


class SimulatedPlug(ThreadingHTTPServer):
    """A meter on 127.0.0.1. It marks its replies, so that no run records them as measured.

    Args:
        port: The port to listen on, or 0 for any free one.
        generation: The generation of a Shelly. Other kinds ignore it.
        idle_watts: The power to report at no load.
        full_watts: The power to report with all cores busy.
        kind: The meter to imitate: `shelly`, `tasmota`, `homeassistant` or `redfish`.
        https: Whether to answer by HTTPS.
    """

    def __init__(
        self,
        port: int,
        generation: int,
        idle_watts: float,
        full_watts: float,
        kind: str = "shelly",
        https: bool = False,
    ) -> None:
        self._kind = kind
        self._generation = generation
        self._protocol = "https" if https else "http"
        self._idle_w = idle_watts
        self._full_load_w = full_watts

        self._power_w = idle_watts
        self._total_j = 0.0
        self._booted_s = time.monotonic()
        self._refreshed_s = self._booted_s
        self._cpu_time = CpuTime.now()
        self._poller = Poller(self._refresh, _REFRESH_S)

        super().__init__((_HOST, port), _ReplyHandler)
        # Different settings give a different identity, so each has its own baseline and lock.
        self._identity = f"SIM-{self.server_port}-{idle_watts:g}-{full_watts:g}"
        if https:
            self.socket = _tls_context().wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    @property
    def url(self) -> str:
        """The value of `--meter` that reads this plug."""
        address = MeterAddress(
            kind=self._kind,
            protocol=self._protocol,
            user="",
            host=f"{_HOST}:{self.server_port}",
            path=f"/{_SENSOR}" if self._kind == "homeassistant" else "",
            channel=None,
        )
        return str(address)

    def replies(self) -> _Replies:
        """Return what the meter would now answer to each request."""
        by_kind = {
            "shelly": self._shelly_replies,
            "tasmota": self._tasmota_replies,
            "homeassistant": self._home_assistant_replies,
            "redfish": self._redfish_replies,
        }
        return by_kind[self._kind]()

    def server_close(self) -> None:
        self._poller.stop()
        super().server_close()

    def handle_error(self, *details: Any) -> None:
        """Print nothing for a client that hangs up, as one does after fetching the certificate."""

    def _refresh(self) -> None:
        now_s = time.monotonic()
        cpu_time = CpuTime.now()
        load = cpu_time.load_since(self._cpu_time) or 0
        self._power_w = self._idle_w + load * (self._full_load_w - self._idle_w)
        self._total_j += self._power_w * (now_s - self._refreshed_s)
        self._refreshed_s = now_s
        self._cpu_time = cpu_time

    def _uptime_s(self) -> int:
        return int(time.monotonic() - self._booted_s)

    def _shelly_replies(self) -> _Replies:
        power_w = round(self._power_w, 1)
        uptime_s = self._uptime_s()
        if self._generation == 1:
            meter = {"power": power_w, "is_valid": True, "total": int(self._total_j / 60)}
            return {
                "/shelly": {
                    "mac": self._identity,
                    "type": "SHPLG-S",
                    "auth": False,
                    "num_meters": 1,
                },
                "/status": {"meters": [meter], "relays": [{"ison": True}], "uptime": uptime_s},
                "/meter/0": meter,
            }
        energy = {"total": round(self._total_j / 3600, 3)}
        switch = {"id": 0, "output": True, "apower": power_w, "aenergy": energy}
        return {
            "/shelly": {"mac": self._identity, "gen": self._generation, "auth_en": False},
            "/rpc/Shelly.GetStatus": {"switch:0": switch, "sys": {"uptime": uptime_s}},
            "/rpc/Switch.GetStatus": switch,
        }

    def _tasmota_replies(self) -> _Replies:
        energy = {"Power": round(self._power_w), "Total": round(self._total_j / JOULES_PER_KWH, 3)}
        sensors = {"StatusSNS": {"ENERGY": energy}}
        device = {
            "StatusNET": {"Mac": self._identity},
            "StatusSTS": {"UptimeSec": self._uptime_s()},
        }
        return {"/cm?cmnd=Status%2010": sensors, "/cm?cmnd=Status%200": sensors | device}

    def _home_assistant_replies(self) -> _Replies:
        state = {
            "entity_id": _SENSOR,
            "state": f"{self._power_w:.1f}",
            "attributes": {"unit_of_measurement": "W", "device_class": "power"},
            "last_updated": datetime.now(UTC).isoformat(),
        }
        return {f"/api/states/{_SENSOR}": state}

    def _redfish_replies(self) -> _Replies:
        chassis = f"/redfish/v1/Chassis/{self._identity}"
        return {
            "/redfish/v1/Chassis": {"Members": [{"@odata.id": chassis}]},
            chassis: {"ChassisType": "RackMount"},
            f"{chassis}/Power": {"PowerControl": [{"PowerConsumedWatts": round(self._power_w)}]},
        }


def _tls_context() -> ssl.SSLContext:
    """Return a context with a certificate that outlasts a restart, since recil pins it."""
    file = home_folder("certificates") / "plug-sim.key"
    if not file.exists():
        import trustme  # an optional dependency

        certificate = trustme.CA().issue_cert(_HOST)
        with replacing(file) as draft:
            certificate.private_key_and_cert_chain_pem.write_to_path(draft)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


class _ReplyHandler(BaseHTTPRequestHandler):
    server: SimulatedPlug

    def do_GET(self) -> None:
        replies = self.server.replies()
        path_with_command = self.path.partition("&")[0]  # Tasmota's login follows the command
        reply = replies.get(path_with_command) or replies.get(urlsplit(self.path).path)
        content = reply or {"code": 404, "message": "No handler"}
        body = json.dumps(content | {SIMULATOR_MARK: True}).encode()

        self.send_response(200 if reply else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since one line per second would flood the terminal."""
