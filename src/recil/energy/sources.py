"""Opens the meter that `--meter` names."""

from collections.abc import Callable

from recil.energy.estimate import EstimateCounter
from recil.energy.meter import Counter, CounterMeter, Meter, MeterError
from recil.energy.nvml import open_gpu_counter
from recil.energy.rapl import RaplCounter
from recil.energy.shelly import ShellyMeter
from recil.support.errors import InputError
from recil.support.logs import log

SOURCE_MEANINGS = {
    "shelly": "measured at the wall plug",
    "nvml": "measured for the GPU only",
    "rapl": "measured for the CPU only",
    "nvml+rapl": "measured for the GPU and CPU only",
    "estimate": "estimated from CPU load, not measured",
    "simulated": "simulated, not measured",
}


def meaning_of(source: str) -> str:
    """Return what a source measures. A run from a later release may name one that is new here."""
    return SOURCE_MEANINGS.get(source, f"from the meter {source}")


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
    return ShellyMeter(name)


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
