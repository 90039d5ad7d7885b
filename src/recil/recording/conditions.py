"""Records what a run computes with, and notices when a later task meets other conditions."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from recil.energy.meter import Meter
from recil.energy.nvml import gpu_power_limit_w
from recil.energy.origin import EnergyOrigin
from recil.errors import InputError
from recil.host import Gpu, cpu_governor, host_name, source_digest
from recil.logs import log
from recil.runs.results import Results
from recil.version import __version__

# If one of these changes, later tasks differ in floating-point rounding or in cost.
_COMPARED = (
    "host",
    "device",
    "cpu",
    "threads",
    "torch",
    "onnxruntime",
    "source_digest",
    "method_sha256",
    "cpu_governor",
    "gpu_power_limit_w",
    "tf32",
)


def describe_environment(libraries: Mapping[str, object], gpu: Gpu | None) -> dict[str, object]:
    """Return the facts about this machine, with those that a pipeline states of its `libraries`."""
    power_settings = {
        "cpu_governor": cpu_governor(),
        "gpu_power_limit_w": gpu_power_limit_w(gpu.uuids[0]) if gpu else None,
    }
    return {
        "version": __version__,
        "source_digest": source_digest(),
        "host": host_name(),
        "in_container": "RECIL_CONTAINER" in os.environ,
        "platform": platform.platform(),
        "python": platform.python_version(),
        **libraries,
        "cpu": _cpu_name(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        **{name: value for name, value in power_settings.items() if value},
    }


def _cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    return model[1] if model else platform.machine()


def check_energy_source(results: Results, meter: Meter | None, is_chosen: bool) -> None:
    """Refuse to continue with another energy source, or only warn if the user chose the meter.

    A run with mixed sources has no energy total. This can happen unasked: if a reboot makes RAPL
    unavailable, `--meter auto` picks another source.
    """
    earlier = results.energy_source
    now = meter.source if meter else "none"
    if earlier in (None, now):
        return
    cause = f"the earlier tasks were metered with {earlier}, and the next would use {now}"
    if not is_chosen:
        raise InputError(
            f"There would be no energy total: {cause}.",
            f"Make {earlier} work again (see `recil doctor`), or give --meter to go on anyway.",
        )
    log.warning(f"there will be no energy total: {cause}")


def changed_conditions(
    results: Results, environment: Mapping[str, object], settings: Mapping[str, object], verb: str
) -> list[str]:
    """Return flags for the next tasks, such as "resumed with another host"."""
    changed = [
        f"{key} {environment[key]}"
        for key in _COMPARED
        if key in environment and results.environment.get(key, environment[key]) != environment[key]
    ]
    flags = [f"{verb} with another {', '.join(changed)}"] if changed else []
    if settings.get("precision") != results.settings.get("precision"):
        flags.append(f"{verb} in {settings['precision']}")
    return flags


def other_meter_flags(results: Results, origin: EnergyOrigin | None) -> list[str]:
    """Return a flag if the first task had another device, channel or calibration of this source."""
    first = results.tasks[0].energy if results.tasks else None
    if not (first and origin) or first.source != origin.source or first.meter == origin.meter:
        return []
    return [f"metered by {origin.meter}, but task 0 by {first.meter}"]
