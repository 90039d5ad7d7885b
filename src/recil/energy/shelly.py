"""Reads a Shelly plug or meter, of any generation."""

from typing import Any, NamedTuple

from recil.energy.http_meter import Caveat, HttpMeter, MeterError, Reading, number_at, value_at

_DEVICE_PATH = "/shelly"
_GEN1_STATUS_PATH = "/status"
_GEN2_STATUS_PATH = "/rpc/Shelly.GetStatus"
_MAX_CHANNELS = 8
_ALL_PHASES = "all phases"
_JOULES_PER_WATT_HOUR = 3600
_JOULES_PER_WATT_MINUTE = 60


class _Channel(NamedTuple):
    """The keys that lead to one socket's or phase's values in the status JSON."""

    power_keys: tuple[str | int, ...]
    counter_keys: tuple[str | int, ...]
    joules_per_count: float = _JOULES_PER_WATT_HOUR


class ShellyMeter(HttpMeter):
    """A Shelly device. Its full status is read, since only that has the uptime to show a reboot."""

    scheme = "shelly"
    title = "Shelly plug"
    covers = "measured at the wall plug"
    counter_step_j = _JOULES_PER_WATT_MINUTE  # on Gen1. Later ones may move only once a minute
    read_paths = (_DEVICE_PATH, _GEN1_STATUS_PATH, r"/rpc/Shelly\.GetStatus")

    def connect(self) -> None:
        device = self.client.get(_DEVICE_PATH)
        self.identity = str(device.get("mac") or device.get("id") or self.address.origin)
        is_gen1 = "gen" not in device
        if device.get("auth") or device.get("auth_en"):
            if is_gen1:
                self.client.log_in_basic()
            else:
                self.client.log_in_digest()

        self._status_path = _GEN1_STATUS_PATH if is_gen1 else _GEN2_STATUS_PATH
        status = self.client.get(self._status_path)
        self._mac = _system_status(status).get("mac")

        channels = _find_channels(status)
        if not channels:
            raise MeterError("the device has no power meter")
        names = list(channels)
        selectable = [name for name in names if name != _ALL_PHASES]
        self._channel = channels[self.choose_channel(selectable, default=names[0])]

        if is_gen1 and status.get("unixtime") == 0:
            self.caveat = Caveat(
                "the plug reaches no time server, so it counts no energy, "
                "and a gap in its readings cannot be bridged",
                "Give the plug a time server in its settings.",
            )

    def fetch(self) -> Reading:
        status = self.client.get(self._status_path)
        system = _system_status(status)
        if system.get("mac", self._mac) != self._mac:
            raise MeterError("another device has taken its address")

        channel = self._channel
        channel_status = value_at(status, *channel.power_keys[:-1])
        if value_at(channel_status, "is_valid") is False:
            raise MeterError("its reply holds no valid power")
        return Reading(
            power_w=number_at(status, *channel.power_keys),
            counter_j=number_at(status, *channel.counter_keys) * channel.joules_per_count,
            uptime_s=number_at(system, "uptime"),
        )


def _find_channels(status: dict[str, Any]) -> dict[str, _Channel]:
    """Return the device's channels by name, the default first.

    They are found by their fields, not by model: a relay with no meter has no power field.
    """
    channels = {}
    for name, layouts in _possible_channels().items():
        for channel in layouts:
            if value_at(status, *channel.power_keys) is not None:
                channels[name] = channel
                break
    return channels


def _possible_channels() -> dict[str, list[_Channel]]:
    """Return where each kind of device keeps each channel, in the order of preference."""
    layouts = {_ALL_PHASES: [_Channel(("em:0", "total_act_power"), ("emdata:0", "total_act"))]}
    for phase in "abc":
        layouts[phase] = [
            _Channel(("em:0", f"{phase}_act_power"), ("emdata:0", f"{phase}_total_act_energy"))
        ]
    for index in range(_MAX_CHANNELS):
        layouts[str(index)] = [
            # Gen1
            _Channel(
                ("meters", index, "power"), ("meters", index, "total"), _JOULES_PER_WATT_MINUTE
            ),
            _Channel(("emeters", index, "power"), ("emeters", index, "total")),
            # Gen2 and later
            _Channel((f"switch:{index}", "apower"), (f"switch:{index}", "aenergy", "total")),
            _Channel((f"pm1:{index}", "apower"), (f"pm1:{index}", "aenergy", "total")),
            _Channel((f"em1:{index}", "act_power"), (f"em1data:{index}", "total_act_energy")),
        ]
    return layouts


def _system_status(status: dict[str, Any]) -> dict[str, Any]:
    """Return the status of the device itself: under `sys`, or at the top level on Gen1."""
    section = status.get("sys")
    return section if isinstance(section, dict) else status
