"""Watches the CPU, the GPUs and memory, and flags load from other programs.

The job's *own* processes are this one and its descendants, such as a data loader's workers.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

from recil import metric
from recil.energy.clock import Poller
from recil.energy.nvml import gpu_busy_percent, gpu_is_shared
from recil.host import cpu_time_s, peak_memory_bytes

_PERIOD_S = 1.0
_BUSY_STATES = ("user", "nice", "system", "irq", "softirq")
# Load allowed for other programs. An idle desktop stays below it, and the baseline includes that.
_TOLERATED_CORES = 0.3
_TOLERATED_SHARE_OF_CORES = 0.02  # which is more on a large server
_TOLERATED_GPU_PERCENT = 15  # a desktop draws its windows with some
# The kernel counts CPU time in ticks, so a shorter window gets the allowance of one this long.
_MIN_JUDGED_S = 3
# A busy machine can delay a sample by less than this.
_MIN_PAUSE_S = 3

_CPU_SHARED = "other programs kept the CPU busy, which adds to time and energy"
_GPU_SHARED = "another program computed on the GPU, which adds to time and energy"
_PAUSED = "the process was paused, which adds to time and energy"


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


def _tolerated_cpu_s(duration_s: float) -> float:
    """Return the CPU time that an idle machine may use in so long."""
    cores = max(_TOLERATED_CORES, _TOLERATED_SHARE_OF_CORES * (os.cpu_count() or 1))
    return cores * max(duration_s, _MIN_JUDGED_S)


class LoadSinceStart:
    """Judges whether the machine has been idle since this object was made.

    `counts_cpu` is False for a meter that sees only the GPUs.
    """

    def __init__(self, gpu_uuids: Sequence[str], counts_cpu: bool) -> None:
        self._gpu_uuids = gpu_uuids
        self._counts_cpu = counts_cpu
        self._started_s = time.monotonic()
        self._cpu_at_start = CpuTime.now()
        self._gpu_percents: list[float] = []

    def busy_part(self) -> str | None:
        """Return "CPU" or "GPU" if that has been too busy on average. Call it at a steady rate."""
        busy_s = CpuTime.now().busy_s - self._cpu_at_start.busy_s
        if self._counts_cpu and busy_s > _tolerated_cpu_s(time.monotonic() - self._started_s):
            return "CPU"
        self._gpu_percents.append(_busiest_gpu_percent(self._gpu_uuids) or 0)
        return "GPU" if fmean(self._gpu_percents) > _TOLERATED_GPU_PERCENT else None


class Counters(NamedTuple):
    """Totals that only rise. A window's utilisation follows from those at its two ends."""

    monotonic_s: float
    cpu: CpuTime
    own_cpu_s: float
    pauses: int
    gpu_samples: int
    gpu_percent_sum: float
    shared_gpu_samples: int


def utilisation_between(start: Counters, end: Counters) -> tuple[dict[str, float], list[str]]:
    """Return a window's `system/` metrics of load, and flags for whatever has disturbed it."""
    duration_s = end.monotonic_s - start.monotonic_s
    own_cpu_s = end.own_cpu_s - start.own_cpu_s
    load = end.cpu.load_since(start.cpu)
    if load is None:  # the window was shorter than a tick
        load = min(1, own_cpu_s / duration_s / (os.cpu_count() or 1))

    metrics = {metric.SYSTEM_CPU_PERCENT: 100 * load}
    if gpu_samples := end.gpu_samples - start.gpu_samples:
        gpu_percent_sum = end.gpu_percent_sum - start.gpu_percent_sum
        metrics[metric.SYSTEM_GPU_PERCENT] = gpu_percent_sum / gpu_samples

    flags = []
    if end.cpu.busy_s - start.cpu.busy_s - own_cpu_s > _tolerated_cpu_s(duration_s):
        flags.append(_CPU_SHARED)
    if end.shared_gpu_samples > start.shared_gpu_samples:
        flags.append(_GPU_SHARED)
    if end.pauses > start.pauses:
        flags.append(_PAUSED)
    return metrics, flags


