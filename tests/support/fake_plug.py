"""A Shelly plug with a known power curve. It shares no code with recil's simulator."""

import base64
import hashlib
import json
import re
import time
from http.server import BaseHTTPRequestHandler

from tests.support.fake_server import FakeServer


class FakePlug(FakeServer):
    """`watts` maps Unix time to power. `overrides` maps a path to (status, body, headers).

    Its Digest is that of firmware 2: `nc` must rise from 1 for each nonce, and nonces expire.
    """

    def __init__(self, generation, watts=lambda unix_s: 100.0, password=None, https=False):
        super().__init__(Handler, https)
        self.generation, self.watts, self.password = generation, watts, password
        self.url = self.origin
        self.status_path = "/status" if generation == 1 else "/rpc/Shelly.GetStatus"
        self.overrides = {}
        self.nonces, self.expired = {}, set()  # each one's last count
        self.has_clock = True
        self.booted_s = time.time() - 900
        self.total_j, self.counted_s = (307_200 if generation == 1 else 26_284_500), None

    def reboot(self, away_s):
        self.away_until_s = self.booted_s = self.counted_s = time.time() + away_s
        self.total_j = 0 if self.generation == 1 else self.total_j // 3600 * 3600
        self.nonces = {}

    def expire_nonces(self):
        self.expired |= set(self.nonces)

    def bodies(self):
        now_s = time.time()
        power, uptime = round(self.watts(now_s), 2), int(now_s - self.booted_s)
        if self.counted_s:  # it stands still until a test sets this
            self.total_j += power * (now_s - self.counted_s)
            self.counted_s = now_s
        locked = self.password is not None
        if self.generation == 1:
            meter = {"power": power, "is_valid": True, "total": self.total_j // 60 * self.has_clock}
            clock = {"uptime": uptime, "unixtime": 1707339441 * self.has_clock}
            return {
                "/shelly": {"type": "SHPLG-S", "mac": "AABBCC001122", "auth": locked},
                "/status": {"meters": [meter], "mac": "AABBCC001122", **clock},
            }
        switch = {
            "id": 0,
            "output": True,
            "apower": power,
            "aenergy": {"total": self.total_j / 3600},
        }
        return {
            "/shelly": {"id": "shellyplugsg3-aabbcc", "gen": self.generation, "auth_en": locked},
            "/rpc/Shelly.GetStatus": {"switch:0": switch, "sys": {"uptime": uptime}},
        }

    def challenge(self, header, path):
        """None for the right credentials."""
        if self.generation == 1:
            right = "Basic " + base64.b64encode(f"admin:{self.password}".encode()).decode()
            return None if header == right else 'Basic realm="plug"'
        given = dict(re.findall(r'(\w+)="?([^",]*)', header))
        nonce, count = given.get("nonce"), given.get("nc", "0")
        secret, request = sha256(f"admin:plug:{self.password}"), sha256(f"GET:{path}")
        proof = sha256(f"{secret}:{nonce}:{count}:{given.get('cnonce')}:auth:{request}")
        last = self.nonces.get(nonce)
        counts_on = last is not None and (int(count, 16) > last > 0 or int(count, 16) == last + 1)
        if given.get("response") == proof and counts_on and nonce not in self.expired:
            self.nonces[nonce] = int(count, 16)
            return None
        new = base64.b64encode(self.dice.randbytes(8)).decode()
        self.nonces[new] = 0
        stale = ", stale=true" if nonce in self.expired else ""
        return f'Digest qop="auth", realm="plug", nonce="{new}", algorithm=SHA-256{stale}'


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        plug = self.server
        plug.requested.append(self.path)
        if time.time() < plug.away_until_s:
            return
        if plug.dice.random() < plug.failing_share:
            self.fail(plug.dice.randrange(4))
        elif self.path in plug.overrides:
            self.answer(*plug.overrides[self.path])
        elif (plug.password and self.path != "/shelly") and (
            challenge := plug.challenge(self.headers.get("Authorization", ""), self.path)
        ):
            self.answer(401, {}, {"WWW-Authenticate": challenge})
        else:
            body = plug.bodies().get(self.path)
            self.answer(200 if body else 404, body)

    def fail(self, how):
        """By an error, garbage, a time-out or a dropped connection."""
        if how == 0:
            self.answer(500, {})
        elif how == 1:
            self.answer(200, b'{"meters": [{"pow\xff')
        elif how == 2:
            time.sleep(2.5)

    def answer(self, status, body, headers=None):
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *details):
        pass
