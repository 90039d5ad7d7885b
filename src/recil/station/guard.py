"""Checks who may call the station, and refuses requests that are too large, slow or many."""

import asyncio
import hmac
import ipaddress
import os
import re
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recil.errors import InputError
from recil.station import settings as limits

KEEP_ALIVE_S = 75
# Open paths need no token, and asking paths take either. All others need the token for teaching.
OPEN_PATHS = re.compile(r"/(health|docs|openapi\.json|page/[\w.]+)?")
ASKING_PATHS = re.compile(
    r"/(predict|answers|answers/latest|answers\.csv|parts|parts/photo|status|metrics)"
)

_MIN_TOKEN_LENGTH = 16
_VALID_TOKEN = re.compile(rf"[!-~]{{{_MIN_TOKEN_LENGTH},}}")
_MAX_HEADER_BYTES = 2**16
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
        b"frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
]


class Tokens(NamedTuple):
    """The bearer tokens: `ask` is for cameras, and `teach` for operators."""

    ask: str | None
    teach: str | None

    @property
    def are_set(self) -> bool:
        return bool(self.ask or self.teach)


def read_tokens(host: str) -> Tokens:
    """Read the tokens from the environment. Listening on `host` beyond loopback needs one."""
    tokens = Tokens(
        ask=os.environ.get("RECIL_ASK_TOKEN") or None,
        teach=os.environ.get("RECIL_TEACH_TOKEN") or None,
    )
    remedy = (
        "Set RECIL_ASK_TOKEN for cameras and RECIL_TEACH_TOKEN for operators, each to its own "
        "random text, such as that of: openssl rand -hex 16"
    )
    if not tokens.are_set and not is_loopback(host):
        raise InputError(f"Other machines could reach {host}, and no token is set.", remedy)
    if any(token and not _VALID_TOKEN.fullmatch(token) for token in tokens):
        cause = f"A token needs {_MIN_TOKEN_LENGTH} or more ASCII characters, and no space."
        raise InputError(cause, remedy)
    if tokens.ask and tokens.ask == tokens.teach:
        raise InputError("Both tokens are the same, so any camera could teach.", remedy)
    return tokens


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class RequestGuard:
    """ASGI middleware that checks each request, and passes it on once its whole body is here.

    The app finds in `scope["may_teach"]` whether the caller may teach.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens
        self._open_requests = 0
        self._buffered_bytes = 0  # of all requests together

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        body = bytearray()
        try:
            self._check_origin(headers)
            scope["may_teach"] = self._check_token(scope["path"], headers)
            await self._read_body(headers, receive, body)
            await self._pass_on(scope, body, receive, send_with_headers)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send_with_headers)
        finally:
            self._buffered_bytes -= len(body)

    def _check_origin(self, headers: Headers) -> None:
        """Refuse requests from the pages of other sites.

        DNS rebinding makes such a page look like the station's own. It then lacks the token, or,
        if the station has none, its Host header is not localhost.
        """
        host = headers.get("host", "")
        host_without_port = re.sub(r":\d+$", "", host)
        if not self._tokens.are_set and not is_loopback(host_without_port):
            raise HTTPException(403, "Without tokens, the station answers only to localhost.")

        origin = headers.get("origin")
        if origin is not None:
            _, _, origin_host = origin.partition("://")
            if origin_host.lower() != host.lower():
                raise HTTPException(403, "Pages of other sites may not call the station.")

    def _check_token(self, path: str, headers: Headers) -> bool:
        """Refuse a caller without the token that `path` needs. Return whether it may teach."""
        if not self._tokens.are_set or _has_token(headers, self._tokens.teach):
            return True
        if OPEN_PATHS.fullmatch(path):
            return False
        if not _has_token(headers, self._tokens.ask):
            raise HTTPException(401, "Send a token.", {"www-authenticate": "Bearer"})
        if not ASKING_PATHS.fullmatch(path):
            raise HTTPException(403, "This needs the token for teaching.")
        return False

    async def _read_body(self, headers: Headers, receive: Receive, body: bytearray) -> None:
        """Fill `body` in place, so that the caller knows its size even after an error."""
        _check_size(int(headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(limits.REQUEST_TIMEOUT_S):
                has_more = True
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":  # half a photo gets no answer
                        raise HTTPException(400, "The request was cut short.")
                    body += message["body"]
                    self._buffered_bytes += len(message["body"])
                    _check_size(len(body))
                    if body and self._buffered_bytes > limits.MAX_QUEUED_MB * 10**6:
                        raise _busy_error()
                    has_more = message["more_body"]
        except TimeoutError:
            detail = f"The request took over {limits.REQUEST_TIMEOUT_S} s to arrive."
            raise HTTPException(408, detail, {"connection": "close"}) from None

    async def _pass_on(self, scope: Scope, body: bytearray, receive: Receive, send: Send) -> None:
        if self._open_requests >= limits.MAX_QUEUED_REQUESTS and scope["path"] != "/health":
            raise _busy_error()
        unread: list[Message] = [{"type": "http.request", "body": bytes(body), "more_body": False}]

        async def receive_body_first() -> Message:
            if unread:
                return unread.pop()
            return await receive()

        self._open_requests += 1
        try:
            await self._app(scope, receive_body_first, send)
        finally:
            self._open_requests -= 1


def _has_token(headers: Headers, token: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.encode(), token.encode())


def _check_size(body_bytes: int) -> None:
    if body_bytes > limits.MAX_REQUEST_MB * 10**6:
        raise HTTPException(413, f"A request may have at most {limits.MAX_REQUEST_MB} MB.")


def _busy_error() -> HTTPException:
    return HTTPException(503, "The station is busy. Try again.", {"retry-after": "1"})


class HeaderLimitProtocol(HttpToolsProtocol):
    """Aborts a connection whose headers are too slow or too long. uvicorn would wait for them."""

    _deadline: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None unless headers are arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline(limits.REQUEST_TIMEOUT_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        self._set_deadline(limits.REQUEST_TIMEOUT_S)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._cancel_deadline()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if self._header_bytes is None and not self.pipeline:
            self._set_deadline(KEEP_ALIVE_S)  # the body of a refused request may never end
        super().on_response_complete()

    def _set_deadline(self, seconds: float) -> None:
        self._cancel_deadline()
        self._deadline = self.loop.call_later(seconds, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
