"""A Shelly plug with a known power curve. It shares no code with recil's simulator."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FakePlug(ThreadingHTTPServer):
    """`watts` maps Unix time to power. `overrides` maps a path to (status, body, headers)."""

    def __init__(self, generation, watts=lambda unix_s: 100.0, password=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.generation, self.watts, self.password = generation, watts, password
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.overrides = {}
        self.requested = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def bodies(self):
        power = round(self.watts(time.time()), 2)
        locked = self.password is not None
        if self.generation == 1:
            meter = {"power": power, "is_valid": True, "timestamp": 1707339441, "total": 5120}
            return {
                "/shelly": {"type": "SHPLG-S", "mac": "AABBCC001122", "auth": locked},
                "/status": {"meters": [meter], "uptime": 900},
                "/meter/0": meter,
            }
        switch = {"id": 0, "output": True, "apower": power, "aenergy": {"total": 7301.25}}
        return {
            "/shelly": {"id": "shellyplugsg3-aabbcc", "gen": self.generation, "auth_en": locked},
            "/rpc/Shelly.GetStatus": {"switch:0": switch, "sys": {"uptime": 900}},
            "/rpc/Switch.GetStatus?id=0": switch,
        }

    def accepts(self, header, path):
        if self.generation == 1:
            return header == "Basic " + base64.b64encode(f"admin:{self.password}".encode()).decode()
        given = dict(re.findall(r'(\w+)="?([^",]*)', header))
        secret, request = sha256(f"admin:plug:{self.password}"), sha256(f"GET:{path}")
        proof = sha256(f"{secret}:bm9uY2U=:{given.get('nc')}:{given.get('cnonce')}:auth:{request}")
        return given.get("response") == proof


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        plug = self.server
        plug.requested.append(self.path)
        locked = plug.password and self.path != "/shelly"
        if locked and not plug.accepts(self.headers.get("Authorization", ""), self.path):
            challenge = 'Digest qop="auth", realm="plug", nonce="bm9uY2U=", algorithm=SHA-256'
            self.answer(401, {}, {"WWW-Authenticate": challenge})
        elif self.path in plug.overrides:
            self.answer(*plug.overrides[self.path])
        else:
            body = plug.bodies().get(self.path)
            self.answer(200 if body else 404, body)

    def answer(self, status, body, headers=None):
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *details):
        pass
