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
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from recil.config.meter_address import PASSWORD_VARIABLE, MeterAddress
from recil.energy.certificates import require_certificate
from recil.energy.meter import MeterError

# A key that only the replies of `recil plug-sim` have.
SIMULATOR_MARK = "recil_simulated"

_MAX_REPLY_BYTES = 256 * 1024
_CHUNK_BYTES = 4096

_RETRIES = 4
_RETRY_PAUSE_S = 0.2
_RETRY_TIMEOUT_S = 8
# A Shelly that is out of nonces refuses for 2 s. After failed logins it refuses for longer.
_FIRST_BUSY_PAUSE_S = 2.5
_MAX_BUSY_PAUSE_S = 60
_WRONG_PASSWORD_PAUSE_S = 600

_NOT_FOUND_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
_NOT_ALLOWED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_IMPLEMENTED)


class WrongPasswordError(MeterError):
    """The device wants a password, and it is missing or wrong."""


class WrongCertificateError(MeterError):
    """The device shows another HTTPS certificate than the trusted one."""


class NotFoundError(MeterError):
    """The device has nothing at the requested path."""


class RedirectError(MeterError):
    """The device answers with a redirect, which is never followed."""


class _MeterRequest(NamedTuple):
    path: str
    json_body: Mapping[str, str] | None = None  # with one, the request is a POST
    is_optional: bool = False  # if so, a refusal does not mean that the password is wrong


