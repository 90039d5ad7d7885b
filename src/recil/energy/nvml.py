"""Reads the energy of one NVIDIA GPU from its driver."""

import time
from contextlib import suppress
from typing import Any

import pynvml

from recil.energy.meter import Counter, MeterError
from recil.energy.poller import Poller
from recil.energy.power_log import LONGEST_GAP_S

# Before Ampere, a power reading is instantaneous rather than a mean.
_POWER_PERIOD_S = 0.1
_LONGEST_SILENCE_S = 2


def host_gpu_names() -> list[str]:
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetName(handle) for handle in handles]
    except pynvml.NVMLError:
        return []


def gpu_busy_percent(uuid: str) -> float | None:
    try:
        return pynvml.nvmlDeviceGetUtilizationRates(_handle(uuid)).gpu
    except pynvml.NVMLError:
        return None


def gpu_is_shared(uuid: str) -> bool:
    """Return whether more than one process computes on the GPU.

    Processes are counted, not identified, since a container's process ids are not the driver's.
    """
    try:
        return len(pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(uuid))) > 1
    except pynvml.NVMLError:
        return False


def open_gpu_counter(uuid: str) -> Counter:
    """Open the GPU's own energy counter or, before Volta, one that integrates its power."""
    with suppress(MeterError):
        return _EnergyCounter(uuid)
    try:
        return _PowerIntegral(uuid)
    except pynvml.NVMLError as error:
        raise MeterError(f"the GPU reports neither energy nor power ({error})") from None


def _handle(uuid: str) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


class _EnergyCounter(Counter):
    source = "nvml"

    def __init__(self, uuid: str) -> None:
        self.identity = f"{uuid} counter"
        self._uuid = uuid
        self.joules()

    def joules(self) -> float:
        try:
            return pynvml.nvmlDeviceGetTotalEnergyConsumption(_handle(self._uuid)) / 1000
        except pynvml.NVMLError as error:
            raise MeterError(str(error)) from None


class _PowerIntegral(Counter):
    source = "nvml"

    def __init__(self, uuid: str) -> None:
        self.identity = f"{uuid} power"
        self._handle = _handle(uuid)
        self._read_s, self._power_w, self._total_j = time.monotonic(), self._watts(), 0.0
        self._poller = Poller(self._add_interval, _POWER_PERIOD_S)

    def joules(self) -> float:
        if time.monotonic() - self._read_s > _LONGEST_SILENCE_S:
            raise MeterError("the GPU has stopped reporting its power")
        return self._total_j

    def close(self) -> None:
        self._poller.stop()

    def _watts(self) -> float:
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000

    def _add_interval(self) -> None:
        with suppress(pynvml.NVMLError):
            now_s, power_w = time.monotonic(), self._watts()
            if now_s - self._read_s > LONGEST_GAP_S:  # a reset marks the gap's energy as unknown
                self._total_j = 0
            else:
                self._total_j += (now_s - self._read_s) * (self._power_w + power_w) / 2
            self._read_s, self._power_w = now_s, power_w
