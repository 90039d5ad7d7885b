"""The clock for energy readings: Unix time that ignores host sleep and system clock changes."""

import time

# A smaller difference is only the system clock's routine adjustment.
_LEAST_JUMP_S = 5

_offset_s = time.time() - time.monotonic()


def now_s() -> float:
    return _offset_s + time.monotonic()


def lag_s() -> float:
    """Return how far the system clock is ahead, which changes when the host sleeps or it is set."""
    return time.time() - now_s()


def jumped_since(earlier_lag_s: float) -> bool:
    return abs(lag_s() - earlier_lag_s) > _LEAST_JUMP_S


def catch_up() -> None:
    """Move this clock forward to the system clock, to skip the time that the host slept.

    Call it between measurements. It never moves backwards, so readings stay in order.
    """
    global _offset_s
    if lag_s() > _LEAST_JUMP_S:
        _offset_s += lag_s()
