"""Reads a plug with the Tasmota firmware."""

import time
from typing import Any

from recil.energy.http_client import WrongPasswordError
from recil.energy.http_meter import HttpMeter, MeterError, Reading, number_at, value_at
from recil.energy.window import JOULES_PER_KWH

# The same path switches the relay, so the query is a constant too.
_FULL_STATUS, _SENSORS = "/cm?cmnd=Status%200", "/cm?cmnd=Status%2010"
_ENERGY = "StatusSNS", "ENERGY"


class TasmotaMeter(HttpMeter):
    """A Tasmota plug. Its full status is slow, so it is read only when a reboot may have come."""

    scheme = "tasmota"
    title = "Tasmota plug"
    covers = "measured at the wall plug"
    counter_step_j = 3600
    read_paths = (r"/cm\?cmnd=Status%20(0|10)",)
    reach_advice = f"{HttpMeter.reach_advice} and that its HTTP API is on (SetOption128 1)"

    def connect(self) -> None:
        if self.client.has_password:
            self.client.log_in_query()
        status = self._get(_FULL_STATUS)
        self._mac = value_at(status, "StatusNET", "Mac")
        self.identity = str(self._mac or self.identity)
        self._booted_s: float | None = None
        if (power := value_at(status, *_ENERGY, "Power")) is None:
            raise MeterError("the device has no power meter")
        has_channels = isinstance(power, list)
        channel = self.choose_channel(list(map(str, range(len(power) if has_channels else 1))))
        # With several channels, `Total` is a list too, or else their sum, which is then not found.
        self._index = [int(channel)] if has_channels else []

    def fetch(self) -> Reading:
        booted_s, self._booted_s = self._booted_s, None
        status = self._get(_FULL_STATUS if booted_s is None else _SENSORS)
        if booted_s is None:
            if value_at(status, "StatusNET", "Mac") != self._mac:
                raise MeterError("another device has taken its address")
            booted_s = time.monotonic() - number_at(status, "StatusSTS", "UptimeSec")
        self._booted_s = booted_s
        return Reading(
            number_at(status, *_ENERGY, "Power", *self._index),
            number_at(status, *_ENERGY, "Total", *self._index) * JOULES_PER_KWH,
            time.monotonic() - booted_s,
        )

    def _get(self, path: str) -> dict[str, Any]:
        reply = self.client.get(path)
        if "Need user" in str(reply.get("WARNING")):  # older firmware says so with HTTP 200
            raise WrongPasswordError("it refuses the password")
        return reply
