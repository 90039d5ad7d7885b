"""Locks a meter for one run at a time, since it cannot separate the energy of two runs."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from recil.energy.meter import Meter
from recil.support.errors import InputError
from recil.support.host import home_folder
from recil.support.locks import LockHeldError, holding
from recil.support.logs import log


@contextmanager
def using_alone(
    meter: Meter, purpose: str, warn: Callable[[str], None] = log.warning
) -> Iterator[None]:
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
