"""Reads a Shelly plug or meter, of any generation.

The plug powers the workstation, and a plain GET can switch it off. So only the paths in this file
are ever requested, and redirects are not followed.
"""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from recil.config.meter_address import PASSWORD_VARIABLE
from recil.energy.meter import Meter, MeterError, Reading
from recil.errors import InputError

# In the reply of /shelly, from `recil plug-sim` alone.
SIMULATOR_MARK = "recil_simulated"
_TIMEOUT_S = 3
_LEAST_COMPUTER_W = 1


class _Channel(NamedTuple):
    path: str
    power_field: str
    counter_fields: tuple[str, ...]  # from the reply's top down to the energy counter
    joules_per_count: float


# By their key in the device's status, in the order of preference.
_GEN1_CHANNELS = {
    "meters": _Channel("/meter/0", "power", ("total",), 60),  # watt-minutes
    "emeters": _Channel("/emeter/0", "power", ("total",), 3600),
}
_GEN2_CHANNELS = {
    "switch:0": _Channel("/rpc/Switch.GetStatus?id=0", "apower", ("aenergy", "total"), 3600),
    "pm1:0": _Channel("/rpc/PM1.GetStatus?id=0", "apower", ("aenergy", "total"), 3600),
    "em1:0": _Channel("/rpc/EM1.GetStatus?id=0", "act_power", (), 3600),
}


class _WrongPasswordError(MeterError):
    pass


class ShellyMeter(Meter):
    def __init__(self, url: str) -> None:
        """Find out what the device is, and take one reading. Raises `InputError` if that fails."""
        parts = urlsplit(url)
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._session = requests.Session()
        self._session.trust_env = False  # a factory's proxy does not reach its own plugs
        try:
            device = self._get("/shelly")
            is_gen1 = "gen" not in device
            if device.get("auth") or device.get("auth_en"):
                scheme = HTTPBasicAuth if is_gen1 else HTTPDigestAuth
                password = os.environ.get(PASSWORD_VARIABLE)
                if not password:
                    raise _WrongPasswordError
                self._session.auth = scheme(parts.username or "admin", password)
            if is_gen1:
                self._channel = _metering_channel(self._get("/status"), _GEN1_CHANNELS)
            else:
                status = self._get("/rpc/Shelly.GetStatus")
                self._channel = _metering_channel(status, _GEN2_CHANNELS)
            power_w = self.read().power_w
        except _WrongPasswordError:
            raise InputError(
                f"The plug at {self._url} wants a password, and was not given the right one.",
                f"Set {PASSWORD_VARIABLE}. For a user other than admin, write http://USER@ADDRESS.",
            ) from None
        except MeterError as error:
            raise InputError(
                f"No Shelly plug gives readings at {self._url}: {error}.",
                f"Check that {self._url}/shelly opens in a browser on this machine, "
                "or run without a plug: --meter estimate.",
            ) from None
        if power_w < _LEAST_COMPUTER_W:
            raise InputError(
                f"The plug at {self._url} reads {power_w:g} W, so it does not power this machine.",
                "Power the workstation from it, or give the address of the plug that does.",
            )
        self.source = "simulated" if device.get(SIMULATOR_MARK) else "shelly"
        self.identity = str(device.get("mac") or device.get("id") or self._url)

    def read(self) -> Reading:
        reply = self._get(self._channel.path)
        power_w = _number(reply, self._channel.power_field)
        if power_w is None or reply.get("is_valid") is False:
            raise MeterError("its reply holds no valid power")
        count = _number(reply, *self._channel.counter_fields)
        return Reading(power_w, None if count is None else count * self._channel.joules_per_count)

    def close(self) -> None:
        self._session.close()

    def _get(self, path: str) -> dict[str, Any]:
        try:
            response = self._session.get(
                self._url + path, timeout=_TIMEOUT_S, allow_redirects=False
            )
        except requests.Timeout:
            raise MeterError(f"it did not answer within {_TIMEOUT_S} s") from None
        except requests.exceptions.SSLError:
            raise MeterError("its certificate is not trusted, so switch its HTTPS off") from None
        except requests.RequestException:
            raise MeterError("nothing there takes the connection") from None
        if response.status_code == 401:
            raise _WrongPasswordError
        if response.status_code != 200:
            raise MeterError(f"it answers {path} with HTTP {response.status_code}")
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise MeterError(f"its answer to {path} is not a Shelly's")
        return reply


def _metering_channel(status: Mapping[str, Any], channels: Mapping[str, _Channel]) -> _Channel:
    """Chosen by the fields present, not by model: a relay without a meter has no power field."""
    for key, channel in channels.items():
        component = status.get(key)
        if isinstance(component, list) and component:
            component = component[0]
        if isinstance(component, dict) and channel.power_field in component:
            return channel
    raise MeterError("the device has no power meter")


def _number(reply: Any, *fields: str) -> float | None:
    for field in fields:
        reply = reply.get(field) if isinstance(reply, dict) else None
    return float(reply) if type(reply) in (int, float) and math.isfinite(reply) else None
