"""Calls a function at a steady rate, in a background thread."""

import threading
import time
from collections.abc import Callable


class Poller:
    def __init__(self, poll: Callable[[], None], period_s: float) -> None:
        self._poll = poll
        self._period_s = period_s
        self._wake = threading.Event()
        self._stopped = False
        # A daemon, so that a hung request cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def poll_now(self) -> None:
        """Ask for an extra call, and do not wait for it."""
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        self._thread.join(timeout=1)

    def _run(self) -> None:
        while not self._stopped:
            due_s = time.monotonic() + self._period_s
            self._poll()
            if self._wake.wait(due_s - time.monotonic()):
                self._wake.clear()
