"""Opens the meter that `--meter` names, and locks it for one job at a time."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata

from recil.config.meter_address import MeterAddress
from recil.energy.estimate import EstimateCounter
from recil.energy.home_assistant import HomeAssistantMeter
from recil.energy.http_meter import HttpMeter
from recil.energy.meter import Counter, CounterMeter, Meter, MeterError
from recil.energy.nvml import open_gpu_counter
from recil.energy.rapl import RaplCounter
from recil.energy.redfish import RedfishMeter
from recil.energy.shelly import ShellyMeter
from recil.energy.tasmota import TasmotaMeter
from recil.errors import InputError, reason_for, suggest
from recil.host import home_folder
from recil.locks import LockHeldError, holding
from recil.logs import log

ENTRY_POINT_GROUP = "recil.meters"
_HTTP_METERS: dict[str, type[HttpMeter]] = {
    meter.scheme: meter for meter in (ShellyMeter, TasmotaMeter, HomeAssistantMeter, RedfishMeter)
}
_OTHER_MEANINGS = {
    "nvml": "measured for the GPU only",
    "rapl": "measured for the CPU only",
    "nvml+rapl": "measured for the GPU and CPU only",
    "estimate": "estimated from CPU load, not measured",
    "simulated": "simulated, not measured",
}


def meaning_of(source: str) -> str:
    """Return what a source measures. A run may name a meter that is not installed here."""
    with suppress(InputError):
        return _OTHER_MEANINGS.get(source) or _http_meter(source).covers
    return f"from the meter {source}"


def open_meter(
    name: str, gpu_uuid: str | None, tell: Callable[[str], None] = log.info
) -> Meter | None:
    """Open the named meter, or return None for `none`. `gpu_uuid` is the training GPU, if any."""
    if name == "none":
        return None
    if name == "estimate":
        return CounterMeter(EstimateCounter())
    if name == "auto":
        return CounterMeter(*(_available_counters(gpu_uuid, tell) or [EstimateCounter()]))
    if name in ("nvml", "rapl"):
        try:
            return CounterMeter(_open_counter(name, gpu_uuid))
        except MeterError as error:
            raise InputError(
                f"Cannot measure with {name}: {error}.",
                "Give --meter a plug's URL, or `auto` for the best that this machine has.",
            ) from None
    return _http_meter(MeterAddress.parse(name).kind)(name)


def _http_meter(scheme: str) -> type[HttpMeter]:
    if scheme in _HTTP_METERS:
        return _HTTP_METERS[scheme]
    installed = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if scheme not in installed.names:
        known = [*_HTTP_METERS, *installed.names]
        raise InputError(f"There is no meter '{scheme}'.", suggest(scheme, known))
    remedy = "Fix or reinstall that plug-in. docs/energy.md says how to write one."
    try:
        found = installed[scheme].load()
    except Exception as error:  # a plug-in's import may raise anything
        raise InputError(
            f"The meter {scheme} fails to load: {reason_for(error)}.", remedy
        ) from None
    if not (isinstance(found, type) and issubclass(found, HttpMeter)):
        raise InputError(f"The meter {scheme} is not derived from HttpMeter.", remedy)
    return found


def _available_counters(gpu_uuid: str | None, tell: Callable[[str], None]) -> list[Counter]:
    counters = []
    for name in ("nvml", "rapl") if gpu_uuid else ("rapl",):
        try:
            counters.append(_open_counter(name, gpu_uuid))
        except MeterError as error:
            tell(f"Not measuring with {name}: {error}")
    return counters


def _open_counter(name: str, gpu_uuid: str | None) -> Counter:
    if name == "rapl":
        return RaplCounter()
    if gpu_uuid is None:
        raise MeterError("the training does not run on a GPU")
    return open_gpu_counter(gpu_uuid)


@contextmanager
def using_alone(
    meter: Meter, purpose: str, warn: Callable[[str], None] = log.warning
) -> Iterator[None]:
    """Lock the meter during the block, since it cannot separate the energy of two jobs."""
    with ExitStack() as locks:
        try:
            for sensor in meter.sensors:
                name = hashlib.sha256(sensor.encode()).hexdigest()[:12]
                locks.enter_context(holding(home_folder("locks") / f"{name}.lock", purpose))
        except LockHeldError as holder:
            if meter.source != "estimate":
                raise InputError(
                    f"The meter is in use by {holder}, and cannot measure two jobs separately.",
                    "Wait for that to end, or give --meter none.",
                ) from None
            warn(f"the estimate includes the load of {holder}")
        yield
