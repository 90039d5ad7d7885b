"""Reads a power sensor of Home Assistant, which may be any plug that it knows."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from recil.energy.http_client import NotFoundError
from recil.energy.http_meter import Caveat, HttpMeter, MeterError, Reading, value_at
from recil.errors import InputError

_ENTITY = r"[a-z0-9_]+\.[a-z0-9_]+"
_WATTS_PER_UNIT = {"mW": 1e-3, "W": 1, "kW": 1e3}
_FRESH_S, _DOUBTFUL_AGE_S = 2, 60
_TEMPLATE_PATH = "/api/template"  # it only renders text
_FIND_SENSOR = "Take the id of the plug's power sensor from Settings, Devices & services, Entities."


class HomeAssistantMeter(HttpMeter):
    scheme = "homeassistant"
    title = "Home Assistant"
    covers = "measured by a sensor of Home Assistant"
    counter_step_j = None
    read_paths = (f"/api/states/{_ENTITY}", _TEMPLATE_PATH)
    login_advice = "Its value is a long-lived access token, from your profile's Security tab."

    def connect(self) -> None:
        self._entity = self.address.path.rpartition("/")[2]
        if not re.fullmatch(_ENTITY, self._entity):
            raise InputError(
                "The meter's URL does not end in an entity, such as /sensor.plug_power.",
                _FIND_SENSOR,
            )
        self.identity += f" {self._entity}"
        self.choose_channel(["0"])
        self._may_render = True
        if self.client.has_password:
            self.client.log_in_bearer()
        try:
            state = self._state()
        except NotFoundError:
            raise InputError(f"Home Assistant has no {self._entity}.", _FIND_SENSOR) from None
        if (unit := _unit_of(state)) not in _WATTS_PER_UNIT:
            raise InputError(f"{self._entity} gives no watts: its unit is {unit}.", _FIND_SENSOR)
        if (age_s := self._age_of(state)) > _DOUBTFUL_AGE_S:
            self.caveat = Caveat(
                f"{self._entity} was last updated {age_s:,.0f} s ago, so it may be stale",
                "Let the plug report its power every few seconds.",
            )

    def fetch(self) -> Reading:
        state = self._state()
        try:
            power_w = float(state["state"]) * _WATTS_PER_UNIT[_unit_of(state)]
        except (KeyError, TypeError, ValueError):
            raise MeterError(f"{self._entity} is unavailable") from None
        self.age_s = self._age_of(state)
        return Reading(power_w)

    def _state(self) -> dict[str, Any]:
        return self.client.get(f"/api/states/{self._entity}")

    def _age_of(self, state: dict[str, Any]) -> float:
        """Return the seconds since the sensor's last sign of life, by the server's own clock."""
        if (age_s := self._since_report_s(state)) > _FRESH_S and self._may_render:
            # While a value stays the same, only a template sees its reports (core issue 181392).
            live = json.dumps(
                {"last_reported": f"{{{{ states['{self._entity}'].last_reported }}}}"}
            )
            with suppress(MeterError):
                reply = self.client.get_if_allowed(_TEMPLATE_PATH, {"template": live})
                self._may_render = bool(reply)  # only an administrator's token may
                return self._since_report_s(state | reply)
        return age_s

    def _since_report_s(self, state: dict[str, Any]) -> float:
        now, ages_s = datetime.now(UTC), []
        with suppress(KeyError, ValueError):
            now = parsedate_to_datetime(self.client.last_headers["Date"])
        for key in ("last_reported", "last_updated"):
            with suppress(KeyError, TypeError, ValueError):
                ages_s.append((now - datetime.fromisoformat(state[key])).total_seconds())
        return min(ages_s, default=0)


def _unit_of(state: dict[str, Any]) -> str:
    return str(value_at(state, "attributes", "unit_of_measurement") or "missing")
