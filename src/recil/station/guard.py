"""Decides who may call the station, and refuses what is too large, too slow or too much."""

import asyncio
import hmac
import ipaddress
import os
import re
from contextlib import suppress
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from recil.errors import InputError
from recil.station import settings as limits

_SHORTEST_TOKEN = 16
_MOST_HEADER_BYTES = 2**16
KEEP_ALIVE_S = 75
# Any other path needs the right to teach.
OPEN_PATHS = re.compile(r"/(health|docs|openapi\.json|page/[\w.]+)?")
ASKING_PATHS = re.compile(r"/(predict|answers|answers/latest|parts|parts/photo|status|metrics)")
_HEADERS = [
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
    ask: str | None
    teach: str | None

    @classmethod
    def for_host(cls, host: str) -> "Tokens":
        """Read the environment's tokens, and refuse to listen beyond loopback without one."""
        tokens = cls(*(os.environ.get(f"RECIL_{role}_TOKEN") or None for role in ("ASK", "TEACH")))
        remedy = (
            "Set RECIL_ASK_TOKEN for cameras and RECIL_TEACH_TOKEN for operators, each to its own "
            "random text, such as that of: openssl rand -hex 16"
        )
        if not (any(tokens) or is_loopback(host)):
            raise InputError(f"Other machines could reach {host}, and no token is set.", remedy)
        if any(one and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", one) for one in tokens):
            cause = f"A token needs {_SHORTEST_TOKEN} or more ASCII characters, and no space."
            raise InputError(cause, remedy)
        if tokens.ask and tokens.ask == tokens.teach:
            raise InputError("Both tokens are the same, so any camera could teach.", remedy)
        return tokens


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Guard:
    """Checks each request, and lets the app see it only once its whole body is here."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        headers, body = Headers(scope=scope), bytearray()
        try:
            self._check_origin(headers)
            scope["may_teach"] = self._check_token(scope["path"], headers)
            await self._read(headers, receive, body)
            await self._serve(scope, body, receive, send_with_headers)
        except HTTPException as refusal:
            own = refusal.headers
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, own)
            await response(scope, receive, send_with_headers)
        finally:
            self._bytes -= len(body)

    def _check_origin(self, headers: Headers) -> None:
        """Keep other sites out. One that renames itself to this address still lacks a token."""
        host, origin = headers.get("host", ""), headers.get("origin")
        if not (any(self._tokens) or is_loopback(re.sub(r":\d+$", "", host))):
            raise HTTPException(403, "Without tokens, the station answers only to localhost.")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise HTTPException(403, "Pages of other sites may not call the station.")

    def _check_token(self, path: str, headers: Headers) -> bool:
        """Return whether the caller may teach."""
        if not any(self._tokens):
            return True
        scheme, _, given = headers.get("authorization", "").partition(" ")
        may_ask, may_teach = (
            bool(
                one
                and scheme.lower() == "bearer"
                and hmac.compare_digest(given.encode(), one.encode())
            )
            for one in self._tokens
        )
        if may_teach or OPEN_PATHS.fullmatch(path) or (may_ask and ASKING_PATHS.fullmatch(path)):
            return may_teach
        if may_ask:
            raise HTTPException(403, "This needs the token for teaching.")
        raise HTTPException(401, "Send a token.", {"www-authenticate": "Bearer"})

    async def _read(self, headers: Headers, receive: Receive, body: bytearray) -> None:
        most_bytes = limits.MOST_REQUEST_MB * 10**6
        too_large = f"A request may have at most {limits.MOST_REQUEST_MB} MB."
        if int(headers.get("content-length", 0)) > most_bytes:
            raise HTTPException(413, too_large)
        try:
            async with asyncio.timeout(limits.LONGEST_REQUEST_S):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":  # half a photo gets no answer
                        raise HTTPException(400, "The request was cut short.")
                    body += message["body"]
                    self._bytes += len(message["body"])
                    if len(body) > most_bytes:
                        raise HTTPException(413, too_large)
                    if body and self._bytes > limits.MOST_QUEUED_MB * 10**6:
                        raise _busy()
                    if not message["more_body"]:
                        return
        except TimeoutError:
            slow = f"The request took over {limits.LONGEST_REQUEST_S} s to arrive."
            raise HTTPException(408, slow, {"connection": "close"}) from None

    async def _serve(self, scope: Scope, body: bytearray, receive: Receive, send: Send) -> None:
        if self._requests >= limits.MOST_QUEUED_REQUESTS and scope["path"] != "/health":
            raise _busy()
        whole: list[Message] = [{"type": "http.request", "body": bytes(body), "more_body": False}]

        async def replay() -> Message:
            return whole.pop() if whole else await receive()

        self._requests += 1
        try:
            await self._app(scope, replay, send)
        finally:
            self._requests -= 1


def _busy() -> HTTPException:
    return HTTPException(503, "The station is busy. Try again.", {"retry-after": "1"})


class ImpatientProtocol(HttpToolsProtocol):
    """Ends a connection whose headers are too slow or too long, which uvicorn would wait for."""

    _deadline: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None unless headers are arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_in(limits.LONGEST_REQUEST_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_in(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        self._close_in(limits.LONGEST_REQUEST_S)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._close_in(None)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if self._header_bytes is None and not self.pipeline:
            self._close_in(KEEP_ALIVE_S)  # the body of a refused request may never end
        super().on_response_complete()

    def _close_in(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        if seconds:
            self._deadline = self.loop.call_later(seconds, self.transport.abort)
