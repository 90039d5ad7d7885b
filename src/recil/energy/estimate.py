"""Estimates the CPU's energy from its load, for machines with no meter at all."""

import time

import psutil

from recil.energy.meter import Counter
from recil.energy.utilisation import CpuTime

# CodeCarbon's figures for an unknown CPU, and its minimum for the memory.
_FULL_LOAD_W_PER_THREAD = 4
_IDLE_SHARE = 0.1
_MEMORY_W = 10


class EstimateCounter(Counter):
    source = "estimate"

    def __init__(self) -> None:
        threads = psutil.cpu_count() or 1
        self.identity = f"{threads} threads"
        self._idle_w = _MEMORY_W + _IDLE_SHARE * _FULL_LOAD_W_PER_THREAD * threads
        self._started_s, self._busy_at_start_s = time.monotonic(), CpuTime.now().busy_s

    def joules(self) -> float:
        busy_s = CpuTime.now().busy_s - self._busy_at_start_s
        idle_j = self._idle_w * (time.monotonic() - self._started_s)
        return idle_j + (1 - _IDLE_SHARE) * _FULL_LOAD_W_PER_THREAD * busy_s
