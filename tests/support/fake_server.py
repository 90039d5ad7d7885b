"""What all fake meters share: a server on 127.0.0.1 that can be made to fail."""

import random
import ssl
import threading
from http.server import ThreadingHTTPServer

import trustme


class FakeServer(ThreadingHTTPServer):
    """By HTTPS it shows a certificate that names no address, as a plug's, unless given one."""

    def __init__(self, handler, https, certificate=None):
        super().__init__(("127.0.0.1", 0), handler)
        if https:
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            (certificate or trustme.CA().issue_cert("device.invalid")).configure_cert(self.context)
            self.socket = self.context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.origin = f"http{'s' if https else ''}://127.0.0.1:{self.server_port}"
        self.requested = []
        self.failing_share, self.dice = 0, random.Random(0)
        self.away_until_s = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, *details):
        """A client that has given up is no fault."""
