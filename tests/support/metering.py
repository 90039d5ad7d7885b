"""Meters windows and records tasks without training, and in fractions of a second."""

import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from recil.config.meter_address import parse_meter
from recil.config.settings import JobSettings
from recil.energy.meter import Meter, Reading
from recil.energy.sampler import sampling
from recil.energy.sources import open_meter
from recil.recording.job import Job


class ScriptedMeter(Meter):
    """A meter without a device. Each reading's power is the result of calling `watts`."""

    source = "scripted"

    def __init__(self, watts, identity="scripted"):
        self.watts = watts
        self.identity = identity

    def read(self):
        return Reading(self.watts())


def speed_up_sampling(monkeypatch):
    """Read meters 20 times a second, and start a baseline at once."""
    monkeypatch.setattr("recil.energy.sampler.PERIOD_S", 0.05)
    monkeypatch.setattr("recil.energy.baseline._SETTLING_S", 0)
    monkeypatch.setattr("recil.energy.baseline._AGE_RESOLUTION_S", 0.05)


def open_url(url):
    """Open a meter as `--meter URL` does."""
    return open_meter(parse_meter(url))


@contextmanager
def metering_with(meter, **settings):
    """Yield a `Metering` of this meter. The settings may be shorter than a user's can be."""
    unchecked_settings = JobSettings.model_construct(**settings)
    with (
        sampling(meter) if meter else nullcontext() as sampler,
        Job(unchecked_settings, sampler, gpu=None).metering(Path("power.csv")) as metered,
    ):
        yield metered


def wait_until(condition, timeout_s=20):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.01)


def wait_for_reading(sampler):
    """Wait until the sampler has a reading from after this call."""
    start_s = sampler.mark()
    wait_until(lambda: len(sampler.between(start_s, float("inf")).times_s) > 0)


def files_containing(secret, files):
    return [file for file in files if file.is_file() and secret in file.read_bytes()]
