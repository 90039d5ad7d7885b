"""Reads a server's power supply through its management controller, such as iDRAC, iLO or XCC.

A controller lists several *chassis*: the server itself, and parts such as a backplane or a GPU's
board. Each may report its power in one of two *resources*.
"""

import math
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from recil.energy.http_client import NotFoundError, RedirectError
from recil.energy.http_meter import HttpMeter, MeterError, Reading, number_at, value_at
from recil.errors import InputError

_CHASSIS_PATH = "/redfish/v1/Chassis"
_ID_PATTERN = r"\w[\w.-]*"
# The types of chassis that are a whole computer, unlike a module, a card or a zone.
_SERVER_TYPES = ("RackMount", "StandAlone", "Blade", "Sled")
# The keys that lead to the watts in each resource. Newer controllers have only the second.
_POWER_KEYS: dict[str, tuple[str | int, ...]] = {
    "Power": ("PowerControl", 0, "PowerConsumedWatts"),
    "EnvironmentMetrics": ("PowerWatts", "Reading"),
}


class _Chassis(NamedTuple):
    id: str
    resource: str  # the one that reports its power
    chassis_type: str | None = None


class RedfishMeter(HttpMeter):
    """The chassis that the URL names, or else the only one that is a whole server."""

    scheme = "redfish"
    title = "Redfish controller"
    covers = "measured by the server's power supply"
    counter_step_j = None
    read_paths = (
        f"{_CHASSIS_PATH}/?",
        f"{_CHASSIS_PATH}/{_ID_PATTERN}/?",
        f"{_CHASSIS_PATH}/{_ID_PATTERN}/({'|'.join(_POWER_KEYS)})/?",
    )
    timeout_s = 4  # controllers are slow, and a reading may still follow the last within 5 s

    def connect(self) -> None:
        if self.client.has_password:
            self.client.log_in_basic()
        self._needs_trailing_slash = False

        named_id = _chassis_id_in(self.address.path)
        self._chassis = self._named_chassis(named_id) if named_id else self._find_server()
        self.identity += f" {self._chassis.id}"
        self.choose_channel(["0"])  # refuses any other

        self._last_power_w = math.nan
        self._last_change_s = time.monotonic()

    def fetch(self) -> Reading:
        power_w = self._get_power_w(self._chassis.id, self._chassis.resource)
        # A reading has no timestamp, so only a change shows that it is new.
        if power_w != self._last_power_w:
            self._last_power_w = power_w
            self._last_change_s = time.monotonic()
        self.age_s = time.monotonic() - self._last_change_s
        return Reading(power_w)

    def _named_chassis(self, chassis_id: str) -> _Chassis:
        resource = self._find_power_resource(chassis_id, is_optional=False)
        if resource is None:
            raise MeterError(f"its chassis {chassis_id} reports no power")
        return _Chassis(chassis_id, resource)

    def _find_server(self) -> _Chassis:
        chassis_ids = self._list_chassis_ids()
        metered: dict[str, _Chassis] = {}
        for chassis_id in chassis_ids:
            with suppress(MeterError):  # a faulty part must not hide the server
                if resource := self._find_power_resource(chassis_id, is_optional=True):
                    details = self._get(f"{_CHASSIS_PATH}/{chassis_id}", is_optional=True)
                    metered[chassis_id] = _Chassis(chassis_id, resource, details.get("ChassisType"))
        if not metered:
            tried = ", ".join(chassis_ids) or "none"
            raise MeterError(f"no chassis reports its power (tried: {tried})")

        servers = [chassis for chassis in metered.values() if chassis.chassis_type in _SERVER_TYPES]
        if len(servers) == 1:
            return servers[0]
        listed = ", ".join(
            f"{chassis.id} ({chassis.chassis_type or 'no type'})" for chassis in metered.values()
        )
        raise InputError(
            f"Cannot tell which chassis is this server. These report their power: {listed}.",
            "End the meter's URL with /ID of the one that covers the whole machine.",
        )

    def _list_chassis_ids(self) -> list[str]:
        members = self._get(_CHASSIS_PATH).get("Members")
        if not isinstance(members, list):
            return []
        chassis_ids = []
        for member in members:
            path = str(value_at(member, "@odata.id"))
            if chassis_id := _chassis_id_in(path):
                chassis_ids.append(chassis_id)
        return chassis_ids

    def _find_power_resource(self, chassis_id: str, is_optional: bool) -> str | None:
        for resource in _POWER_KEYS:
            with suppress(NotFoundError):
                if self._get_power_w(chassis_id, resource, is_optional) > 0:
                    return resource
        return None

    def _get_power_w(self, chassis_id: str, resource: str, is_optional: bool = False) -> float:
        reply = self._get(f"{_CHASSIS_PATH}/{chassis_id}/{resource}", is_optional)
        return number_at(reply, *_POWER_KEYS[resource])

    def _get(self, path: str, is_optional: bool = False) -> dict[str, Any]:
        get = self.client.get_if_allowed if is_optional else self.client.get
        if not self._needs_trailing_slash:
            try:
                return get(path)
            except RedirectError:  # iLO 4 redirects every path that does not end in a slash
                self._needs_trailing_slash = True
        return get(f"{path}/")


def _chassis_id_in(path: str) -> str | None:
    """Return the id in `/redfish/v1/Chassis/ID/...` or in `/ID`, or None for any other path."""
    if path == "/redfish":
        return None
    for pattern in (f"{_CHASSIS_PATH}/({_ID_PATTERN})(?:/.*)?", f"/({_ID_PATTERN})"):
        if match := re.fullmatch(pattern, path):
            return match[1]
    return None
