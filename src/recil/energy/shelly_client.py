"""An HTTP client for Shelly devices, which logs in and backs off so that it is not locked out.

The plug powers the workstation, and a plain GET can switch it off. So only `READ_PATHS` are ever
requested, and redirects are not followed.
"""

import json
import os
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from recil.config.meter_address import PASSWORD_VARIABLE
from recil.energy.meter import MeterError

DEVICE, GEN1_STATUS, GEN2_STATUS = READ_PATHS = ("/shelly", "/status", "/rpc/Shelly.GetStatus")

_TIMEOUT_S = 2
_LONGEST_REPLY_BYTES = 1 << 18
# A device that is out of nonces refuses for 2 s. After failed logins it refuses for longer.
_FIRST_BUSY_PAUSE_S, _LONGEST_BUSY_PAUSE_S = 2.5, 60
_REFUSED_PAUSE_S = 600


class WrongPasswordError(MeterError):
    pass


class ShellyClient:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._user = parts.username or "admin"
        self._session = requests.Session()
        self._session.trust_env = False  # a factory's proxy does not reach its own plugs
        self._paused_until_s = 0.0
        self._busy_pause_s = _FIRST_BUSY_PAUSE_S
        self._was_refused = False

    def log_in(self, by_digest: bool) -> None:
        password = os.environ.get(PASSWORD_VARIABLE)
        if not password:
            raise WrongPasswordError("it wants a password")
        if by_digest:
            self._session.auth = HTTPDigestAuth(self._user, password)
        else:
            self._session.auth = HTTPBasicAuth(self._user.encode(), os.fsencode(password))

    @property
    def pause_left_s(self) -> float:
        return max(0, self._paused_until_s - time.monotonic())

    def get(self, path: str) -> dict[str, Any]:
        if path not in READ_PATHS:
            raise ValueError(f"{path} is not known to leave the plug switched on")
        if self.pause_left_s:
            raise MeterError("it has asked for a pause")
        try:
            with self._session.get(
                self.url + path, timeout=_TIMEOUT_S, allow_redirects=False, stream=True
            ) as response:
                self._require_success(response, path)
                body = b""
                for chunk in response.iter_content(1 << 12):
                    body += chunk
                    if len(body) > _LONGEST_REPLY_BYTES:
                        break
        except requests.Timeout:
            raise MeterError(f"it did not answer within {_TIMEOUT_S} s") from None
        except requests.exceptions.SSLError:
            raise MeterError("its certificate is not trusted, so switch its HTTPS off") from None
        except requests.RequestException:
            raise MeterError("nothing at that address accepts the connection") from None
        try:
            reply = json.loads(body, parse_int=float)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise MeterError(f"its answer to {path} is not a Shelly's")
        return reply

    def close(self) -> None:
        self._session.close()

    def _require_success(self, response: requests.Response, path: str) -> None:
        status = response.status_code
        if status == 200:
            if path != DEVICE:  # DEVICE needs no password, so it does not prove the login
                self._busy_pause_s, self._was_refused = _FIRST_BUSY_PAUSE_S, False
            return
        if status == 429:
            self._paused_until_s = time.monotonic() + self._busy_pause_s
            self._busy_pause_s = min(2 * self._busy_pause_s, _LONGEST_BUSY_PAUSE_S)
            if isinstance(self._session.auth, HTTPDigestAuth):
                self.log_in(by_digest=True)  # replaying an expired nonce would always be refused
            raise MeterError("it is busy, or locked after wrong passwords (HTTP 429)")
        challenge = response.headers.get("WWW-Authenticate", "").replace('"', "").lower()
        if status == 401 and "stale=true" not in challenge:
            # One refusal may be a reboot during the login. Repeated tries would lock the plug.
            if self._was_refused:
                self._paused_until_s = time.monotonic() + _REFUSED_PAUSE_S
                raise WrongPasswordError("it refuses the password")
            self._was_refused = True
        if response.is_redirect:
            raise MeterError("it redirects, as it does in HTTPS-only mode, so switch that off")
        raise MeterError(f"it answers {path} with HTTP {status}")
