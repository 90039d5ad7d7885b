"""Measures CPU, GPU and memory use, and flags load from other programs."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from recil import metric
from recil.energy.clock import Poller
from recil.energy.nvml import gpu_busy_percent, gpu_is_shared

_PERIOD_S = 0.5
# Load allowed for other programs. An idle desktop stays below it, and the baseline includes that.
_TOLERATED_CORES = 0.3
_SHORTEST_JUDGED_S = 3  # the kernel counts in ticks, which blurs a shorter window


class CpuTime(NamedTuple):
    """The CPU's busy and idle seconds since boot, summed over all cores."""

    busy_s: float
    idle_s: float

    @classmethod
    def now(cls) -> "CpuTime":
        times = psutil.cpu_times()._asdict()
        busy = ("user", "nice", "system", "irq", "softirq")
        return cls(sum(times.get(key, 0) for key in busy), times["idle"] + times.get("iowait", 0))

    def load_since(self, earlier: "CpuTime") -> float | None:
        """Return the CPU load from 0 to 1, or None if the kernel's clock has not ticked since."""
        busy_s, idle_s = self.busy_s - earlier.busy_s, max(0, self.idle_s - earlier.idle_s)
        return busy_s / (busy_s + idle_s) if busy_s + idle_s > 0 else None


@dataclass
class Utilisation:
    metrics: dict[str, float] = field(default_factory=dict)  # keys start with `system/`
    flags: list[str] = field(default_factory=list)


@contextmanager
def watch_utilisation(gpu_uuid: str | None) -> Iterator[Utilisation]:
    """Watch the machine during the block. The yielded `Utilisation` is filled in when it ends."""
    process = psutil.Process()
    memory_bytes: list[int] = []
    gpu_percent: list[float] = []
    gpu_shared: list[bool] = []

    def sample() -> None:
        memory_bytes.append(process.memory_info().rss)
        if gpu_uuid and (percent := gpu_busy_percent(gpu_uuid)) is not None:
            gpu_percent.append(percent)
            gpu_shared.append(gpu_is_shared(gpu_uuid))

    found = Utilisation()
    started_s, own_before_s, before = time.monotonic(), time.process_time(), CpuTime.now()
    poller = Poller(sample, _PERIOD_S)
    try:
        yield found
    finally:
        poller.stop()
    sample()
    after, own_s = CpuTime.now(), time.process_time() - own_before_s
    found.metrics[metric.SYSTEM_PEAK_MEMORY_MB] = max(memory_bytes) / 1e6
    if (load := after.load_since(before)) is None:  # the window was shorter than a tick
        load = min(1, own_s / (time.monotonic() - started_s) / (psutil.cpu_count() or 1))
    found.metrics[metric.SYSTEM_CPU_PERCENT] = 100 * load
    if gpu_percent:
        found.metrics[metric.SYSTEM_GPU_PERCENT] = statistics.fmean(gpu_percent)
    tolerated_s = _TOLERATED_CORES * max(time.monotonic() - started_s, _SHORTEST_JUDGED_S)
    if after.busy_s - before.busy_s - own_s > tolerated_s:
        found.flags.append("other programs kept the CPU busy, which adds to time and energy")
    if any(gpu_shared):
        found.flags.append("another program computed on the GPU, which adds to time and energy")
