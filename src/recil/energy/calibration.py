"""`recil calibrate`: finds this host's power at no load and at full load, for the estimate."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from recil.config.commands import CalibrateSettings
from recil.config.meter_address import METER_NAMES
from recil.energy.baseline import measure_baseline
from recil.energy.estimate import (
    PowerCalibration,
    default_calibration,
    forget_calibration,
    store_calibration,
    stored_calibration,
)
from recil.energy.origin import noise_w
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import locking_meter, open_meter
from recil.energy.utilisation import CpuTime
from recil.errors import InputError
from recil.host import usable_cores
from recil.logs import log, reporting_progress

# The two measured loads, each from 0 to 1, must be this far apart to fit a line through them.
_MIN_LOAD_RISE = 0.5
_MATRIX_SIDE = 1024
_USAGE = "Give either --meter a plug's URL, or both --idle-watts and --full-watts."


def calibrate(settings: CalibrateSettings) -> PowerCalibration:
    """Measure, store or forget the calibration, and return the one that now holds.

    Without any option, nothing is changed.
    """
    has_stated_watts = bool(settings.idle_watts or settings.full_watts)
    lacks_a_wattage = bool(settings.idle_watts) != bool(settings.full_watts)
    actions = [has_stated_watts, bool(settings.meter), settings.forget]
    if lacks_a_wattage or actions.count(True) > 1:
        raise InputError("These options do not make one calibration.", _USAGE)

    if settings.forget:
        forget_calibration()
    elif settings.idle_watts and settings.full_watts:
        store_calibration(_stated_calibration(settings.idle_watts, settings.full_watts))
    elif settings.meter:
        store_calibration(_measure_calibration(settings.meter, settings.seconds))
    return stored_calibration() or default_calibration()


def _stated_calibration(idle_w: float, full_load_w: float) -> PowerCalibration:
    if full_load_w <= idle_w:
        raise InputError("--full-watts is not above --idle-watts.", "Check the two figures.")
    return PowerCalibration(idle_w=idle_w, full_load_w=full_load_w, origin="stated")


def _measure_calibration(url: str, seconds: float) -> PowerCalibration:
    """Measure the power at two loads, and extend the line through them to 0% and 100% load."""
    meter = None if url in METER_NAMES else open_meter(url)
    if meter is None:
        raise InputError(f"{url} does not measure the whole machine.", _USAGE)

    with closing(meter), locking_meter(meter, "a calibration"), sampling(meter) as sampler:
        if meter.caveat:
            log.warning(str(meter.caveat))
        idle_load, idle_w = _measure_load_and_power(sampler, "At no load", seconds)
        with _all_cores_busy():
            busy_load, busy_w = _measure_load_and_power(sampler, "At full load", seconds)

    if busy_load - idle_load < _MIN_LOAD_RISE:
        raise InputError(
            f"The CPU's load went only from {idle_load:.0%} to {busy_load:.0%}.",
            "Close other programs, let recil use all cores, and start again.",
        )
    if busy_w - idle_w <= noise_w(idle_w, measured_noise_w=0):
        raise InputError(
            f"Under full load, power went only from {idle_w:.1f} to {busy_w:.1f} W.",
            "Check that the meter powers this machine.",
        )

    slope_w = (busy_w - idle_w) / (busy_load - idle_load)
    no_load_w = max(0, idle_w - idle_load * slope_w)
    return PowerCalibration(idle_w=no_load_w, full_load_w=no_load_w + slope_w, origin=meter.source)


def _measure_load_and_power(
    sampler: PowerSampler, title: str, seconds: float
) -> tuple[float, float]:
    """Return the mean CPU load from 0 to 1, and the mean power in watts."""
    cpu_before = CpuTime.now()
    with reporting_progress(title, seconds) as progress:
        power = measure_baseline(sampler, seconds, progress.advance)
    if power.is_stale or not power.is_steady:
        fault = "gave no new value at first" if power.is_stale else "was not steady"
        log.warning(f"{title.lower()}, the meter {fault}. Try again with more --seconds.")
    load = CpuTime.now().load_since(cpu_before) or 0
    return load, power.watts


@contextmanager
def _all_cores_busy() -> Iterator[None]:
    """Multiply matrices during the block, since that draws power as training does."""
    stop = threading.Event()
    matrix = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)

    def multiply() -> None:
        while not stop.is_set():
            np.matmul(matrix, matrix)

    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        try:
            for _ in range(cores):
                pool.submit(multiply)
            yield
        finally:
            stop.set()
