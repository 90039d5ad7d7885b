"""What all fake meters share: a server on 127.0.0.1 that can be made to fail."""

import json
import random
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


class FakeServer(ThreadingHTTPServer):
    """Serves from its creation until the end of its `with` block.

    By HTTPS it shows `certificate`, or else one that names no address, as a plug's.

    Attributes:
        requested: The path of every GET request so far.
        away_until_s: The Unix time before which it drops every connection.
        failing_share: The share of requests that fail, each in one of the ways in `failures`.
    """

    def __init__(self, handler, https, certificate=None):
        super().__init__(("127.0.0.1", 0), handler)
        if https:
            certificate = certificate or trustme.CA().issue_cert("device.invalid")
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(self.context)
            self.socket = self.context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        protocol = "https" if https else "http"
        self.origin = f"{protocol}://127.0.0.1:{self.server_port}"

        self.requested = []
        self.away_until_s = 0
        self.failing_share = 0
        self.failures = ["server error", "garbage", "time-out", "dropped connection"]
        self.rng = random.Random(0)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, *details):
        """Print nothing for a client that has given up."""


class FakeHandler(BaseHTTPRequestHandler):
    def fails(self):
        """Fail the request if the server is away or flaky, and return whether it was failed."""
        server = self.server
        if time.time() < server.away_until_s:
            return True
        if server.rng.random() >= server.failing_share:
            return False

        failure = server.rng.choice(server.failures)
        if failure == "server error":
            self.reply(500, {})
        elif failure == "garbage":
            self.reply(200, b'{"meters": [{"pow\xff')
        elif failure == "time-out":
            time.sleep(2.5)
        return True

    def reply(self, status, body, headers=None):
        """Send `body` as JSON, or as it is if it is bytes."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *details):
        """Log no requests."""
