"""A simulated meter: an HTTP server whose power follows this machine's CPU load."""

import json
import ssl
import time
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import trustme

from recil.config.meter_address import MeterAddress
from recil.energy import simulated_replies
from recil.energy.http_client import SIMULATOR_MARK
from recil.energy.poller import Poller
from recil.energy.simulated_replies import Replies, State
from recil.energy.utilisation import CpuTime
from recil.support.files import replacing
from recil.support.host import home_folder

_HOST = "127.0.0.1"
_REFRESH_S = 0.25


class SimulatedPlug(ThreadingHTTPServer):
    def __init__(
        self,
        port: int,
        generation: int,
        idle_watts: float,
        full_watts: float,
        kind: str = "shelly",
        https: bool = False,
    ) -> None:
        self._kind, self._protocol = kind, "https" if https else "http"
        imitations: dict[str, Callable[[State], Replies]] = {
            "shelly": partial(simulated_replies.shelly, generation=generation),
            "tasmota": simulated_replies.tasmota,
            "homeassistant": simulated_replies.home_assistant,
            "redfish": simulated_replies.redfish,
        }
        self._replies_for = imitations[kind]
        self._idle_w, self._full_load_w = idle_watts, full_watts
        self._power_w, self._total_j = idle_watts, 0.0
        self._booted_s = self._refreshed_s = time.monotonic()
        self._cpu_time = CpuTime.now()
        self._poller = Poller(self._refresh, _REFRESH_S)
        super().__init__((_HOST, port), _Handler)
        if https:
            self.socket = _own_tls().wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    @property
    def url(self) -> str:
        path = f"/{simulated_replies.SENSOR}" if self._kind == "homeassistant" else ""
        host = f"{_HOST}:{self.server_port}"
        return str(MeterAddress(self._kind, self._protocol, "", host, path, None))

    def server_close(self) -> None:
        self._poller.stop()
        super().server_close()

    def handle_error(self, *details: Any) -> None:
        """Print nothing for a client that hangs up, as one does after fetching the certificate."""

    def replies(self) -> Replies:
        # Different settings give a different identity, so each has its own baseline and lock.
        name = f"SIM-{self.server_port}-{self._idle_w:g}-{self._full_load_w:g}"
        uptime_s = int(time.monotonic() - self._booted_s)
        return self._replies_for(State(name, self._power_w, self._total_j, uptime_s))

    def _refresh(self) -> None:
        now_s, cpu_time = time.monotonic(), CpuTime.now()
        load = cpu_time.load_since(self._cpu_time) or 0
        self._power_w = self._idle_w + load * (self._full_load_w - self._idle_w)
        self._total_j += self._power_w * (now_s - self._refreshed_s)
        self._refreshed_s, self._cpu_time = now_s, cpu_time


def _own_tls() -> ssl.SSLContext:
    """Return a context with a certificate that outlasts a restart, since recil pins it."""
    file = home_folder("certificates") / "plug-sim.key"
    if not file.exists():
        with replacing(file) as draft:
            trustme.CA().issue_cert(_HOST).private_key_and_cert_chain_pem.write_to_path(draft)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


class _Handler(BaseHTTPRequestHandler):
    server: SimulatedPlug

    def do_GET(self) -> None:
        replies = self.server.replies()
        reply = replies.get(self.path.partition("&")[0]) or replies.get(urlsplit(self.path).path)
        content = reply or {"code": 404, "message": "No handler"}
        body = json.dumps(content | {SIMULATOR_MARK: True}).encode()
        self.send_response(200 if reply else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since one line per second would flood the terminal."""