class HttpClient:
    """Requests JSON from one device. The password comes from RECIL_METER_PASSWORD.

    Attributes:
        is_simulated: Whether any reply has come from `recil plug-sim`.
        last_headers: The HTTP headers of the last successful reply.
    """

    def __init__(self, address: MeterAddress, read_paths: Sequence[str], timeout_s: float) -> None:
        """`read_paths` are regular expressions, and a request must match one of them in full."""
        self.is_simulated = False
        self.last_headers: Mapping[str, str] = {}

        self._address = address
        self._read_paths = read_paths
        self._timeout_s = timeout_s
        self._user = unquote(address.user) or "admin"
        self._login_query = ""

        self._session = requests.Session()
        self._session.trust_env = False  # a factory's proxy does not reach its own plugs
        self._needs_certificate = address.protocol == "https"

        self._retries = 0
        self._paused_until_s = 0.0
        self._busy_pause_s = _FIRST_BUSY_PAUSE_S
        self._login_was_refused = False

    @property
    def has_password(self) -> bool:
        """Whether RECIL_METER_PASSWORD is set."""
        return bool(os.environ.get(PASSWORD_VARIABLE))

    def log_in_basic(self) -> None:
        """Send the user and password with each request, by HTTP Basic authentication."""
        self._session.auth = HTTPBasicAuth(self._user.encode(), os.fsencode(self._password()))

    def log_in_digest(self) -> None:
        """Answer the device's challenges by HTTP Digest authentication."""
        self._session.auth = HTTPDigestAuth(self._user, self._password())

    def log_in_bearer(self) -> None:
        """Send the password with each request, as a bearer token."""
        token = self._password().strip()
        if not token.isprintable():
            raise WrongPasswordError("its token has a line break")
        self._session.headers["Authorization"] = b"Bearer " + os.fsencode(token)

    def log_in_query(self) -> None:
        """Add `user` and `password` to the query of each request."""
        login = {"user": self._user, "password": os.fsencode(self._password())}
        self._login_query = urlencode(login, quote_via=quote)
        for logger_name in ("urllib3.connection", "urllib3.connectionpool"):  # they log each URL
            logging.getLogger(logger_name).addFilter(_has_no_password)

    def get(self, path: str) -> dict[str, Any]:
        """Request a JSON object.

        Args:
            path: The path with its query. It must match one of the meter's `read_paths`.

        Returns:
            The parsed object, with every number as a float.

        Raises:
            MeterError: If the request fails, or the reply is no JSON object.
        """
        return self._send(_MeterRequest(path))

    def get_if_allowed(
        self, path: str, question: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """Return what `get` would, or an empty dict if the device lacks or forbids the path.

        A `question` is sent as JSON, by POST.
        """
        try:
            return self._send(_MeterRequest(path, json_body=question, is_optional=True))
        except NotFoundError:
            return {}

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """Repeat failed requests during the block, so that one lost reply does not stop a run."""
        self._retries = _RETRIES
        try:
            yield
        finally:
            self._retries = 0

    def close(self) -> None:
        self._session.close()

    def _password(self) -> str:
        if not self.has_password:
            raise WrongPasswordError("it wants a password")
        return os.environ[PASSWORD_VARIABLE]

    def _send(self, request: _MeterRequest) -> dict[str, Any]:
        if not any(re.fullmatch(pattern, request.path) for pattern in self._read_paths):
            raise ValueError(f"{request.path} is not known to leave the device switched on")

        deadline_s = time.monotonic() + _RETRY_TIMEOUT_S
        for _ in range(self._retries):
            try:
                return self._send_once(request)
            except (WrongPasswordError, WrongCertificateError, NotFoundError, RedirectError):
                raise  # a retry would get the same answer
            except MeterError:
                pause_s = max(_RETRY_PAUSE_S, self._paused_until_s - time.monotonic())
                if time.monotonic() + pause_s > deadline_s:
                    raise
                time.sleep(pause_s)
        return self._send_once(request)

    def _send_once(self, request: _MeterRequest) -> dict[str, Any]:
        if time.monotonic() < self._paused_until_s:
            raise MeterError("it has asked for a pause")
        try:
            body = self._download(request)
        except (requests.Timeout, TimeoutError):
            raise MeterError(f"it did not answer within {self._timeout_s:g} s") from None
        except OSError as error:
            raise _explain_connection_error(error) from None

        try:
            reply = json.loads(body, parse_int=float)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise MeterError(f"its answer to {request.path} is no JSON object")
        if SIMULATOR_MARK in reply:
            self.is_simulated = True
        return reply

    def _download(self, request: _MeterRequest) -> bytes:
        """Return the body of the reply, cut off soon after `_MAX_REPLY_BYTES`."""
        if self._needs_certificate:
            require_certificate(self._session, self._address, self._timeout_s)
            self._needs_certificate = False

        url = self._address.origin + request.path
        if self._login_query:
            separator = "&" if "?" in request.path else "?"
            url += separator + self._login_query

        with self._session.request(
            "POST" if request.json_body else "GET",
            url,
            json=request.json_body,
            timeout=self._timeout_s,
            allow_redirects=False,
            stream=True,
        ) as response:
            self._require_success(response, request)
            self.last_headers = response.headers
            body = b""
            for chunk in response.iter_content(_CHUNK_BYTES):
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    break
        return body

    def _require_success(self, response: requests.Response, request: _MeterRequest) -> None:
        status = response.status_code
        if status == HTTPStatus.OK:
            self._busy_pause_s = _FIRST_BUSY_PAUSE_S
            self._login_was_refused = False
            return

        if status == HTTPStatus.TOO_MANY_REQUESTS:
            self._back_off()
            raise MeterError("it is busy, or locked after wrong passwords (HTTP 429)")

        if response.is_redirect:
            if self._address.protocol == "http":
                https_address = self._address._replace(protocol="https")
                raise RedirectError(f"it redirects, as a device does that wants {https_address}")
            raise RedirectError(f"it redirects {request.path}")

        message = f"it answers {request.path} with HTTP {status}"
        is_not_allowed = request.is_optional and status in _NOT_ALLOWED_STATUSES
        if is_not_allowed or status in _NOT_FOUND_STATUSES:
            raise NotFoundError(message)
        if status == HTTPStatus.UNAUTHORIZED and not _nonce_has_expired(response):
            self._note_refused_login()
        raise MeterError(message)

    def _back_off(self) -> None:
        """Send nothing for a while, and for twice as long if the device is then still busy."""
        self._paused_until_s = time.monotonic() + self._busy_pause_s
        self._busy_pause_s = min(2 * self._busy_pause_s, _MAX_BUSY_PAUSE_S)
        if isinstance(self._session.auth, HTTPDigestAuth):
            self.log_in_digest()  # replaying an expired nonce would always be refused

    def _note_refused_login(self) -> None:
        """Raise `WrongPasswordError` at the second refusal, since more tries would lock the device.

        A single refusal may only mean that the device rebooted during the login.
        """
        if self._login_was_refused:
            self._paused_until_s = time.monotonic() + _WRONG_PASSWORD_PAUSE_S
            raise WrongPasswordError("it refuses the password")
        self._login_was_refused = True


def _explain_connection_error(error: OSError) -> MeterError:
    if re.search("CERTIFICATE_VERIFY_FAILED|Fingerprints did not match", str(error)):
        return WrongCertificateError("it shows another certificate")
    if "[SSL" in str(error):
        return MeterError("no HTTPS connection to it can be made")
    return MeterError("nothing at that address accepts the connection")


def _nonce_has_expired(response: requests.Response) -> bool:
    challenge = response.headers.get("WWW-Authenticate", "")
    return "stale=true" in challenge.replace('"', "").lower()


def _has_no_password(record: logging.LogRecord) -> bool:
    return "&password=" not in record.getMessage()
