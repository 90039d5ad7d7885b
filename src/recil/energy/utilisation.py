"""How busy the machine is."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from recil.energy.nvml import gpu_busy_percent
from recil.energy.poller import Poller

_PERIOD_S = 0.5


class CpuTime(NamedTuple):
    """Seconds since boot, summed over all cores."""

    busy_s: float
    idle_s: float

    @classmethod
    def now(cls) -> "CpuTime":
        times = psutil.cpu_times()._asdict()
        busy = ("user", "nice", "system", "irq", "softirq")
        return cls(sum(times.get(key, 0) for key in busy), times["idle"] + times.get("iowait", 0))

    def load_since(self, earlier: "CpuTime") -> float | None:
        """From 0 to 1, or None if the kernel's clock has not ticked since."""
        busy_s, idle_s = self.busy_s - earlier.busy_s, max(0, self.idle_s - earlier.idle_s)
        return busy_s / (busy_s + idle_s) if busy_s + idle_s > 0 else None


@contextmanager
def watch_utilisation(gpu_uuid: str | None) -> Iterator[dict[str, float]]:
    """Yields the `system/` metrics, which are filled in when the block ends."""
    process = psutil.Process()
    memory_bytes: list[int] = []
    gpu_percent: list[float] = []

    def sample() -> None:
        memory_bytes.append(process.memory_info().rss)
        if gpu_uuid and (percent := gpu_busy_percent(gpu_uuid)) is not None:
            gpu_percent.append(percent)

    metrics: dict[str, float] = {}
    before = CpuTime.now()
    poller = Poller(sample, _PERIOD_S)
    try:
        yield metrics
    finally:
        poller.stop()
    sample()
    metrics["system/peak_memory_mb"] = max(memory_bytes) / 1e6
    if (load := CpuTime.now().load_since(before)) is not None:
        metrics["system/cpu_percent"] = 100 * load
    if gpu_percent:
        metrics["system/gpu_percent"] = statistics.fmean(gpu_percent)
