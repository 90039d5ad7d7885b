"""Meters a run as in the paper's Algorithm 1: an idle baseline, then one window per task.

The baseline is the machine's idle power, which net energy leaves out. A window is a span of time
whose duration, utilisation and energy are recorded.
"""

import logging
import select
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from recil import metric
from recil.config.settings import BaselineSettings, JobSettings
from recil.energy import clock
from recil.energy.baseline import Baseline, measure_baseline, store_baseline, stored_baseline
from recil.energy.meter import Meter
from recil.energy.origin import EnergyOrigin
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import meaning_of, open_meter, using_alone
from recil.energy.utilisation import watch_utilisation
from recil.energy.window import (
    FEW_READINGS,
    JOULES_PER_KWH,
    NO_RISE,
    energy_metrics,
    staleness_flags,
)
from recil.errors import InputError
from recil.host import Gpu, holds_cuda_context, host_name
from recil.logs import log, reporting_progress, result_log

_CLOSE_PROGRAMS = "Close other programs: their power use would count as training energy."
_UNSTEADY = "the idle baseline was not steady, so net energy is in doubt"
_STALE = "the meter gave no new value before the idle baseline, so that may be too high"
_WITH_CUDA = "the idle baseline includes a CUDA context, so net energy is too low"
_CLOCK_JUMPED = "the host slept or its clock was set: time and energy cover the time awake"
# Check this early that power has risen: a task may take hours, and the plug may be the wrong one.
_EARLY_LOOK_S = 60
_PROMPT_TIMEOUT_S = 60


class SharedCost(BaseModel):
    """What another run has measured for training that this one takes over."""

    run: str
    metrics: dict[str, float]
    flags: list[str]


@dataclass
class Window:
    """A span of Unix time that is metered."""

    start_s: float
    end_s: float = 0
    utilisation: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    shared: SharedCost | None = None  # its figures count as the window's own


@dataclass(frozen=True)
class Metering:
    """Measures windows. Without a meter, it records only their duration and utilisation."""

    gpu: Gpu | None
    sampler: PowerSampler | None = None
    origin: EnergyOrigin | None = None
    baseline_flags: Sequence[str] = ()

    @contextmanager
    def window(self) -> Iterator[Window]:
        lag_s = clock.lag_s()
        with watch_utilisation(self.gpu.uuid if self.gpu else None) as utilisation:
            window = Window(self.mark())
            early_check = threading.Timer(_EARLY_LOOK_S, self._warn_unless_power_rose, [window])
            early_check.daemon = True
            early_check.start()
            try:
                yield window
                window.end_s = self.mark()
            finally:
                early_check.cancel()
        window.utilisation, window.flags = utilisation.metrics, utilisation.flags
        if clock.jumped_since(lag_s):
            window.flags.append(_CLOCK_JUMPED)

    def measurements(self, window: Window) -> tuple[dict[str, float], list[str]]:
        """Return the metrics and flags of a window that has ended."""
        metrics, flags = self._own_measurements(window)
        if window.shared:
            return _with_shared_cost(metrics, flags, window.shared)
        return metrics, flags

    def _own_measurements(self, window: Window) -> tuple[dict[str, float], list[str]]:
        duration_s = window.end_s - window.start_s
        metrics = {metric.TIME_TRAIN_S: duration_s, **window.utilisation}
        if not (self.sampler and self.origin):
            return metrics, window.flags
        integral = self.sampler.integrate(window.start_s, window.end_s)
        energy, flags = energy_metrics(
            integral, duration_s, self.origin.baseline_w, self.origin.baseline_noise_w
        )
        if self.gpu and self.origin.source in ("rapl", "estimate"):
            flags.append("energy leaves out the GPU, which did the training")
        oldest_s = self.sampler.oldest_value_s(window.start_s, window.end_s)
        flags += staleness_flags(oldest_s, duration_s)
        return {**metrics, **energy}, [*flags, *self.baseline_flags, *window.flags]

    def mark(self) -> float:
        if self.gpu:
            self.gpu.finish_queued_work()
        return self.sampler.mark() if self.sampler else clock.now_s()

    def _warn_unless_power_rose(self, window: Window) -> None:
        if NO_RISE in self.measurements(Window(window.start_s, clock.now_s()))[1]:
            log.warning(NO_RISE)


