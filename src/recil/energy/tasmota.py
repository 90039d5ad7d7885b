"""Reads a plug with the Tasmota firmware."""

import time
from typing import Any

from recil.energy.http_client import WrongPasswordError
from recil.energy.http_meter import HttpMeter, MeterError, Reading, number_at, value_at
from recil.units import JOULES_PER_KWH

# The same path switches the relay, so the query is fixed too.
_FULL_STATUS_PATH = "/cm?cmnd=Status%200"
_SENSOR_STATUS_PATH = "/cm?cmnd=Status%2010"
_POWER_KEYS = ("StatusSNS", "ENERGY", "Power")
_TOTAL_KWH_KEYS = ("StatusSNS", "ENERGY", "Total")


class TasmotaMeter(HttpMeter):
    """A Tasmota plug.

    Only its full status has the uptime, and that is slow. So it is requested just for the first
    reading and after a failed one, when the plug may have rebooted.
    """

    scheme = "tasmota"
    title = "Tasmota plug"
    covers = "measured at the wall plug"
    counter_step_j = 3600
    read_paths = (r"/cm\?cmnd=Status%20(0|10)",)
    reach_advice = f"{HttpMeter.reach_advice} and that its HTTP API is on (SetOption128 1)"

    def connect(self) -> None:
        if self.client.has_password:
            self.client.log_in_query()
        status = self._get(_FULL_STATUS_PATH)
        self._mac = value_at(status, "StatusNET", "Mac")
        self.identity = str(self._mac or self.identity)
        self._booted_s: float | None = None

        power = value_at(status, *_POWER_KEYS)
        if power is None:
            raise MeterError("the device has no power meter")
        if isinstance(power, list):
            channel = self.choose_channel([str(index) for index in range(len(power))])
            # `Total` is a list too, or else the sum of all channels, which is then not found.
            self._channel_keys = [int(channel)]
        else:
            self.choose_channel(["0"])  # refuses any other
            self._channel_keys = []

    def fetch(self) -> Reading:
        booted_s = self._booted_s
        self._booted_s = None  # it stays unknown if the request fails
        if booted_s is None:
            status = self._get(_FULL_STATUS_PATH)
            if value_at(status, "StatusNET", "Mac") != self._mac:
                raise MeterError("another device has taken its address")
            booted_s = time.monotonic() - number_at(status, "StatusSTS", "UptimeSec")
        else:
            status = self._get(_SENSOR_STATUS_PATH)
        self._booted_s = booted_s

        return Reading(
            power_w=number_at(status, *_POWER_KEYS, *self._channel_keys),
            counter_j=number_at(status, *_TOTAL_KWH_KEYS, *self._channel_keys) * JOULES_PER_KWH,
            uptime_s=time.monotonic() - booted_s,
        )

    def _get(self, path: str) -> dict[str, Any]:
        reply = self.client.get(path)
        if "Need user" in str(reply.get("WARNING")):  # older firmware says so with HTTP 200
            raise WrongPasswordError("it refuses the password")
        return reply
