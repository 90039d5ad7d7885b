"""Describes the GPUs and reads their energy, through NVML, the NVIDIA driver's library."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from recil.energy.clock import Poller
from recil.energy.meter import EnergyCounter, MeterError
from recil.energy.power_log import LONGEST_GAP_S
from recil.host import has_nvidia_card

# Before Ampere, a power reading is instantaneous rather than a mean.
_POWER_PERIOD_S = 0.1
_MAX_SILENCE_S = 2
_DRIVER_FAULTS = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "driver/library version mismatch, as after an upgrade without a reboot"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "it is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "you have no permission to use /dev/nvidia*",
}


class Driver(NamedTuple):
    """The NVIDIA driver, the newest CUDA version (major, minor) that it runs, and its GPUs."""

    version: str
    newest_cuda: tuple[int, int]
    gpu_names: list[str]


def installed_driver() -> Driver | None:
    """Return the driver, or None without a GPU. Raise `MeterError` if the driver does not work."""
    try:
        pynvml.nvmlInit()
        gpu_names = _gpu_names()
    except pynvml.NVMLError as error:
        # Machines without a GPU often share their software with those that have one.
        is_unused = error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED and not has_nvidia_card()
        if is_unused or error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return None
        raise MeterError(_DRIVER_FAULTS.get(error.value) or str(error)) from None
    if not gpu_names:
        return None

    try:
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()  # 12080 means 12.8
        version = pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return Driver("unknown", newest_cuda=(0, 0), gpu_names=gpu_names)
    return Driver(version, newest_cuda=(cuda // 1000, cuda % 1000 // 10), gpu_names=gpu_names)


def installed_gpus() -> dict[str, str]:
    """Return each GPU's name by its UUID, in the order of the bus. Without a driver, none."""
    names_by_uuid = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            names_by_uuid[pynvml.nvmlDeviceGetUUID(handle)] = pynvml.nvmlDeviceGetName(handle)
    return names_by_uuid


def gpu_power_limit_w(uuid: str) -> float | None:
    limit_mw = _query_gpu(pynvml.nvmlDeviceGetEnforcedPowerLimit, uuid)
    return None if limit_mw is None else limit_mw / 1000


def gpu_busy_percent(uuid: str) -> float | None:
    rates = _query_gpu(pynvml.nvmlDeviceGetUtilizationRates, uuid)
    return None if rates is None else rates.gpu


def gpu_is_shared(uuid: str) -> bool:
    """Return whether more than one process computes on the GPU.

    Processes are counted, not identified, since a container's process ids are not the driver's.
    """
    processes = _query_gpu(pynvml.nvmlDeviceGetComputeRunningProcesses, uuid) or []
    return len(processes) > 1


def open_gpu_counter(uuid: str) -> EnergyCounter:
    """Open the GPU's own energy counter or, before Volta, one that integrates its power."""
    with suppress(MeterError):
        return _GpuEnergyCounter(uuid)
    try:
        return _GpuPowerIntegral(uuid)
    except pynvml.NVMLError as error:
        if _query_gpu(pynvml.nvmlDeviceIsMigDeviceHandle, uuid):
            raise MeterError("a MIG slice has no power reading of its own") from None
        raise MeterError(f"the GPU reports neither energy nor power ({error})") from None


def _gpu_names() -> list[str]:
    names = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        names.append(pynvml.nvmlDeviceGetName(handle))
    return names


def _handle(uuid: str) -> Any:
    """Return the handle of a GPU or of a MIG slice. torch's UUID does not say which it is."""
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))


def _query_gpu(query: Callable[[Any], Any], uuid: str) -> Any:
    """Return the driver's answer about a GPU, or None if it has none."""
    try:
        return query(_handle(uuid))
    except pynvml.NVMLError:
        return None


class _GpuEnergyCounter(EnergyCounter):
    """The energy counter that a GPU has from Volta on."""

    source = "nvml"

    def __init__(self, uuid: str) -> None:
        self.identity = f"{uuid} counter"
        self._uuid = uuid
        self.joules()  # raises `MeterError` if the GPU has no counter

    def joules(self) -> float:
        try:
            return pynvml.nvmlDeviceGetTotalEnergyConsumption(_handle(self._uuid)) / 1000
        except pynvml.NVMLError as error:
            raise MeterError(str(error)) from None


class _GpuPowerIntegral(EnergyCounter):
    """Stands in for an older GPU's counter, by integrating its power in a background thread."""

    source = "nvml"

    def __init__(self, uuid: str) -> None:
        self.identity = f"{uuid} power"
        self._handle = _handle(uuid)
        self._last_read_s = time.monotonic()
        self._last_power_w = self._read_power_w()
        self._total_j = 0.0
        self._poller = Poller(self._add_interval, _POWER_PERIOD_S)

    def joules(self) -> float:
        if time.monotonic() - self._last_read_s > _MAX_SILENCE_S:
            raise MeterError("the GPU has stopped reporting its power")
        return self._total_j

    def close(self) -> None:
        self._poller.stop()

    def _read_power_w(self) -> float:
        return pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000

    def _add_interval(self) -> None:
        now_s = time.monotonic()
        try:
            power_w = self._read_power_w()
        except pynvml.NVMLError:
            return

        interval_s = now_s - self._last_read_s
        if interval_s > LONGEST_GAP_S:
            self._total_j = 0  # a reset marks the gap's energy as unknown
        else:
            self._total_j += interval_s * (self._last_power_w + power_w) / 2
        self._last_read_s = now_s
        self._last_power_w = power_w
