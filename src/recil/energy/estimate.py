"""Estimates energy from the CPU's load, for machines with no meter at all."""

import hashlib
import time
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from recil.energy.meter import Counter
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from recil.files import replacing
from recil.host import home_folder, host_name

# CodeCarbon's figures for an unknown CPU, and its minimum for the memory.
_FULL_LOAD_W_PER_THREAD = 4
_IDLE_SHARE = 0.1
_MEMORY_W = 10


class Calibration(BaseModel):
    """A host's power at no load and at full load. The estimate is the line between the two."""

    format_version: int = 1
    idle_w: float
    full_load_w: float
    origin: str  # the source of the meter that gave them, or "stated"

    def __str__(self) -> str:
        return f"{self.idle_w:.1f} W idle, {self.full_load_w:.1f} W at full load ({self.origin})"


class EstimateCounter(Counter):
    source = "estimate"

    def __init__(self) -> None:
        threads, calibration = psutil.cpu_count() or 1, stored_calibration()
        line = calibration or uncalibrated()
        self.identity = f"{threads} threads" + (f", {calibration}" if calibration else "")
        self._idle_w, self._w_per_thread = line.idle_w, (line.full_load_w - line.idle_w) / threads
        self._started_s, self._busy_at_start_s = time.monotonic(), CpuTime.now().busy_s

    def joules(self) -> float:
        busy_s = CpuTime.now().busy_s - self._busy_at_start_s
        return self._idle_w * (time.monotonic() - self._started_s) + self._w_per_thread * busy_s


def uncalibrated() -> Calibration:
    cpu_w = _FULL_LOAD_W_PER_THREAD * (psutil.cpu_count() or 1)
    return Calibration(
        idle_w=_MEMORY_W + _IDLE_SHARE * cpu_w, full_load_w=_MEMORY_W + cpu_w, origin="uncalibrated"
    )


def stored_calibration() -> Calibration | None:
    try:
        return Calibration.model_validate_json(_path().read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"The estimate's calibration in {_path()} is damaged.",
            "Run `recil calibrate` again, with --forget to go without one.",
        ) from None


def store_calibration(calibration: Calibration) -> None:
    with replacing(_path()) as draft:
        draft.write_text(calibration.model_dump_json(indent=2), encoding="utf-8")


def forget_calibration() -> None:
    _path().unlink(missing_ok=True)


def _path() -> Path:
    key = hashlib.sha256(host_name().encode()).hexdigest()[:12]
    return home_folder("calibrations") / f"{key}.json"