def _with_shared_cost(
    own_metrics: Mapping[str, float], own_flags: Sequence[str], shared: SharedCost
) -> tuple[dict[str, float], list[str]]:
    metrics = dict(own_metrics)
    for key in (metric.TIME_TRAIN_S, metric.ENERGY_GROSS_KWH, metric.ENERGY_NET_KWH):
        if key in metrics and key in shared.metrics:
            metrics[key] += shared.metrics[key]
        else:
            metrics.pop(key, None)
    metrics[metric.TIME_SHARED_S] = shared.metrics[metric.TIME_TRAIN_S]
    if metric.ENERGY_NET_KWH in metrics:
        metrics[metric.ENERGY_SHARED_KWH] = shared.metrics[metric.ENERGY_NET_KWH]
        gross_j = metrics[metric.ENERGY_GROSS_KWH] * JOULES_PER_KWH
        metrics[metric.ENERGY_MEAN_W] = gross_j / metrics[metric.TIME_TRAIN_S]
    # Its own window is short, but is only a small part of the figure.
    flags = [flag for flag in own_flags if flag not in (NO_RISE, FEW_READINGS)]
    return metrics, list(dict.fromkeys([*shared.flags, *flags]))


@contextmanager
def opened_meter(name: str, gpu: Gpu | None, purpose: str) -> Iterator[Meter | None]:
    """Open the meter for exclusive use, and yield it, or None if there is no meter.

    `purpose` is shown to any other run that finds the meter in use.
    """
    meter = open_meter(name, gpu.uuid if gpu else None)
    if meter is None:
        yield None
        return
    with closing(meter), using_alone(meter, purpose):
        log.info(f"Energy: {meter.source} ({meaning_of(meter.source)})")
        if meter.caveat:
            log.warning(str(meter.caveat))
        yield meter


@contextmanager
def metering(
    sampler: PowerSampler | None,
    settings: JobSettings,
    gpu: Gpu | None,
    power_log: Path,
    baseline: Baseline | None = None,
) -> Iterator[Metering]:
    """Log power during the block, which starts once the idle baseline is known."""
    if sampler is None:
        yield Metering(gpu)
        return
    meter = sampler.meter
    with sampler.writing_to(power_log):
        baseline = baseline or baseline_for(sampler, settings)
        origin = EnergyOrigin(
            source=meter.source,
            meter=meter.identity,
            host=host_name(),
            baseline_w=baseline.watts if baseline else settings.baseline_watts or 0,
            baseline_measured=baseline.measured if baseline else None,
            baseline_noise_w=baseline.noise_w if baseline else 0,
            exact_counter=meter.has_exact_counter,
        )
        yield Metering(gpu, sampler, origin, _flags_of(baseline) if baseline else ())


def baseline_for(sampler: PowerSampler, settings: JobSettings) -> Baseline | None:
    """Return the stored baseline or a new one, or None if the settings state the idle power."""
    log.info(_CLOSE_PROGRAMS)
    if settings.baseline_watts is not None:
        return None
    seconds = settings.baseline_seconds
    return _usable_baseline(sampler.meter, seconds) or _take_baseline(sampler, seconds)


def _flags_of(baseline: Baseline) -> list[str]:
    doubts = {
        _UNSTEADY: not baseline.is_steady,
        _STALE: baseline.is_stale,
        _WITH_CUDA: baseline.with_cuda,
    }
    return [flag for flag, applies in doubts.items() if applies]


def measure_idle_power(settings: BaselineSettings, gpu: Gpu | None) -> Baseline:
    """Take a baseline outside any run, as `recil baseline` does."""
    with opened_meter(settings.meter, gpu, "a baseline") as meter:
        if meter is None:
            raise InputError("A baseline needs a meter.", "Give --meter a value other than none.")
        log.info(_CLOSE_PROGRAMS)
        with sampling(meter) as sampler:
            return _take_baseline(sampler, settings.baseline_seconds)


def _take_baseline(sampler: PowerSampler, seconds: float) -> Baseline:
    """Measure the idle power, and store it for later runs."""
    if sampler.meter.source != "estimate":  # an estimate is too rough to be worth the wait
        _wait_for_enter()
    log.info(f"Measuring idle power for {seconds:g} s")
    with reporting_progress("Idle baseline", seconds) as bar:
        baseline = measure_baseline(sampler, seconds, bar.advance)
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


def _usable_baseline(meter: Meter, seconds: float) -> Baseline | None:
    baseline = stored_baseline(meter)
    if baseline is None:
        return None
    if baseline.seconds < seconds:
        log.warning(
            f"the stored baseline of {baseline.seconds:g} s is shorter than --baseline-seconds"
        )
        return None
    log.info(
        f"Idle power: {baseline.watts:.1f} W ({baseline.source}), stored at "
        f"{baseline.measured:%Y-%m-%d %H:%M} UTC. `recil baseline` measures it anew."
    )
    return baseline


def _wait_for_enter() -> None:
    """Wait for Enter if the prompt is visible, with a time-out in case the user has left."""
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        log.info(f"Press Enter when that is done. It starts by itself in {_PROMPT_TIMEOUT_S} s.")
        if select.select([sys.stdin], [], [], _PROMPT_TIMEOUT_S)[0]:
            sys.stdin.readline()
