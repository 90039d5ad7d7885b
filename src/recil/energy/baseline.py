"""The baseline: the machine's idle power, which net energy leaves out.

It is taken only while no program loads the machine. It is stored for each host and meter, and
later runs reuse it for a day.
"""

import hashlib
import logging
import select
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from pydantic import AwareDatetime, BaseModel, ValidationError

from recil.config.settings import BaselineSettings, JobSettings
from recil.energy.clock import now_s
from recil.energy.meter import Meter
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import opened_meter
from recil.energy.utilisation import LoadSinceStart
from recil.errors import InputError
from recil.files import replacing
from recil.host import Gpu, cpu_governor, holds_cuda_context, home_folder, host_name
from recil.logs import log, reporting_progress, result_log

LIFETIME = timedelta(hours=24)

# A meter lags, so its first readings still show the load of recil's start-up.
_SETTLING_S = 1.5
_MAX_WAIT_FOR_NEW_VALUE_S = 60
# A value's age is only updated by a reading, so it can be off by this much.
_AGE_RESOLUTION_S = 1
_PROMPT_TIMEOUT_S = 60
_MAX_WAIT_FOR_IDLE_S = 60
# A steady baseline's spread and drift stay below the larger of these.
_STEADY_W = 2
_STEADY_SHARE = 0.1

_CLOSE_PROGRAMS = "Close other programs: their power use would count as training energy."
_UNSTEADY = "the idle baseline was not steady, so net energy is in doubt"
_STALE = "the meter gave no new value before the idle baseline, so that may be too high"
_WITH_CUDA = "the idle baseline includes a CUDA context, so net energy is too low"


class Baseline(BaseModel):
    """One measurement of a machine's idle power.

    Attributes:
        host: The name of the machine.
        source: The kind of meter, such as `shelly`.
        meter: The identity of the device.
        measured: When the measurement ended.
        seconds: How long it took.
        watts: The mean power.
        spread_w: The standard deviation of the readings, in watts.
        drift_w: The mean of their second half minus that of their first half, in watts.
        cpu_governor: The CPU's frequency policy at the time, since idle power depends on it.
        with_cuda: Whether this process held a CUDA context, which draws power.
        is_stale: Whether it began with a value from before the machine was idle.
    """

    format_version: int = 1
    host: str
    source: str
    meter: str
    measured: AwareDatetime
    seconds: float
    watts: float
    spread_w: float
    drift_w: float = 0
    cpu_governor: str | None = None
    with_cuda: bool = False
    is_stale: bool = False

    @property
    def noise_w(self) -> float:
        return max(self.spread_w, abs(self.drift_w))

    @property
    def is_steady(self) -> bool:
        return self.noise_w <= max(_STEADY_W, _STEADY_SHARE * self.watts)

    @property
    def flags(self) -> list[str]:
        """The reasons to doubt any net energy that is computed with this baseline."""
        flags = []
        if not self.is_steady:
            flags.append(_UNSTEADY)
        if self.is_stale:
            flags.append(_STALE)
        if self.with_cuda:
            flags.append(_WITH_CUDA)
        return flags


class BusyMachineError(InputError):
    """The machine has not been idle for long enough to take a baseline."""


def stated_idle_w(meter: Meter, settings: JobSettings) -> float | None:
    """Return the idle power if it need not be measured, as the user or the meter states it."""
    return meter.idle_w if settings.baseline_watts is None else settings.baseline_watts


def needs_measuring(meter: Meter, settings: JobSettings) -> bool:
    """Return whether a job must wait for a new baseline."""
    if stated_idle_w(meter, settings) is not None:
        return False
    stored = stored_baseline(meter)
    return stored is None or stored.seconds < settings.baseline_seconds


def baseline_for(sampler: PowerSampler, settings: JobSettings, gpu: Gpu | None) -> Baseline | None:
    """Return the stored baseline or a new one, or None if the idle power is stated."""
    log.info(_CLOSE_PROGRAMS)
    if stated_idle_w(sampler.meter, settings) is not None:
        return None
    seconds = settings.baseline_seconds
    return _reusable_baseline(sampler.meter, seconds) or _take_baseline(sampler, seconds, gpu)


def measure_idle_power(settings: BaselineSettings, gpu: Gpu | None) -> Baseline:
    """Take and store a baseline outside any run, as `recil baseline` does."""
    with opened_meter(settings.meter, gpu, "a baseline") as meter:
        if meter is None:
            raise InputError("A baseline needs a meter.", "Give --meter a value other than none.")
        log.info(_CLOSE_PROGRAMS)
        with sampling(meter) as sampler:
            return _take_baseline(sampler, settings.baseline_seconds, gpu)


def measure_when_idle(sampler: PowerSampler, seconds: float, gpu: Gpu | None) -> Baseline:
    """Measure the idle power, and start again whenever a program disturbs that.

    Raises:
        BusyMachineError: If the machine is still busy a minute after the first disturbance.
    """
    deadline_s = None
    while True:
        try:
            return _measure_undisturbed(sampler, seconds, gpu)
        except BusyMachineError as busy:
            if deadline_s is None:
                log.warning(f"{busy.cause} Waiting up to {_MAX_WAIT_FOR_IDLE_S} s for that to end.")
                deadline_s = now_s() + _MAX_WAIT_FOR_IDLE_S
            if now_s() >= deadline_s:
                raise


