"""Estimates energy from the CPU's load, for machines with no meter at all."""

import hashlib
import time
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from recil.energy.meter import EnergyCounter
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from recil.files import replacing
from recil.host import home_folder, host_name

# CodeCarbon's figures for an unknown CPU, and its minimum for the memory.
_FULL_LOAD_W_PER_THREAD = 4
_IDLE_SHARE = 0.1
_MEMORY_W = 10


class PowerCalibration(BaseModel):
    """A host's power at no load and at full load. The estimate is the line between the two.

    Attributes:
        idle_w: The whole machine's power at no load, in watts.
        full_load_w: Its power with all cores busy, in watts.
        origin: The source of the meter that measured them, `stated` or `uncalibrated`.
    """

    format_version: int = 1
    idle_w: float
    full_load_w: float
    origin: str

    def __str__(self) -> str:
        return f"{self.idle_w:.1f} W idle, {self.full_load_w:.1f} W at full load ({self.origin})"


class EstimateCounter(EnergyCounter):
    """Counts the idle power all the time, and a fixed power for each busy CPU thread."""

    source = "estimate"

    def __init__(self) -> None:
        threads = psutil.cpu_count() or 1
        stored = stored_calibration()
        self.identity = f"{threads} threads"
        if stored:
            self.identity += f", {stored}"

        calibration = stored or default_calibration()
        self.idle_w: float = calibration.idle_w
        self._w_per_thread = (calibration.full_load_w - calibration.idle_w) / threads
        self._started_s = time.monotonic()
        self._busy_at_start_s = CpuTime.now().busy_s

    def joules(self) -> float:
        busy_s = CpuTime.now().busy_s - self._busy_at_start_s
        elapsed_s = time.monotonic() - self._started_s
        return self.idle_w * elapsed_s + self._w_per_thread * busy_s


def default_calibration() -> PowerCalibration:
    """Return the wattages that are assumed for a host that has not been calibrated."""
    cpu_w = _FULL_LOAD_W_PER_THREAD * (psutil.cpu_count() or 1)
    return PowerCalibration(
        idle_w=_MEMORY_W + _IDLE_SHARE * cpu_w,
        full_load_w=_MEMORY_W + cpu_w,
        origin="uncalibrated",
    )


def stored_calibration() -> PowerCalibration | None:
    """Return what `recil calibrate` has stored for this host, if anything."""
    try:
        return PowerCalibration.model_validate_json(_calibration_file().read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"The estimate's calibration in {_calibration_file()} is damaged.",
            "Run `recil calibrate` again, with --forget to go without one.",
        ) from None


def store_calibration(calibration: PowerCalibration) -> None:
    with replacing(_calibration_file()) as draft:
        draft.write_text(calibration.model_dump_json(indent=2), encoding="utf-8")


def forget_calibration() -> None:
    _calibration_file().unlink(missing_ok=True)


def _calibration_file() -> Path:
    key = hashlib.sha256(host_name().encode()).hexdigest()[:12]
    return home_folder("calibrations") / f"{key}.json"
