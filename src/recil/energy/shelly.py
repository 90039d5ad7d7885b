"""Reads a Shelly plug or meter, of any generation."""

import math
import time
from typing import Any, NamedTuple

from recil.config.meter_address import PASSWORD_VARIABLE
from recil.energy.meter import Meter, MeterError, Reading
from recil.energy.shelly_client import (
    DEVICE,
    GEN1_STATUS,
    GEN2_STATUS,
    ShellyClient,
    WrongPasswordError,
)
from recil.support.errors import InputError

# A key in the reply to /shelly that only `recil plug-sim` sends.
SIMULATOR_MARK = "recil_simulated"
# No running computer draws less, and no Shelly carries more.
_LEAST_W, _MOST_W = 1, 30_000
_OPENING_ATTEMPTS = 5
_OPENING_TIMEOUT_S = 8
_OPENING_PAUSE_S = 0.2

_Keys = tuple[str | int, ...]  # the path to a value in the status JSON


class _Channel(NamedTuple):
    component: _Keys
    power_key: str
    counter: _Keys
    joules_per_count: float


# In the order of preference.
_CHANNELS = (
    _Channel(("meters", 0), "power", ("meters", 0, "total"), 60),  # watt-minutes
    _Channel(("emeters", 0), "power", ("emeters", 0, "total"), 3600),
    _Channel(("switch:0",), "apower", ("switch:0", "aenergy", "total"), 3600),
    _Channel(("pm1:0",), "apower", ("pm1:0", "aenergy", "total"), 3600),
    _Channel(("em1:0",), "act_power", ("em1data:0", "total_act_energy"), 3600),
)


class ShellyMeter(Meter):
    """A Shelly device. Its full status is read, since only that has the uptime to show a reboot."""

    def __init__(self, url: str) -> None:
        """Identify the device and take one reading. Raise `InputError` if that fails."""
        self._client = ShellyClient(url)
        url = self._client.url
        try:
            power_w = self._open_with_retries()
        except WrongPasswordError:
            raise InputError(
                f"The plug at {url} wants a password, and was not given the right one.",
                f"Set {PASSWORD_VARIABLE}. For a user other than admin, write http://USER@ADDRESS.",
            ) from None
        except MeterError as error:
            raise InputError(
                f"No Shelly plug gives readings at {url}: {error}.",
                f"Check that {url}/shelly opens in a browser on this machine, "
                "or run without a plug: --meter estimate.",
            ) from None
        if power_w < _LEAST_W:
            raise InputError(
                f"The plug at {url} reads {power_w:g} W, so it does not power this machine.",
                "Power the workstation from it, or give the address of the plug that does.",
            )

    def read(self) -> Reading:
        status = self._client.get(self._status_path)
        if _system_status(status).get("mac", self._mac) != self._mac:
            raise MeterError("another device has taken its address")
        power_w = self._power_w(status)
        if power_w < _LEAST_W:
            raise MeterError("it reads no power, as just after a reboot")
        count = _number(status, self._channel.counter)
        counter_j = None if count is None else count * self._channel.joules_per_count
        return Reading(power_w, counter_j, _number(_system_status(status), ("uptime",)))

    def close(self) -> None:
        self._client.close()

    def _open_with_retries(self) -> float:
        deadline_s = time.monotonic() + _OPENING_TIMEOUT_S
        for _ in range(_OPENING_ATTEMPTS - 1):
            try:
                return self._open()
            except MeterError as error:
                pause_s = max(_OPENING_PAUSE_S, self._client.pause_left_s)
                if isinstance(error, WrongPasswordError) or time.monotonic() + pause_s > deadline_s:
                    raise
                time.sleep(pause_s)
        return self._open()

    def _open(self) -> float:
        device = self._client.get(DEVICE)
        is_gen1 = "gen" not in device
        if device.get("auth") or device.get("auth_en"):
            self._client.log_in(by_digest=not is_gen1)
        self._status_path = GEN1_STATUS if is_gen1 else GEN2_STATUS
        status = self._client.get(self._status_path)
        self._channel = _metering_channel(status)
        self._mac = _system_status(status).get("mac")
        self.source = "simulated" if device.get(SIMULATOR_MARK) else "shelly"
        self.identity = str(device.get("mac") or device.get("id") or self._client.url)
        if is_gen1 and status.get("unixtime") == 0:
            self.caveat = (
                "the plug reaches no time server, so it counts no energy, "
                "and a gap in its readings cannot be bridged"
            )
        return self._power_w(status)

    def _power_w(self, status: dict[str, Any]) -> float:
        component = self._channel.component
        power_w = _number(status, (*component, self._channel.power_key))
        if power_w is None or power_w > _MOST_W or _at(status, (*component, "is_valid")) is False:
            raise MeterError("its reply holds no valid power")
        return power_w


def _metering_channel(status: dict[str, Any]) -> _Channel:
    """Choose the channel by its fields, not by model: a relay with no meter has no power field."""
    for channel in _CHANNELS:
        if _at(status, (*channel.component, channel.power_key)) is not None:
            return channel
    raise MeterError("the device has no power meter")


def _system_status(status: dict[str, Any]) -> dict[str, Any]:
    """Return the status of the device itself: under `sys`, or at the top level on Gen1."""
    section = status.get("sys")
    return section if isinstance(section, dict) else status


def _at(reply: Any, keys: _Keys) -> Any:
    try:
        for key in keys:
            reply = reply[key]
    except (LookupError, TypeError):
        return None
    return reply


def _number(reply: Any, keys: _Keys) -> float | None:
    value = _at(reply, keys)
    return value if isinstance(value, float) and math.isfinite(value) else None