def _measure_undisturbed(sampler: PowerSampler, seconds: float, gpu: Gpu | None) -> Baseline:
    load = LoadSinceStart(gpu.uuids if gpu else (), counts_cpu=sampler.meter.source != "nvml")
    with reporting_progress("Idle baseline", seconds) as progress:

        def advance(step_s: float) -> None:
            if part := load.busy_part():
                raise BusyMachineError(
                    f"The idle power cannot be measured while programs keep the {part} busy.",
                    "End them, or state the idle power with --baseline-watts.",
                )
            progress.advance(step_s)

        return measure_baseline(sampler, seconds, advance)


def measure_baseline(
    sampler: PowerSampler, seconds: float, advance: Callable[[float], None]
) -> Baseline:
    """Measure the machine's present power, without prompting the user or storing the result.

    Args:
        sampler: Reads the meter.
        seconds: How long to measure, once the meter has settled.
        advance: Called with the seconds that have passed since its last call, to show progress.
    """
    meter = sampler.meter
    time.sleep(_SETTLING_S)
    has_new_value = _wait_for_new_value(meter, timeout_s=min(seconds, _MAX_WAIT_FOR_NEW_VALUE_S))

    start_s = sampler.mark()
    while (left_s := start_s + seconds - now_s()) > 0:
        step_s = min(left_s, 1)
        time.sleep(step_s)
        advance(step_s)
    end_s = sampler.mark()

    integral = sampler.integrate(start_s, end_s)
    power_w = sampler.between(start_s, end_s).power_w
    if integral.covered_s < seconds / 2 or len(power_w) == 0:
        raise InputError(
            "The meter gave readings for less than half of the baseline.",
            "Check its connection, and start again.",
        )

    half = (len(power_w) + 1) // 2
    return Baseline(
        host=host_name(),
        source=meter.source,
        meter=meter.identity,
        measured=datetime.now(UTC),
        seconds=seconds,
        watts=integral.joules / integral.covered_s,
        spread_w=float(np.std(power_w)),
        drift_w=float(power_w[-half:].mean() - power_w[:half].mean()),
        cpu_governor=cpu_governor(),
        is_stale=not has_new_value,
    )


def store_baseline(baseline: Baseline, meter: Meter) -> None:
    with replacing(_baseline_file(meter)) as draft:
        draft.write_text(baseline.model_dump_json(indent=2), encoding="utf-8")


def stored_baseline(meter: Meter) -> Baseline | None:
    """Return the last baseline of this host and meter, unless it is missing or outdated."""
    try:
        baseline = Baseline.model_validate_json(_baseline_file(meter).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None

    age = datetime.now(UTC) - baseline.measured
    if not timedelta(0) <= age < LIFETIME:
        return None
    if baseline.cpu_governor not in (None, cpu_governor()):
        return None
    return baseline


def _baseline_file(meter: Meter) -> Path:
    key = hashlib.sha256(f"{host_name()} {meter.identity}".encode()).hexdigest()[:12]
    return home_folder("baselines") / f"{meter.source}-{key}.json"


def _reusable_baseline(meter: Meter, min_seconds: float) -> Baseline | None:
    """Return the stored baseline if it is long enough, and tell the user."""
    baseline = stored_baseline(meter)
    if baseline is None:
        return None
    if baseline.seconds < min_seconds:
        log.warning(
            f"the stored baseline of {baseline.seconds:g} s is shorter than --baseline-seconds"
        )
        return None
    log.info(
        f"Idle power: {baseline.watts:.1f} W ({baseline.source}), stored at "
        f"{baseline.measured:%Y-%m-%d %H:%M} UTC. `recil baseline` measures it anew."
    )
    return baseline


def _take_baseline(sampler: PowerSampler, seconds: float, gpu: Gpu | None) -> Baseline:
    """Prompt the user, measure the idle power, and store it for later runs."""
    _wait_for_enter()
    log.info(f"Measuring idle power for {seconds:g} s")
    baseline = measure_when_idle(sampler, seconds, gpu)

    if holds_cuda_context():  # from an earlier run in the same program
        baseline = baseline.model_copy(update={"with_cuda": True})
        log.warning(f"{_WITH_CUDA}. Run `recil baseline` before this program starts.")
    else:
        store_baseline(baseline, sampler.meter)

    result_log.info(
        f"Idle power: {baseline.watts:.1f} W ± {baseline.spread_w:.1f} ({baseline.source})"
    )
    if not baseline.is_steady:
        log.warning(f"{_UNSTEADY}. Wait until the machine is idle, and run `recil baseline`.")
    if baseline.is_stale:
        log.warning(f"{_STALE}. Let it report more often, or give a longer --baseline-seconds.")
    return baseline


def _wait_for_enter() -> None:
    """Wait for Enter if the prompt is visible, with a time-out in case the user has left."""
    is_interactive = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    if not is_interactive or not log.isEnabledFor(logging.INFO):
        return
    log.info(f"Press Enter when that is done. It starts by itself in {_PROMPT_TIMEOUT_S} s.")
    readable, _, _ = select.select([sys.stdin], [], [], _PROMPT_TIMEOUT_S)
    if readable:
        sys.stdin.readline()


def _wait_for_new_value(meter: Meter, timeout_s: float) -> bool:
    """Wait until the meter's value is newer than this call. Return False after a time-out.

    A meter that cannot tell the age of its values passes at once.
    """
    started_s = now_s()
    while True:
        waited_s = now_s() - started_s
        if meter.age_s <= max(0, waited_s - _AGE_RESOLUTION_S):
            return True
        if waited_s > timeout_s + 2 * _AGE_RESOLUTION_S:
            return False
        time.sleep(0.1)
