"""Meters tasks as in the paper's Algorithm 1: an idle baseline, then one window for each task.

    with metering.window() as window:
        train()
    metrics, flags = metering.measurements(window)

A *window* is a span of time whose duration, utilisation and energy are recorded. *Gross* energy is
the integral of power over the window. The *baseline* is the machine's idle power, and *net* energy
is gross energy minus the baseline's share. A *flag* is a sentence that says why to doubt a figure.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from recil import metric
from recil.energy import clock
from recil.energy.integration import Integral
from recil.energy.origin import EnergyOrigin, noise_w
from recil.energy.sampler import PowerSampler
from recil.energy.utilisation import Counters, UtilisationWatch, utilisation_between
from recil.host import Gpu
from recil.logs import log
from recil.units import JOULES_PER_KWH

# With readings for a smaller share of its duration, a window gets no energy figure.
_MIN_COVERAGE = 0.5
_MIN_READINGS = 5
# A meter is stale if one of its values stood still for a larger share of the window.
_MAX_STALE_SHARE = 0.05
# A task may take hours, so check after this long that the plug is the right one.
_EARLY_CHECK_S = 60

NO_POWER_RISE_FLAG = "power hardly rose above the idle baseline: is the meter on this machine?"
FEW_READINGS_FLAG = f"energy rests on fewer than {_MIN_READINGS} readings: the task is short"
_GPU_NOT_COVERED = "energy leaves out the GPU, which did the training"
_NO_BASELINE = "there is no net energy, since the machine was never idle for a baseline"
_CLOCK_JUMPED = "the host slept or its clock was set: time and energy cover the time awake"


class Measurement(NamedTuple):
    """The figures of one window. A figure that is unknown is left out, and is never zero.

    Attributes:
        metrics: The figures by their key in `recil.metric`.
            `time/train_s`: the window's duration, in seconds.
            `energy/gross_kwh`: all energy that the meter saw, in kilowatt-hours.
            `energy/net_kwh`: the energy above the idle baseline, in kilowatt-hours.
            `energy/mean_w`: the mean gross power, in watts.
            `energy/coverage`: the share of the duration that has readings, from 0 to 1.
            `time/shared_s`, `energy/shared_kwh`: the part that another run has measured.
            `system/...`: the CPU's and GPU's load in percent.
        flags: Reasons to doubt the figures.
    """

    metrics: dict[str, float]
    flags: list[str]


class SharedCost(BaseModel):
    """The measurement of training that this run takes over from another, to avoid repeating it.

    Attributes:
        run: The name of the run that did the training.
        metrics: Its figures, as in `Measurement`.
        flags: Reasons to doubt them.
    """

    run: str
    metrics: dict[str, float]
    flags: list[str]


@dataclass
class Window:
    """A metered span of time. `Metering.close_window` fills it in.

    Attributes:
        start_s: Its start, in Unix seconds.
        end_s: Its end, in Unix seconds, or 0 while it is open.
        utilisation: Its `system/` metrics.
        flags: What disturbed it, such as the load of other programs.
        shared: Another run's cost, which counts as part of this window.
    """

    start_s: float
    end_s: float = 0
    utilisation: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    shared: SharedCost | None = None

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


class _Opening(NamedTuple):
    """What held as a window was opened."""

    counters: Counters
    clock_lag_s: float
    early_check: threading.Timer


class Metering:
    """Measures one window at a time. Without a meter, it records only duration and utilisation.

    Args:
        gpu: The GPU that does the work, if any.
        utilisation: Watches the machine's load and the job's memory.
        sampler: The source of power readings, or None without a meter.
        origin: The meter, host and idle baseline, or None without a meter.
        baseline_flags: Reasons to doubt the baseline, which every window inherits.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        utilisation: UtilisationWatch,
        sampler: PowerSampler | None = None,
        origin: EnergyOrigin | None = None,
        baseline_flags: Sequence[str] = (),
    ) -> None:
        self.gpu = gpu
        self.utilisation = utilisation
        self.sampler = sampler
        self.origin = origin
        self._baseline_flags = baseline_flags
        self._opening: _Opening | None = None

    @contextmanager
    def window(self) -> Iterator[Window]:
        """Meter the block, and yield its window. Pass that to `measurements` afterwards."""
        window = self.open_window()
        yield window
        self.close_window(window)

    def open_window(self, start_s: float | None = None) -> Window:
        """Start a window now, or at the Unix time `start_s`, which has just passed."""
        self.abandon_window()
        marked_s = self.mark()
        window = Window(start_s or marked_s)
        early_check = threading.Timer(_EARLY_CHECK_S, self._warn_unless_power_rose, [window])
        early_check.daemon = True
        early_check.start()
        self._opening = _Opening(self.utilisation.counters(), clock.lag_s(), early_check)
        return window

    def close_window(self, window: Window, end_s: float | None = None) -> None:
        """End the open window now, or at the Unix time `end_s`, which has just passed."""
        assert self._opening
        marked_s = self.mark()
        window.end_s = end_s or marked_s
        counters = self.utilisation.counters()
        window.utilisation, window.flags = utilisation_between(self._opening.counters, counters)
        if clock.jumped_since(self._opening.clock_lag_s):
            window.flags.append(_CLOCK_JUMPED)
        self.abandon_window()

    def abandon_window(self) -> None:
        """Stop watching the open window, if there is one."""
        if self._opening:
            self._opening.early_check.cancel()
        self._opening = None

    def mark(self) -> float:
        """Wait for the GPU's queued work, and return the Unix time as a window's start or end."""
        if self.gpu:
            self.gpu.finish_queued_work()
        return self.sampler.mark() if self.sampler else clock.now_s()

    def measurements(self, window: Window) -> Measurement:
        """Return the metrics and flags of a window that has ended."""
        energy = self._measure_energy(window)
        measurement = Measurement(
            metrics={metric.TIME_TRAIN_S: window.duration_s} | window.utilisation | energy.metrics,
            flags=energy.flags + window.flags,
        )
        if window.shared:
            return _add_shared_cost(measurement, window.shared)
        return measurement

    def _measure_energy(self, window: Window) -> Measurement:
        if self.sampler is None or self.origin is None:
            return Measurement(metrics={}, flags=[])

        metrics, flags = energy_metrics(
            self.sampler.integrate(window.start_s, window.end_s),
            window.duration_s,
            baseline_w=self.origin.baseline_w,
            baseline_noise_w=self.origin.baseline_noise_w,
        )
        if self.gpu and self.origin.source in ("rapl", "estimate"):
            flags.append(_GPU_NOT_COVERED)
        age_s = self.sampler.max_value_age_s(window.start_s, window.end_s)
        if age_s > _MAX_STALE_SHARE * window.duration_s:
            flags.append(f"the meter is slow or stale: its power stood still for {age_s:,.0f} s")
        flags.extend(self._baseline_flags)
        return Measurement(metrics, flags)

    def _warn_unless_power_rose(self, window: Window) -> None:
        so_far = Window(window.start_s, end_s=clock.now_s())
        if NO_POWER_RISE_FLAG in self.measurements(so_far).flags:
            log.warning(NO_POWER_RISE_FLAG)


