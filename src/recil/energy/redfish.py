"""Reads a server's power supply through its management controller, such as iDRAC, iLO or XCC."""

import math
import re
import time
from contextlib import suppress
from typing import Any

from recil.energy.http_client import NotFoundError, RedirectError
from recil.energy.http_meter import Caveat, HttpMeter, MeterError, Reading, number_at, value_at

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
    read_paths = (f"{_ALL_CHASSIS}(/{_ID}/({'|'.join(_RESOURCES)}))?/?",)
    timeout_s = 4  # controllers are slow, and a reading may still follow the last within 5 s

    def connect(self) -> None:
        if self.client.has_password:
            self.client.log_in_basic()
        self._last_slash = ""
        chassis, resource = self._find_power()
        self.identity += f" {chassis}"
        self.choose_channel(["0"])
        self._path, self._keys = f"{_ALL_CHASSIS}/{chassis}/{resource}", _RESOURCES[resource]
        self._power_w, self._changed_s = math.nan, time.monotonic()

    def fetch(self) -> Reading:
        power_w = number_at(self._get(self._path), *self._keys)
        if power_w != self._power_w:  # a reading has no date, so only a change shows it to be new
            self._power_w, self._changed_s = power_w, time.monotonic()
        self.age_s = time.monotonic() - self._changed_s
        return Reading(power_w)

    def _get(self, path: str) -> dict[str, Any]:
        if not self._last_slash:
            with suppress(RedirectError):
                return self.client.get(path)
            self._last_slash = "/"  # as iLO 4 wants it
        return self.client.get(path + self._last_slash)

    def _find_power(self) -> tuple[str, str]:
        """Return the chassis that reports the most power, and the resource in which it does.

        A GPU's board may be a chassis of its own, inside the server's.
        """
        candidates, found_w = _chassis_in(self.address.path) or self._all_chassis(), {}
        for chassis in candidates:
            for resource, keys in _RESOURCES.items():
                with suppress(NotFoundError):
                    reply = self._get(f"{_ALL_CHASSIS}/{chassis}/{resource}")
                    if (power_w := number_at(reply, *keys)) > 0:
                        found_w[chassis, resource] = power_w
                        break
        if not found_w:
            raise MeterError(
                f"no chassis reports its power (tried: {', '.join(candidates) or 'none'})"
            )
        chosen = max(found_w, key=found_w.__getitem__)
        if len(found_w) > 1:
            self.caveat = Caveat(
                f"of several chassis, only {chosen[0]} is read, which draws the most",
                f"To choose from {', '.join(one for one, _ in found_w)}, end the URL with /ID.",
            )
        return chosen

    def _all_chassis(self) -> list[str]:
        members = self._get(_ALL_CHASSIS).get("Members")
        paths = [value_at(one, "@odata.id") for one in members] if isinstance(members, list) else []
        return [chassis for path in paths for chassis in _chassis_in(str(path))]


def _chassis_in(path: str) -> list[str]:
    """Return the id in `/ID` or in `/redfish/v1/Chassis/ID/...`, or nothing for any other path."""
    match = re.fullmatch(f"{_ALL_CHASSIS}/({_ID})(?:/.*)?|/(?!redfish$)({_ID})", path)
    return [match[1] or match[2]] if match else []
