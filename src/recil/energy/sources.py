"""Opens the meter that `--meter` names, and locks it for one job at a time."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata

from recil.config.meter_address import METER_NAMES, MeterAddress
from recil.energy.estimate import EstimateCounter
from recil.energy.home_assistant import HomeAssistantMeter
from recil.energy.http_meter import HttpMeter, NoAnswerError
from recil.energy.meter import CounterMeter, EnergyCounter, Meter, MeterError
from recil.energy.nvml import open_gpu_counter
from recil.energy.rapl import RaplCounter
from recil.energy.redfish import RedfishMeter
from recil.energy.shelly import ShellyMeter
from recil.energy.tasmota import TasmotaMeter
from recil.errors import InputError, reason_for, suggest
from recil.host import Gpu, home_folder
from recil.locks import LockHeldError, holding
from recil.logs import log

ENTRY_POINT_GROUP = "recil.meters"

_BUILT_IN_HTTP_METERS: dict[str, type[HttpMeter]] = {
    meter.scheme: meter for meter in (ShellyMeter, TasmotaMeter, HomeAssistantMeter, RedfishMeter)
}
# What the other sources measure. A network meter says so itself, in `covers`.
_MEANINGS = {
    "nvml": "measured for the GPU only",
    "rapl": "measured for the CPU only",
    "nvml+rapl": "measured for the GPU and CPU only",
    "estimate": "estimated from CPU load, not measured",
    "simulated": "simulated, not measured",
}
_MAX_WAIT_FOR_METER_S = 600
_PAUSE_BETWEEN_TRIES_S = 5

_have_answered: set[str] = set()  # the meters that this process has opened, by name


@contextmanager
def opened_meter(name: str, gpu: Gpu | None, purpose: str) -> Iterator[Meter | None]:
    """Open and lock a meter for the block, and tell the user what it measures.

    Args:
        name: The value of `--meter`. For `none`, None is yielded.
        gpu: The GPU that does the work, if any.
        purpose: What the meter is used for. Any other job that finds it locked shows this.
    """
    meter = _open_patiently(name, gpu.uuids if gpu else ())
    if meter is None:
        yield None
        return
    with closing(meter), locking_meter(meter, purpose):
        log.info(f"Energy: {meter.source} ({describe_source(meter.source)})")
        if meter.caveat:
            log.warning(str(meter.caveat))
        yield meter


def wait_for_meter(name: str) -> None:
    """Return once a meter on the network answers, or raise `InputError`."""
    if name not in METER_NAMES and (meter := _open_patiently(name, gpu_uuids=())):
        meter.close()


def _open_patiently(name: str, gpu_uuids: Sequence[str]) -> Meter | None:
    """Open a meter. If it has answered this process before, wait for it to come back.

    Otherwise one failure of the network would fail all remaining runs of a sweep at once.
    """
    deadline_s = time.monotonic() + _MAX_WAIT_FOR_METER_S
    has_warned = False
    while True:
        try:
            meter = open_meter(name, gpu_uuids)
        except NoAnswerError as error:
            if name not in _have_answered or time.monotonic() > deadline_s:
                _have_answered.discard(name)
                raise
            if not has_warned:
                log.warning(f"{error.cause} Waiting up to {_MAX_WAIT_FOR_METER_S} s for it.")
                has_warned = True
            time.sleep(_PAUSE_BETWEEN_TRIES_S)
        else:
            _have_answered.add(name)
            return meter


def open_meter(
    name: str, gpu_uuids: Sequence[str] = (), notify: Callable[[str], None] = log.info
) -> Meter | None:
    """Open a meter without locking it, or raise `InputError`.

    Args:
        name: The value of `--meter`. For `none`, None is returned.
        gpu_uuids: The GPUs that do the work.
        notify: Receives a message for each counter that `auto` cannot use.
    """
    if name == "none":
        return None
    if name == "estimate":
        return CounterMeter(EstimateCounter())
    if name == "auto":
        counters = _available_counters(gpu_uuids, notify) or [EstimateCounter()]
        return CounterMeter(*counters)
    if name in ("nvml", "rapl"):
        try:
            return CounterMeter(*_open_counters(name, gpu_uuids))
        except MeterError as error:
            raise InputError(
                f"Cannot measure with {name}: {error}.",
                "Give --meter a plug's URL, or `auto` for the best that this machine has.",
            ) from None
    meter_class = _http_meter_class(MeterAddress.parse(name).kind)
    return meter_class(name)


@contextmanager
def locking_meter(
    meter: Meter, purpose: str, warn: Callable[[str], None] = log.warning
) -> Iterator[None]:
    """Lock the meter during the block, since it cannot separate the energy of two jobs.

    If another job holds the lock, raise `InputError`. For the estimate, only call `warn`.
    """
    with ExitStack() as locks:
        try:
            for sensor in meter.sensors:
                key = hashlib.sha256(sensor.encode()).hexdigest()[:12]
                locks.enter_context(holding(home_folder("locks") / f"{key}.lock", purpose))
        except LockHeldError as holder:
            if meter.source != "estimate":
                raise InputError(
                    f"The meter is in use by {holder}, and cannot measure two jobs separately.",
                    "Wait for that to end, or give --meter none.",
                ) from None
            warn(f"the estimate includes the load of {holder}")
        yield


def describe_source(source: str) -> str:
    """Return what a source measures, in words that can follow "Energy is"."""
    if source in _MEANINGS:
        return _MEANINGS[source]
    try:
        return _http_meter_class(source).covers
    except InputError:  # a stored run may name a plug-in that is not installed here
        return f"from the meter {source}"


def _available_counters(
    gpu_uuids: Sequence[str], notify: Callable[[str], None]
) -> list[EnergyCounter]:
    names = ["nvml", "rapl"] if gpu_uuids else ["rapl"]
    counters = []
    for name in names:
        try:
            counters += _open_counters(name, gpu_uuids)
        except MeterError as error:
            notify(f"Not measuring with {name}: {error}")
    return counters


def _open_counters(name: str, gpu_uuids: Sequence[str]) -> list[EnergyCounter]:
    if name == "rapl":
        return [RaplCounter()]
    if not gpu_uuids:
        raise MeterError("the training does not run on a GPU")
    return [open_gpu_counter(uuid) for uuid in gpu_uuids]


def _http_meter_class(scheme: str) -> type[HttpMeter]:
    """Return the built-in meter or the plug-in for URLs that start with `scheme`+http."""
    if scheme in _BUILT_IN_HTTP_METERS:
        return _BUILT_IN_HTTP_METERS[scheme]

    plug_ins = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if scheme not in plug_ins.names:
        known = [*_BUILT_IN_HTTP_METERS, *plug_ins.names]
        raise InputError(f"There is no meter '{scheme}'.", suggest(scheme, known))

    remedy = "Fix or reinstall that plug-in. docs/energy.md says how to write one."
    try:
        meter_class = plug_ins[scheme].load()
    except Exception as error:  # a plug-in's import may raise anything
        cause = f"The meter {scheme} fails to load: {reason_for(error)}."
        raise InputError(cause, remedy) from None
    if not (isinstance(meter_class, type) and issubclass(meter_class, HttpMeter)):
        raise InputError(f"The meter {scheme} is not derived from HttpMeter.", remedy)
    return meter_class
