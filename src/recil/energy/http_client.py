"""An HTTP client for meters, which only reads, and backs off so that it is not locked out.

A meter may power the workstation, and a plain GET can switch it off. So only the paths that a meter
has declared are requested, and redirects are not followed. No error repeats a library's message,
since that may quote a URL or a header with the password.
"""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote, urlencode

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from recil.config.meter_address import PASSWORD_VARIABLE, MeterAddress
from recil.energy.certificates import require_certificate
from recil.energy.meter import MeterError

# A key that only the replies of `recil plug-sim` have.
SIMULATOR_MARK = "recil_simulated"

_LONGEST_REPLY_BYTES = 1 << 18
# A Shelly that is out of nonces refuses for 2 s. After failed logins it refuses for longer.
_FIRST_BUSY_PAUSE_S, _LONGEST_BUSY_PAUSE_S = 2.5, 60
_REFUSED_PAUSE_S = 600
_RETRIES, _RETRY_PAUSE_S, _RETRY_FOR_S = 4, 0.2, 8


class WrongPasswordError(MeterError):
    pass


class WrongCertificateError(MeterError):
    pass


class NotFoundError(MeterError):
    pass


class RedirectError(MeterError):
    pass


class HttpClient:
    def __init__(self, address: MeterAddress, read_paths: Sequence[str], timeout_s: float) -> None:
        """`read_paths` are regular expressions, and a request must match one of them in full."""
        self.is_simulated = False
        self.last_headers: Mapping[str, str] = {}
        self._address, self._read_paths, self._timeout_s = address, read_paths, timeout_s
        self._user = unquote(address.user) or "admin"
        self._session = requests.Session()
        self._session.trust_env = False  # a factory's proxy does not reach its own plugs
        self._needs_certificate = address.protocol == "https"
        self._login_query = ""
        self._paused_until_s = 0.0
        self._busy_pause_s = _FIRST_BUSY_PAUSE_S
        self._was_refused = False
        self._retries = 0
        self._question: Mapping[str, str] | None = None
        self._is_optional = False

    @property
    def has_password(self) -> bool:
        return bool(os.environ.get(PASSWORD_VARIABLE))

    def log_in_basic(self) -> None:
        self._session.auth = HTTPBasicAuth(self._user.encode(), os.fsencode(self._password()))

    def log_in_digest(self) -> None:
        self._session.auth = HTTPDigestAuth(self._user, self._password())

    def log_in_bearer(self) -> None:
        token = self._password().strip()
        if not token.isprintable():
            raise WrongPasswordError("its token has a line break")
        self._session.headers["Authorization"] = b"Bearer " + os.fsencode(token)

    def log_in_query(self) -> None:
        """Add `user` and `password` to the query of each request."""
        login = {"user": self._user, "password": os.fsencode(self._password())}
        self._login_query = urlencode(login, quote_via=quote)
        for name in ("urllib3.connection", "urllib3.connectionpool"):
            logging.getLogger(name).addFilter(_has_no_password)

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """Repeat a failed request during the block, so that one lost reply stops no run."""
        self._retries = _RETRIES
        try:
            yield
        finally:
            self._retries = 0

    def get(self, path: str) -> dict[str, Any]:
        """Return the JSON object at `path`, with every number as a float."""
        if not any(re.fullmatch(allowed, path) for allowed in self._read_paths):
            raise ValueError(f"{path} is not known to leave the device switched on")
        deadline_s = time.monotonic() + _RETRY_FOR_S
        for _ in range(self._retries):
            try:
                return self._get_once(path)
            except (WrongPasswordError, WrongCertificateError, NotFoundError, RedirectError):
                raise
            except MeterError:
                pause_s = max(_RETRY_PAUSE_S, self._paused_until_s - time.monotonic())
                if time.monotonic() + pause_s > deadline_s:
                    raise
                time.sleep(pause_s)
        return self._get_once(path)

    def get_if_allowed(
        self, path: str, question: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """Return what `get` would, or nothing if the device lacks it, forbids it or fails at it.

        A `question` is sent as JSON, by POST.
        """
        self._question, self._is_optional = question, True
        try:
            return self.get(path)
        except NotFoundError:
            return {}
        finally:
            self._question, self._is_optional = None, False

    def close(self) -> None:
        self._session.close()

    def _get_once(self, path: str) -> dict[str, Any]:
        if time.monotonic() < self._paused_until_s:
            raise MeterError("it has asked for a pause")
        try:
            body = self._download(path)
        except (requests.Timeout, TimeoutError):
            raise MeterError(f"it did not answer within {self._timeout_s:g} s") from None
        except OSError as error:
            if re.search("CERTIFICATE_VERIFY_FAILED|Fingerprints did not match", str(error)):
                raise WrongCertificateError("it shows another certificate") from None
            if "[SSL" in str(error):
                raise MeterError("no HTTPS connection to it can be made") from None
            raise MeterError("nothing at that address accepts the connection") from None
        try:
            reply = json.loads(body, parse_int=float)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise MeterError(f"its answer to {path} is no JSON object")
        self.is_simulated |= SIMULATOR_MARK in reply
        return reply

    def _password(self) -> str:
        if not self.has_password:
            raise WrongPasswordError("it wants a password")
        return os.environ[PASSWORD_VARIABLE]

    def _download(self, path: str) -> bytes:
        if self._needs_certificate:
            require_certificate(self._session, self._address, self._timeout_s)
            self._needs_certificate = False
        url = self._address.origin + path
        if self._login_query:
            url += ("&" if "?" in path else "?") + self._login_query
        with self._session.request(
            "POST" if self._question else "GET",
            url,
            json=self._question,
            timeout=self._timeout_s,
            allow_redirects=False,
            stream=True,
        ) as response:
            self._require_success(response, path)
            self.last_headers, body = response.headers, b""
            for chunk in response.iter_content(1 << 12):
                body += chunk
                if len(body) > _LONGEST_REPLY_BYTES:
                    break
        return body

    def _require_success(self, response: requests.Response, path: str) -> None:
        status = response.status_code
        if status == 200:
            self._busy_pause_s, self._was_refused = _FIRST_BUSY_PAUSE_S, False
            return
        if status == 429:
            self._paused_until_s = time.monotonic() + self._busy_pause_s
            self._busy_pause_s = min(2 * self._busy_pause_s, _LONGEST_BUSY_PAUSE_S)
            if isinstance(self._session.auth, HTTPDigestAuth):
                self.log_in_digest()  # replaying an expired nonce would always be refused
            raise MeterError("it is busy, or locked after wrong passwords (HTTP 429)")
        if self._is_optional and status in (401, 403, 501):
            raise NotFoundError(f"it answers {path} with HTTP {status}")
        challenge = response.headers.get("WWW-Authenticate", "").replace('"', "").lower()
        if status == 401 and "stale=true" not in challenge:
            # One refusal may be a reboot during the login. Repeated tries would lock the device.
            if self._was_refused:
                self._paused_until_s = time.monotonic() + _REFUSED_PAUSE_S
                raise WrongPasswordError("it refuses the password")
            self._was_refused = True
        if response.is_redirect and self._address.protocol == "http":
            secure = self._address._replace(protocol="https")
            raise RedirectError(f"it redirects, as a device does that wants {secure}")
        if response.is_redirect:
            raise RedirectError(f"it redirects {path}")
        failure = NotFoundError if status in (400, 404, 405) else MeterError
        raise failure(f"it answers {path} with HTTP {status}")


def _has_no_password(record: logging.LogRecord) -> bool:
    return "&password=" not in record.getMessage()
