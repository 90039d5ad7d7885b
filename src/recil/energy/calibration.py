"""Finds this host's power at no load and at full load, and stores the two for the estimate."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from recil.config.commands import CalibrateSettings
from recil.config.meter_address import METER_NAMES
from recil.energy import estimate
from recil.energy.baseline import measure_baseline
from recil.energy.estimate import Calibration
from recil.energy.sampler import PowerSampler, sampling
from recil.energy.sources import open_meter, using_alone
from recil.energy.utilisation import CpuTime
from recil.energy.window import noise_w
from recil.errors import InputError
from recil.host import usable_cores
from recil.logs import log, reporting_progress

_LEAST_RISE_OF_LOAD = 0.5
_MATRIX_SIDE = 1024
_EITHER_WAY = "Give either --meter a plug's URL, or both --idle-watts and --full-watts."


def calibrate(asked: CalibrateSettings) -> Calibration:
    """Change the calibration as asked, if at all, and return the one that now holds."""
    stated = [watts for watts in (asked.idle_watts, asked.full_watts) if watts]
    if len(stated) == 1 or bool(stated) + bool(asked.meter) + asked.forget > 1:
        raise InputError("These options do not make one calibration.", _EITHER_WAY)
    if asked.forget:
        estimate.forget_calibration()
    elif stated:
        idle_w, full_w = stated
        if full_w <= idle_w:
            raise InputError("--full-watts is not above --idle-watts.", "Check the two figures.")
        estimate.store_calibration(Calibration(idle_w=idle_w, full_load_w=full_w, origin="stated"))
    elif asked.meter:
        estimate.store_calibration(_measured(asked.meter, asked.seconds))
    return estimate.stored_calibration() or estimate.uncalibrated()


def _measured(url: str, seconds: float) -> Calibration:
    meter = None if url in METER_NAMES else open_meter(url, None)
    if meter is None:
        raise InputError(f"{url} does not measure the whole machine.", _EITHER_WAY)
    with closing(meter), using_alone(meter, "a calibration"), sampling(meter) as sampler:
        if meter.caveat:
            log.warning(str(meter.caveat))
        idle_load, idle_w = _load_and_power(sampler, "At no load", seconds)
        with _all_cores_busy():
            busy_load, busy_w = _load_and_power(sampler, "At full load", seconds)
    if busy_load - idle_load < _LEAST_RISE_OF_LOAD:
        raise InputError(
            f"The CPU's load went only from {idle_load:.0%} to {busy_load:.0%}.",
            "Close other programs, let recil use all cores, and start again.",
        )
    if busy_w - idle_w <= noise_w(idle_w, 0):
        raise InputError(
            f"Under full load, power went only from {idle_w:.1f} to {busy_w:.1f} W.",
            "Check that the meter powers this machine.",
        )
    span_w = (busy_w - idle_w) / (busy_load - idle_load)
    no_load_w = max(0, idle_w - idle_load * span_w)
    return Calibration(idle_w=no_load_w, full_load_w=no_load_w + span_w, origin=meter.source)


def _load_and_power(sampler: PowerSampler, title: str, seconds: float) -> tuple[float, float]:
    before = CpuTime.now()
    with reporting_progress(title, seconds) as bar:
        power = measure_baseline(sampler, seconds, bar.advance)
    if power.is_stale or not power.is_steady:
        fault = "gave no new value at first" if power.is_stale else "was not steady"
        log.warning(f"{title.lower()}, the meter {fault}. Try again with more --seconds.")
    return CpuTime.now().load_since(before) or 0, power.watts


@contextmanager
def _all_cores_busy() -> Iterator[None]:
    """Multiply matrices during the block, since that draws power as training does."""
    is_over = threading.Event()
    matrix = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)

    def multiply() -> None:
        while not is_over.is_set():
            np.matmul(matrix, matrix)

    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            for _ in range(usable_cores()):
                pool.submit(multiply)
            yield
        finally:
            is_over.set()
