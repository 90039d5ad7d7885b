"""A Shelly plug with a known power curve. It shares no code with recil's simulator."""

import base64
import hashlib
import re
import time

from tests.support.fake_server import FakeHandler, FakeServer

MAC = "AABBCC001122"


class FakePlug(FakeServer):
    """A Shelly of any generation.

    Its Digest login is that of firmware 2: nonces expire, and each one's count must rise from 1.

    Attributes:
        watts: A function from Unix time to power.
        overrides: Replies to give instead, as `{path: (status, body)}`, optionally with headers.
        nonces: The last count of each nonce that it has handed out.
        has_clock: Whether it reaches a time server, without which Gen1 counts no energy.
    """

    def __init__(self, generation, watts=lambda unix_s: 100.0, password=None, https=False):
        super().__init__(PlugHandler, https)
        self.generation = generation
        self.watts = watts
        self.password = password
        self.url = self.origin
        self.status_path = "/status" if generation == 1 else "/rpc/Shelly.GetStatus"
        self.overrides = {}
        self.nonces = {}
        self.has_clock = True

        self._expired_nonces = set()
        self._booted_s = time.time() - 900
        self._total_j = 307_200 if generation == 1 else 26_284_500
        self._counted_until_s = None  # the counter stands still until the first reboot

    def reboot(self, away_s):
        self._booted_s = time.time() + away_s
        self._counted_until_s = self._booted_s
        self.away_until_s = self._booted_s
        self.nonces = {}
        if self.generation == 1:
            self._total_j = 0
        else:
            self._total_j = self._total_j // 3600 * 3600  # it has saved its whole watt-hours

    def expire_nonces(self):
        self._expired_nonces.update(self.nonces)

    def replies(self):
        """Return the present reply to each path."""
        now_s = time.time()
        power_w = round(self.watts(now_s), 2)
        uptime_s = int(now_s - self._booted_s)
        if self._counted_until_s:
            self._total_j += power_w * (now_s - self._counted_until_s)
            self._counted_until_s = now_s

        if self.generation == 1:
            return self._gen1_replies(power_w, uptime_s)
        return self._gen2_replies(power_w, uptime_s)

    def challenge(self, authorization, path):
        """Return the WWW-Authenticate header that refuses a request, or None to let it pass."""
        if not self.password or path == "/shelly":
            return None
        if self.generation == 1:
            return self._basic_challenge(authorization)
        return self._digest_challenge(authorization, path)

    def _gen1_replies(self, power_w, uptime_s):
        watt_minutes = self._total_j // 60 if self.has_clock else 0
        return {
            "/shelly": {"type": "SHPLG-S", "mac": MAC, "auth": self.password is not None},
            "/status": {
                "meters": [{"power": power_w, "is_valid": True, "total": watt_minutes}],
                "mac": MAC,
                "uptime": uptime_s,
                "unixtime": 1707339441 if self.has_clock else 0,
            },
        }

    def _gen2_replies(self, power_w, uptime_s):
        energy = {"total": self._total_j / 3600}
        return {
            "/shelly": {
                "id": "shellyplugsg3-aabbcc",
                "gen": self.generation,
                "auth_en": self.password is not None,
            },
            "/rpc/Shelly.GetStatus": {
                "switch:0": {"id": 0, "output": True, "apower": power_w, "aenergy": energy},
                "sys": {"uptime": uptime_s},
            },
        }

    def _basic_challenge(self, authorization):
        credentials = base64.b64encode(f"admin:{self.password}".encode()).decode()
        return None if authorization == f"Basic {credentials}" else 'Basic realm="plug"'

    def _digest_challenge(self, authorization, path):
        given = dict(re.findall(r'(\w+)="?([^",]*)', authorization))
        nonce = given.get("nonce")
        hex_count = given.get("nc", "0")
        count = int(hex_count, 16)
        secret = sha256(f"admin:plug:{self.password}")
        request = sha256(f"GET:{path}")
        proof = sha256(f"{secret}:{nonce}:{hex_count}:{given.get('cnonce')}:auth:{request}")

        is_expired = nonce in self._expired_nonces
        if given.get("response") == proof and self._count_rises(nonce, count) and not is_expired:
            self.nonces[nonce] = count
            return None

        new_nonce = base64.b64encode(self.rng.randbytes(8)).decode()
        self.nonces[new_nonce] = 0
        stale = ", stale=true" if is_expired else ""
        return f'Digest qop="auth", realm="plug", nonce="{new_nonce}", algorithm=SHA-256{stale}'

    def _count_rises(self, nonce, count):
        if nonce not in self.nonces:
            return False
        last_count = self.nonces[nonce]
        return count == 1 if last_count == 0 else count > last_count


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class PlugHandler(FakeHandler):
    def do_GET(self):  # noqa: N802
        plug = self.server
        plug.requested.append(self.path)
        if self.fails():
            return
        if self.path in plug.overrides:
            self.reply(*plug.overrides[self.path])
        elif challenge := plug.challenge(self.headers.get("Authorization", ""), self.path):
            self.reply(401, {}, {"WWW-Authenticate": challenge})
        else:
            body = plug.replies().get(self.path)
            self.reply(200 if body else 404, body)
