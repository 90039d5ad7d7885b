"""Measures and stores the baseline: the machine's idle power, which net energy subtracts."""

import hashlib
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from pydantic import AwareDatetime, BaseModel, ValidationError

from recil.energy.clock import now_s
from recil.energy.meter import Meter
from recil.energy.sampler import PowerSampler
from recil.errors import InputError
from recil.files import replacing
from recil.host import cpu_governor, home_folder, host_name

LIFETIME = timedelta(hours=24)
# A meter lags, so its first readings still show the load of recil's start-up.
_SETTLING_S = 1.5
_LONGEST_WAIT_FOR_A_VALUE_S = 60
_AGE_STEP_S = 1  # a value's age is known only as of the last reading
# A steady baseline's spread and drift stay below the larger of these.
_STEADY_W, _STEADY_SHARE = 2, 0.1


class Baseline(BaseModel):
    format_version: int = 1
    host: str
    source: str
    meter: str
    measured: AwareDatetime
    seconds: float
    watts: float
    spread_w: float  # the readings' standard deviation
    drift_w: float = 0  # the mean of their second half minus that of their first half
    cpu_governor: str | None = None
    with_cuda: bool = False  # whether this process held a CUDA context meanwhile
    is_stale: bool = False  # whether it began with a value from before the machine was idle

    @property
    def noise_w(self) -> float:
        return max(self.spread_w, abs(self.drift_w))

    @property
    def is_steady(self) -> bool:
        return self.noise_w <= max(_STEADY_W, _STEADY_SHARE * self.watts)


def measure_baseline(
    sampler: PowerSampler, seconds: float, advance: Callable[[float], None]
) -> Baseline:
    time.sleep(_SETTLING_S)
    is_new = _wait_for_a_new_value(sampler.meter, min(seconds, _LONGEST_WAIT_FOR_A_VALUE_S))
    start_s = sampler.mark()
    while (left_s := start_s + seconds - now_s()) > 0:
        time.sleep(min(left_s, 1))
        advance(min(left_s, 1))
    end_s = sampler.mark()
    integral, power_w = sampler.integrate(start_s, end_s), sampler.between(start_s, end_s).power_w
    if integral.covered_s < seconds / 2 or not len(power_w):
        raise InputError(
            "The meter gave readings for less than half of the baseline.",
            "Check its connection, and start again.",
        )
    half = (len(power_w) + 1) // 2
    return Baseline(
        host=host_name(),
        source=sampler.meter.source,
        meter=sampler.meter.identity,
        measured=datetime.now(UTC),
        seconds=seconds,
        watts=integral.joules / integral.covered_s,
        spread_w=float(np.std(power_w)),
        drift_w=float(power_w[-half:].mean() - power_w[:half].mean()),
        cpu_governor=cpu_governor(),
        is_stale=not is_new,
    )


def _wait_for_a_new_value(meter: Meter, longest_s: float) -> bool:
    """Return whether a meter that dates its values has reported one since this call."""
    started_s = now_s()
    while meter.age_s > max(0, now_s() - started_s - _AGE_STEP_S):
        if now_s() - started_s > longest_s + 2 * _AGE_STEP_S:
            return False
        time.sleep(0.1)
    return True


def store_baseline(baseline: Baseline, meter: Meter) -> Path:
    with replacing(_path(meter)) as draft:
        draft.write_text(baseline.model_dump_json(indent=2), encoding="utf-8")
    return _path(meter)


def stored_baseline(meter: Meter) -> Baseline | None:
    """Return the last baseline of this host and meter, unless it is missing or outdated."""
    try:
        baseline = Baseline.model_validate_json(_path(meter).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    is_recent = timedelta(0) <= datetime.now(UTC) - baseline.measured < LIFETIME
    return baseline if is_recent and baseline.cpu_governor in (None, cpu_governor()) else None


def _path(meter: Meter) -> Path:
    key = hashlib.sha256(f"{host_name()} {meter.identity}".encode()).hexdigest()[:12]
    return home_folder("baselines") / f"{meter.source}-{key}.json"