def energy_metrics(
    integral: Integral, duration_s: float, baseline_w: float | None, baseline_noise_w: float = 0
) -> Measurement:
    """Return a window's `energy/` metrics and their flags.

    Gaps in the readings are filled with the mean power. Net energy is never negative, since power
    below the baseline is noise.

    Args:
        integral: The energy that the readings in the window account for.
        duration_s: The window's whole duration, in seconds.
        baseline_w: The idle power in watts. Without it, there is no net energy.
        baseline_noise_w: How far the idle power varied, in watts.
    """
    coverage = min(1.0, round(integral.covered_s / duration_s, 4))
    metrics = {metric.ENERGY_COVERAGE: coverage}
    if coverage < _MIN_COVERAGE:
        flag = f"no energy figure: readings cover {coverage:.0%} of the task"
        return Measurement(metrics, [flag])

    mean_w = integral.joules / integral.covered_s
    metrics[metric.ENERGY_MEAN_W] = mean_w
    metrics[metric.ENERGY_GROSS_KWH] = mean_w * duration_s / JOULES_PER_KWH
    flags = []
    if coverage < 1:
        flags.append(f"energy is extrapolated: readings cover {coverage:.2%} of the task")
    if integral.readings < _MIN_READINGS:
        flags.append(FEW_READINGS_FLAG)
    if baseline_w is None:
        return Measurement(metrics, [*flags, _NO_BASELINE])

    rise_w = mean_w - baseline_w
    metrics[metric.ENERGY_NET_KWH] = max(0, rise_w) * duration_s / JOULES_PER_KWH
    if rise_w <= noise_w(baseline_w, baseline_noise_w):
        flags.append(NO_POWER_RISE_FLAG)
    return Measurement(metrics, flags)


def is_metering_flag(flag: str) -> bool:
    """Return whether a flag concerns a window's energy or time, and not its photos or model."""
    return bool(re.search(r"\b(energy|power|programs?)\b", flag))


def _add_shared_cost(measurement: Measurement, shared: SharedCost) -> Measurement:
    """Add another run's cost to a measurement. A total is left out unless both parts are known."""
    metrics = dict(measurement.metrics)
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

    # This run's window is short, but that is no reason for doubt: it is a small part of the total.
    flags = [
        flag for flag in measurement.flags if flag not in (NO_POWER_RISE_FLAG, FEW_READINGS_FLAG)
    ]
    distinct_flags = list(dict.fromkeys(shared.flags + flags))
    return Measurement(metrics, distinct_flags)
