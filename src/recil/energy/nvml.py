"""Asks the NVIDIA driver about the GPUs, and reads the energy of one."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from recil.energy.clock import Poller
from recil.energy.meter import Counter, MeterError
from recil.energy.power_log import LONGEST_GAP_S
from recil.host import has_nvidia_card

# Before Ampere, a power reading is instantaneous rather than a mean.
_POWER_PERIOD_S = 0.1
_LONGEST_SILENCE_S = 2
_DRIVER_FAULTS = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "driver/library version mismatch, "
    "as after an upgrade without a reboot",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "it is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "you have no permission to use /dev/nvidia*",
}


class Driver(NamedTuple):
    version: str
    newest_cuda: tuple[int, int]
    gpu_names: list[str]


def installed_driver() -> Driver | None:
    """Return the driver, or None without a GPU. Raise `MeterError` if the driver does not work."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        if not (names := [pynvml.nvmlDeviceGetName(handle) for handle in handles]):
            return None
    except pynvml.NVMLError as error:
        # Machines without a GPU often share their software with those that have one.
        is_unused = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED and not has_nvidia_card()
        if is_unused or error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return None
        raise MeterError(_DRIVER_FAULTS.get(error.value) or str(error)) from None
    try:
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return Driver(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10), names)
    except pynvml.NVMLError:
        return Driver("unknown", (0, 0), names)


def gpu_power_limit_w(uuid: str) -> float | None:
    limit_mw = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, uuid)
    return None if limit_mw is None else limit_mw / 1000


def gpu_busy_percent(uuid: str) -> float | None:
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, uuid)
    return None if rates is None else rates.gpu


def gpu_is_shared(uuid: str) -> bool:
    """Return whether more than one process computes on the GPU.

    Processes are counted, not identified, since a container's process ids are not the driver's.
    """
    return len(_ask(pynvml.nvmlDeviceGetComputeRunningProcesses, uuid) or ()) > 1


def open_gpu_counter(uuid: str) -> Counter:
    """Open the GPU's own energy counter or, before Volta, one that integrates its power."""
    with suppress(MeterError):
        return _EnergyCounter(uuid)
    try:
        return _PowerIntegral(uuid)
    except pynvml.NVMLError as error:
        if _ask(pynvml.nvmlDeviceIsMigDeviceHandle, uuid):
            raise MeterError("a MIG slice has no power reading of its own") from None
        raise MeterError(f"the GPU reports neither energy nor power ({error})") from None


def _handle(uuid: str) -> Any:
    """Return the handle of a GPU or of a MIG slice. torch's UUID does not say which it is."""
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))


def _ask(query: Callable[[Any], Any], uuid: str) -> Any:
    """Return the driver's answer about a GPU, or None if it has none."""
    with suppress(pynvml.NVMLError):
        return query(_handle(uuid))
    return None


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