class UtilisationWatch:
    """Samples what has no counter of its own, in a background thread, until it is closed.

    Args:
        gpu_uuids: The GPUs that do the work.
        earlier_peak_bytes: The most memory that this process had used when its job began.
    """

    def __init__(self, gpu_uuids: Sequence[str], earlier_peak_bytes: int) -> None:
        self._gpu_uuids = gpu_uuids
        self._gpu_samples = 0
        self._gpu_percent_sum = 0.0
        self._shared_gpu_samples = 0

        self._earlier_peak_bytes = earlier_peak_bytes
        self._sampled_peak_bytes = 0

        self._pauses = 0
        self._stopped_child_samples = 0
        self._looked_s = time.monotonic()
        self._cpu_at_look_s = time.process_time()
        self._poller = Poller(self._sample, _PERIOD_S)

    def counters(self) -> Counters:
        self._notice_pause()  # the thread may not have woken yet
        own_cpu_s = cpu_time_s()
        for child in _descendants(os.getpid()):
            with suppress(psutil.Error):  # it has just ended
                times = child.cpu_times()
                own_cpu_s += times.user + times.system + times.children_user + times.children_system
        return Counters(
            monotonic_s=time.monotonic(),
            cpu=CpuTime.now(),
            own_cpu_s=own_cpu_s,
            pauses=self._pauses,
            gpu_samples=self._gpu_samples,
            gpu_percent_sum=self._gpu_percent_sum,
            shared_gpu_samples=self._shared_gpu_samples,
        )

    def take_peak_mb(self) -> float:
        """Return the most memory that one own process has used since the last call."""
        peak_bytes = max(self._sampled_peak_bytes, psutil.Process().memory_info().rss)
        # The kernel's figure misses no spike, but it is that of the process's whole life.
        lifetime_peak_bytes = peak_memory_bytes()
        if lifetime_peak_bytes > self._earlier_peak_bytes:
            peak_bytes = max(peak_bytes, lifetime_peak_bytes)
        self._earlier_peak_bytes = lifetime_peak_bytes
        self._sampled_peak_bytes = 0
        return peak_bytes / 1e6

    def close(self) -> None:
        self._poller.stop()

    def _sample(self) -> None:
        self._notice_pause()
        self._sample_processes()
        self._sample_gpus()

    def _notice_pause(self) -> None:
        """Count a long time without a sample, unless the process has computed meanwhile."""
        now_s = time.monotonic()
        cpu_s = time.process_time()
        if (now_s - self._looked_s) - (cpu_s - self._cpu_at_look_s) > _MIN_PAUSE_S:
            self._pauses += 1
        self._looked_s = now_s
        self._cpu_at_look_s = cpu_s

    def _sample_processes(self) -> None:
        has_stopped_child = False
        for process in (psutil.Process(), *_descendants(os.getpid())):
            with suppress(psutil.Error):  # it has just ended
                self._sampled_peak_bytes = max(self._sampled_peak_bytes, process.memory_info().rss)
                has_stopped_child |= process.status() == psutil.STATUS_STOPPED

        self._stopped_child_samples = self._stopped_child_samples + 1 if has_stopped_child else 0
        if self._stopped_child_samples * _PERIOD_S >= _MIN_PAUSE_S:
            self._pauses += 1

    def _sample_gpus(self) -> None:
        percent = _busiest_gpu_percent(self._gpu_uuids)
        if percent is not None:
            self._gpu_percent_sum += percent
            self._gpu_samples += 1
            self._shared_gpu_samples += any(map(gpu_is_shared, self._gpu_uuids))


def _busiest_gpu_percent(uuids: Sequence[str]) -> float | None:
    """Return the highest load among the GPUs, or None if none reports it."""
    percents = [percent for percent in map(gpu_busy_percent, uuids) if percent is not None]
    return max(percents, default=None)


def _descendants(pid: int) -> Iterator[psutil.Process]:
    """Yield a process's descendants. psutil would read every process of the machine for that."""
    child_pids: list[bytes] = []
    for listing in glob(f"/proc/{pid}/task/*/children"):  # noqa: PTH207
        with suppress(OSError):  # the thread has just ended
            child_pids += Path(listing).read_bytes().split()
    for child_pid in map(int, child_pids):
        with suppress(psutil.Error):
            yield psutil.Process(child_pid)
        yield from _descendants(child_pid)
