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

_ENTITY_PATTERN = r"[a-z0-9_]+\.[a-z0-9_]+"
_TEMPLATE_PATH = "/api/template"  # it only renders text
_WATTS_PER_UNIT = {"mW": 1e-3, "W": 1, "kW": 1e3}
# For a value that seems older than this, its true age is requested through a template.
_FRESH_AGE_S = 2
# A value that is older than this at the start earns a warning.
_STALE_AGE_S = 60
_FIND_SENSOR = "Take the id of the plug's power sensor from Settings, Devices & services, Entities."


class HomeAssistantMeter(HttpMeter):
    """A sensor of Home Assistant. The URL ends in its entity id, and the password is a token."""

    scheme = "homeassistant"
    title = "Home Assistant"
    covers = "measured by a sensor of Home Assistant"
    counter_step_j = None
    read_paths = (f"/api/states/{_ENTITY_PATTERN}", _TEMPLATE_PATH)
    login_advice = "Its value is a long-lived access token, from your profile's Security tab."

    def connect(self) -> None:
        self._entity = self.address.path.rpartition("/")[2]
        if not re.fullmatch(_ENTITY_PATTERN, self._entity):
            raise InputError(
                "The meter's URL does not end in an entity, such as /sensor.plug_power.",
                _FIND_SENSOR,
            )
        self.identity += f" {self._entity}"
        self.choose_channel(["0"])  # refuses any other
        self._may_render_templates = True
        if self.client.has_password:
            self.client.log_in_bearer()
        self._check_sensor()

    def fetch(self) -> Reading:
        state = self._get_state()
        try:
            power_w = float(state["state"]) * _WATTS_PER_UNIT[_unit_of(state)]
        except (KeyError, TypeError, ValueError):
            raise MeterError(f"{self._entity} is unavailable") from None
        self.age_s = self._value_age_s(state)
        return Reading(power_w)

    def _check_sensor(self) -> None:
        try:
            state = self._get_state()
        except NotFoundError:
            raise InputError(f"Home Assistant has no {self._entity}.", _FIND_SENSOR) from None

        unit = _unit_of(state)
        if unit not in _WATTS_PER_UNIT:
            raise InputError(f"{self._entity} gives no watts: its unit is {unit}.", _FIND_SENSOR)

        age_s = self._value_age_s(state)
        if age_s > _STALE_AGE_S:
            self.caveat = Caveat(
                f"{self._entity} was last updated {age_s:,.0f} s ago, so it may be stale",
                "Let the plug report its power every few seconds.",
            )

    def _get_state(self) -> dict[str, Any]:
        return self.client.get(f"/api/states/{self._entity}")

    def _value_age_s(self, state: dict[str, Any]) -> float:
        """Return the seconds since the sensor last reported, even if its value did not change."""
        age_s = self._timestamp_age_s(state)
        if age_s <= _FRESH_AGE_S or not self._may_render_templates:
            return age_s

        # While a value stays the same, only a template sees its reports (core issue 181392).
        expression = f"states['{self._entity}'].last_reported"
        template = json.dumps({"last_reported": "{{ " + expression + " }}"})
        try:
            rendered = self.client.get_if_allowed(_TEMPLATE_PATH, {"template": template})
        except MeterError:
            return age_s
        self._may_render_templates = bool(rendered)  # only an administrator's token may
        return self._timestamp_age_s(state | rendered)

    def _timestamp_age_s(self, state: dict[str, Any]) -> float:
        """Return the age of the state's latest timestamp, by the server's clock if it is known."""
        try:
            now = parsedate_to_datetime(self.client.last_headers["Date"])
        except (KeyError, ValueError):
            now = datetime.now(UTC)

        ages_s = []
        for key in ("last_reported", "last_updated"):
            with suppress(KeyError, TypeError, ValueError):
                age = now - datetime.fromisoformat(state[key])
                ages_s.append(age.total_seconds())
        return min(ages_s, default=0)


def _unit_of(state: dict[str, Any]) -> str:
    return str(value_at(state, "attributes", "unit_of_measurement") or "missing")
