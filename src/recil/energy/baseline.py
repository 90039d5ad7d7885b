"""The idle machine's power, which net energy leaves out."""

import hashlib
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ValidationError

from recil.config.files import replacing
from recil.config.host import home_folder, host_name
from recil.energy.meter import Meter
from recil.energy.recorder import Recorder, now_s
from recil.errors import InputError

LIFETIME = timedelta(hours=24)
# A meter lags, so its first readings still show recil's own start.
_SETTLING_S = 1.5


class Baseline(BaseModel):
    format_version: int = 1
    host: str
    source: str
    meter: str
    measured: AwareDatetime
    seconds: float
    watts: float
    spread_w: float  # the readings' standard deviation


def measure_baseline(
    recorder: Recorder, seconds: float, advance: Callable[[float], None]
) -> Baseline:
    time.sleep(_SETTLING_S)
    first_reading = len(recorder.log.power_w)
    start_s = recorder.mark()
    while (left_s := start_s + seconds - now_s()) > 0:
        time.sleep(min(left_s, 1))
        advance(min(left_s, 1))
    integral = recorder.integrate(start_s, recorder.mark())
    if integral.covered_s < seconds / 2:
        raise InputError(
            "The meter gave readings for less than half of the baseline.",
            "Check its connection, and start again.",
        )
    return Baseline(
        host=host_name(),
        source=recorder.meter.source,
        meter=recorder.meter.identity,
        measured=datetime.now(UTC),
        seconds=seconds,
        watts=integral.joules / integral.covered_s,
        spread_w=statistics.pstdev(recorder.log.power_w[first_reading:]),
    )


def store_baseline(baseline: Baseline, meter: Meter) -> Path:
    with replacing(_path(meter)) as draft:
        draft.write_text(baseline.model_dump_json(indent=2), encoding="utf-8")
    return _path(meter)


def stored_baseline(meter: Meter) -> Baseline | None:
    """The last one of this host and meter, unless it is too old."""
    try:
        baseline = Baseline.model_validate_json(_path(meter).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    return baseline if timedelta(0) <= datetime.now(UTC) - baseline.measured < LIFETIME else None


def _path(meter: Meter) -> Path:
    key = hashlib.sha256(f"{host_name()} {meter.identity}".encode()).hexdigest()[:12]
    return home_folder("baselines") / f"{meter.source}-{key}.json"
