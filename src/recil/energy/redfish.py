"""Reads a server's power supply through its management controller, such as iDRAC, iLO or XCC."""

import math
import re
import time
from contextlib import suppress
from typing import Any

from recil.energy.http_client import NotFoundError, RedirectError
from recil.energy.http_meter import HttpMeter, MeterError, Reading, number_at, value_at
from recil.errors import InputError

_ALL_CHASSIS = "/redfish/v1/Chassis"
_ID = r"\w[\w.-]*"
# The types of chassis that are a whole computer, unlike a module, a card or a zone.
_SERVER_TYPES = ("RackMount", "StandAlone", "Blade", "Sled")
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
    read_paths = (f"{_ALL_CHASSIS}(/{_ID}(/({'|'.join(_RESOURCES)}))?)?/?",)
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

    def _get(self, path: str, is_optional: bool = False) -> dict[str, Any]:
        get = self.client.get_if_allowed if is_optional else self.client.get
        if not self._last_slash:
            with suppress(RedirectError):
                return get(path)
            self._last_slash = "/"  # as iLO 4 wants it
        return get(path + self._last_slash)

    def _find_power(self) -> tuple[str, str]:
        """Return the URL's chassis, or else the one server, and the resource with its power."""
        if named := _chassis_in(self.address.path):
            if resource := self._resource_of(named[0], is_optional=False):
                return named[0], resource
            raise MeterError(f"its chassis {named[0]} reports no power")
        candidates, found = self._all_chassis(), {}
        for chassis in candidates:
            with suppress(MeterError):  # a faulty part must not hide the server
                if resource := self._resource_of(chassis, is_optional=True):
                    kind = self._get(f"{_ALL_CHASSIS}/{chassis}", True).get("ChassisType")
                    found[chassis] = resource, kind
        if not found:
            tried = ", ".join(candidates) or "none"
            raise MeterError(f"no chassis reports its power (tried: {tried})")
        if len(servers := [one for one, (_, kind) in found.items() if kind in _SERVER_TYPES]) == 1:
            return servers[0], found[servers[0]][0]
        listed = ", ".join(f"{one} ({kind or 'no type'})" for one, (_, kind) in found.items())
        raise InputError(
            f"Cannot tell which chassis is this server. These report their power: {listed}.",
            "End the meter's URL with /ID of the one that covers the whole machine.",
        )

    def _resource_of(self, chassis: str, is_optional: bool) -> str | None:
        for resource, keys in _RESOURCES.items():
            with suppress(NotFoundError):
                reply = self._get(f"{_ALL_CHASSIS}/{chassis}/{resource}", is_optional)
                if number_at(reply, *keys) > 0:
                    return resource
        return None

    def _all_chassis(self) -> list[str]:
        members = self._get(_ALL_CHASSIS).get("Members")
        paths = [value_at(one, "@odata.id") for one in members] if isinstance(members, list) else []
        return [chassis for path in paths for chassis in _chassis_in(str(path))]


def _chassis_in(path: str) -> list[str]:
    """Return the id in `/ID` or in `/redfish/v1/Chassis/ID/...`, or nothing for any other path."""
    match = re.fullmatch(f"{_ALL_CHASSIS}/({_ID})(?:/.*)?|/(?!redfish$)({_ID})", path)
    return [match[1] or match[2]] if match else []
