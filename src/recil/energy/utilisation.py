"""Measures CPU, GPU and memory use during a window, and flags load from other programs."""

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
_BUSY_STATES = ("user", "nice", "system", "irq", "softirq")
# Load allowed for other programs. An idle desktop stays below it, and the baseline includes that.
_TOLERATED_CORES = 0.3
# The kernel counts CPU time in ticks, so a shorter window gets the allowance of one this long.
_MIN_JUDGED_S = 3

_CPU_SHARED = "other programs kept the CPU busy, which adds to time and energy"
_GPU_SHARED = "another program computed on the GPU, which adds to time and energy"


class CpuTime(NamedTuple):
    """The CPU's busy and idle seconds since boot, summed over all cores."""

    busy_s: float
    idle_s: float

    @classmethod
    def now(cls) -> "CpuTime":
        times = psutil.cpu_times()._asdict()
        return cls(
            busy_s=sum(times.get(state, 0) for state in _BUSY_STATES),
            idle_s=times["idle"] + times.get("iowait", 0),
        )

    def load_since(self, earlier: "CpuTime") -> float | None:
        """Return the CPU load from 0 to 1, or None if the kernel's clock has not ticked since."""
        busy_s = self.busy_s - earlier.busy_s
        idle_s = max(0, self.idle_s - earlier.idle_s)
        total_s = busy_s + idle_s
        return busy_s / total_s if total_s > 0 else None


@dataclass
class Utilisation:
    """A window's `system/` metrics, and its flags for load from other programs."""

    metrics: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)


class _Samples:
    """The figures that have no counter, and so must be sampled: memory and the GPU's load."""

    def __init__(self, gpu_uuid: str | None) -> None:
        self._process = psutil.Process()
        self._gpu_uuid = gpu_uuid
        self.memory_bytes: list[int] = []
        self.gpu_percent: list[float] = []
        self.gpu_was_shared = False

    def take(self) -> None:
        self.memory_bytes.append(self._process.memory_info().rss)
        if not self._gpu_uuid:
            return
        percent = gpu_busy_percent(self._gpu_uuid)
        if percent is not None:
            self.gpu_percent.append(percent)
            if gpu_is_shared(self._gpu_uuid):
                self.gpu_was_shared = True


@contextmanager
def watch_utilisation(gpu_uuid: str | None) -> Iterator[Utilisation]:
    """Watch the machine during the block. The yielded `Utilisation` is filled in when it ends."""
    utilisation = Utilisation()
    samples = _Samples(gpu_uuid)
    started_s = time.monotonic()
    process_cpu_before_s = time.process_time()
    cpu_before = CpuTime.now()

    poller = Poller(samples.take, _PERIOD_S)
    try:
        yield utilisation
    finally:
        poller.stop()

    samples.take()
    cpu_after = CpuTime.now()
    process_cpu_s = time.process_time() - process_cpu_before_s
    duration_s = time.monotonic() - started_s
    load = cpu_after.load_since(cpu_before)
    if load is None:  # the window was shorter than a tick
        load = min(1, process_cpu_s / duration_s / (psutil.cpu_count() or 1))

    utilisation.metrics[metric.SYSTEM_PEAK_MEMORY_MB] = max(samples.memory_bytes) / 1e6
    utilisation.metrics[metric.SYSTEM_CPU_PERCENT] = 100 * load
    if samples.gpu_percent:
        utilisation.metrics[metric.SYSTEM_GPU_PERCENT] = statistics.fmean(samples.gpu_percent)

    other_programs_cpu_s = cpu_after.busy_s - cpu_before.busy_s - process_cpu_s
    if other_programs_cpu_s > _TOLERATED_CORES * max(duration_s, _MIN_JUDGED_S):
        utilisation.flags.append(_CPU_SHARED)
    if samples.gpu_was_shared:
        utilisation.flags.append(_GPU_SHARED)
