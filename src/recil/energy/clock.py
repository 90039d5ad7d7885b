"""The clock of readings and windows: Unix time that ignores sleep and a reset system clock."""

import time

# Less than this is the system clock's own adjustment.
_LEAST_JUMP_S = 5

_offset_s = time.time() - time.monotonic()


def now_s() -> float:
    return _offset_s + time.monotonic()


def lag_s() -> float:
    """How far the system clock is ahead. It changes when the host sleeps or its clock is set."""
    return time.time() - now_s()


def jumped_since(earlier_lag_s: float) -> bool:
    return abs(lag_s() - earlier_lag_s) > _LEAST_JUMP_S


def catch_up() -> None:
    """Skip the time slept, between two windows. Never backwards, so readings stay in order."""
    global _offset_s
    if lag_s() > _LEAST_JUMP_S:
        _offset_s += lag_s()
