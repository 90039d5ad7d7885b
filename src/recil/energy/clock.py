"""The clock that times readings and windows, and a thread that polls at a steady rate.

The clock tells Unix time, but advances with the monotonic clock. So a window gets no longer when
the host sleeps, and no shorter when the system clock is set back.
"""

import threading
import time
from collections.abc import Callable

# A smaller difference is only the system clock's routine adjustment.
_MIN_JUMP_S = 5

_offset_s = time.time() - time.monotonic()


def now_s() -> float:
    """Return the Unix time by this clock, in seconds."""
    return _offset_s + time.monotonic()


def lag_s() -> float:
    """Return how far the system clock is ahead, which changes when the host sleeps or it is set."""
    return time.time() - now_s()


def jumped_since(earlier_lag_s: float) -> bool:
    """Return whether the host has slept, or its clock was set, since an earlier `lag_s()`."""
    return abs(lag_s() - earlier_lag_s) > _MIN_JUMP_S


def catch_up() -> None:
    """Move this clock forward to the system clock, to skip the time that the host slept.

    Call it between measurements. It never moves backwards, so readings stay in order.
    """
    global _offset_s
    if lag_s() > _MIN_JUMP_S:
        _offset_s += lag_s()


class Poller:
    """Calls `poll` at once and then every `period_s` seconds, in a background thread."""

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
