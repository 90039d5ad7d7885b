"""Reads a server's power supply through its management controller, such as iDRAC, iLO or XCC."""

import math
import re
import time
from contextlib import suppress

from recil.energy.http_client import NotFoundError
from recil.energy.http_meter import HttpMeter, MeterError, Reading, number_at, value_at

_ALL_CHASSIS = "/redfish/v1/Chassis"
_ID = r"\w[\w.-]*"
# Where a chassis keeps its watts. Newer controllers have only the second.
_RESOURCES: dict[str, tuple[str | int, ...]] = {
    "Power": ("PowerControl", 0, "PowerConsumedWatts"),
    "EnvironmentMetrics": ("PowerWatts", "Reading"),
}


class RedfishMeter(HttpMeter):
    scheme = "redfish"
    title = "Redfish controller"
    covers = "measured by the server's power supply"
    counter_step_j = None
    read_paths = (_ALL_CHASSIS, f"{_ALL_CHASSIS}/{_ID}/({'|'.join(_RESOURCES)})")
    timeout_s = 4  # controllers are slow, and a reading may still follow the last within 5 s

    def connect(self) -> None:
        if self.client.has_password:
            self.client.log_in_basic()
        chassis, resource = self._find_power()
        self.identity += f" {chassis}"
        self.choose_channel(["0"])
        self._path, self._keys = f"{_ALL_CHASSIS}/{chassis}/{resource}", _RESOURCES[resource]
        self._power_w, self._changed_s = math.nan, time.monotonic()

    def fetch(self) -> Reading:
        power_w = number_at(self.client.get(self._path), *self._keys)
        if power_w != self._power_w:  # a reading has no date, so only a change shows it to be new
            self._power_w, self._changed_s = power_w, time.monotonic()
        self.age_s = time.monotonic() - self._changed_s
        return Reading(power_w)

    def _find_power(self) -> tuple[str, str]:
        """Return the first chassis that reports its power, and the resource in which it does."""
        candidates = _chassis_in(self.address.path) or self._all_chassis()
        for chassis in candidates:
            for resource, keys in _RESOURCES.items():
                with suppress(NotFoundError):
                    reply = self.client.get(f"{_ALL_CHASSIS}/{chassis}/{resource}")
                    if number_at(reply, *keys) > 0:
                        return chassis, resource
        raise MeterError(f"no chassis reports its power (tried: {', '.join(candidates) or 'none'})")

    def _all_chassis(self) -> list[str]:
        members = self.client.get(_ALL_CHASSIS).get("Members")
        paths = [value_at(one, "@odata.id") for one in members] if isinstance(members, list) else []
        return [chassis for path in paths for chassis in _chassis_in(str(path))]


def _chassis_in(path: str) -> list[str]:
    """Return the id in `/ID` or in `/redfish/v1/Chassis/ID/...`, or nothing for any other path."""
    match = re.fullmatch(f"{_ALL_CHASSIS}/({_ID})(?:/.*)?|/(?!redfish$)({_ID})", path)
    return [match[1] or match[2]] if match else []
