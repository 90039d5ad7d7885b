"""The alarms about the station's equipment, and about photos that it has missed."""

import time

from recil.errors import RecilError
from recil.logs import log

EQUIPMENT_CODES = ("disk", "log", "meter", "missed", "model", "mqtt", "watch")

_NOTICE_S = 3600


class EquipmentAlarms:
    """A fault lasts until it is cleared. A notice of a past event lasts an hour at most."""

    def __init__(self) -> None:
        self.faults: dict[str, str] = {}
        self._notices: dict[str, tuple[str, float]] = {}

    def report(self, code: str, alarm: str, error: RecilError) -> None:
        """Show `alarm` to the operator until the fault is cleared, and log `error` once."""
        if self.faults.get(code) != alarm:
            log.warning(f"{error.cause} {error.remedy}")
        self.faults[code] = alarm

    def clear(self, code: str) -> None:
        self.faults.pop(code, None)

    def notify(self, code: str, alarm: str) -> None:
        self._notices[code] = (alarm, time.monotonic() + _NOTICE_S)

    def accept_notice(self, code: str) -> None:
        self._notices.pop(code, None)

    def raised(self) -> dict[str, str]:
        """Return a sentence for the operator for each alarm, by its code."""
        notices = dict(self._notices).items()
        current = {code: alarm for code, (alarm, end_s) in notices if end_s > time.monotonic()}
        return current | self.faults
