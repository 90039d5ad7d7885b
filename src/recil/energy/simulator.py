"""A simulated Shelly plug: an HTTP server whose power follows this machine's CPU load."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from recil.energy.poller import Poller
from recil.energy.shelly import SIMULATOR_MARK
from recil.energy.utilisation import CpuTime

_REFRESH_S = 0.25


class SimulatedPlug(ThreadingHTTPServer):
    def __init__(self, port: int, generation: int, idle_w: float, full_load_w: float) -> None:
        self._generation = generation
        self._idle_w, self._full_load_w = idle_w, full_load_w
        self._power_w, self._total_j = idle_w, 0.0
        self._booted_s = self._refreshed_s = time.monotonic()
        self._cpu_time = CpuTime.now()
        self._poller = Poller(self._refresh, _REFRESH_S)
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def server_close(self) -> None:
        self._poller.stop()
        super().server_close()

    def replies(self) -> dict[str, dict[str, Any]]:
        """Return the current reply for each URL path."""
        # Different settings give a different identity, so each has its own baseline and lock.
        mac = f"SIM-{self.server_port}-{self._idle_w:g}-{self._full_load_w:g}"
        device = {"mac": mac, SIMULATOR_MARK: True}
        power_w, uptime_s = round(self._power_w, 1), int(time.monotonic() - self._booted_s)
        if self._generation == 1:
            meter = {"power": power_w, "is_valid": True, "total": int(self._total_j / 60)}
            return {
                "/shelly": {**device, "type": "SHPLG-S", "auth": False, "num_meters": 1},
                "/status": {"meters": [meter], "relays": [{"ison": True}], "uptime": uptime_s},
                "/meter/0": meter,
            }
        energy = {"total": round(self._total_j / 3600, 3)}
        switch = {"id": 0, "output": True, "apower": power_w, "aenergy": energy}
        return {
            "/shelly": {**device, "gen": self._generation, "auth_en": False},
            "/rpc/Shelly.GetStatus": {"switch:0": switch, "sys": {"uptime": uptime_s}},
            "/rpc/Switch.GetStatus": switch,
        }

    def _refresh(self) -> None:
        now_s, cpu_time = time.monotonic(), CpuTime.now()
        load = cpu_time.load_since(self._cpu_time) or 0
        self._power_w = self._idle_w + load * (self._full_load_w - self._idle_w)
        self._total_j += self._power_w * (now_s - self._refreshed_s)
        self._refreshed_s, self._cpu_time = now_s, cpu_time


class _Handler(BaseHTTPRequestHandler):
    server: SimulatedPlug

    def do_GET(self) -> None:
        reply = self.server.replies().get(urlsplit(self.path).path)
        body = json.dumps(reply or {"code": 404, "message": "No handler"}).encode()
        self.send_response(200 if reply else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since one line per second would flood the terminal."""
