"""Reads a Shelly plug or meter, of any generation."""

from typing import Any, NamedTuple

from recil.energy.http_meter import Caveat, HttpMeter, MeterError, Reading, number_at, value_at

_DEVICE, _GEN1_STATUS, _GEN2_STATUS = "/shelly", "/status", "/rpc/Shelly.GetStatus"
_MOST_CHANNELS = 8
_ALL_PHASES = "all phases"

_Keys = tuple[str | int, ...]  # the path to a value in the status JSON


class _Channel(NamedTuple):
    power: _Keys
    counter: _Keys
    joules_per_count: float = 3600


class ShellyMeter(HttpMeter):
    """A Shelly device. Its full status is read, since only that has the uptime to show a reboot."""

    scheme = "shelly"
    title = "Shelly plug"
    covers = "measured at the wall plug"
    counter_step_j = 60  # Gen1's watt-minute. Later ones may move only once a minute
    read_paths = (_DEVICE, _GEN1_STATUS, r"/rpc/Shelly\.GetStatus")

    def connect(self) -> None:
        device = self.client.get(_DEVICE)
        is_gen1 = "gen" not in device
        if device.get("auth") or device.get("auth_en"):
            (self.client.log_in_basic if is_gen1 else self.client.log_in_digest)()
        self._status_path = _GEN1_STATUS if is_gen1 else _GEN2_STATUS
        status = self.client.get(self._status_path)
        self._mac = _system_status(status).get("mac")
        self.identity = str(device.get("mac") or device.get("id") or self.address.origin)
        if not (channels := _channels_of(status)):
            raise MeterError("the device has no power meter")
        names = [name for name in channels if name != _ALL_PHASES]
        self._channel = channels[self.choose_channel(names, default=next(iter(channels)))]
        if is_gen1 and status.get("unixtime") == 0:
            self.caveat = Caveat(
                "the plug reaches no time server, so it counts no energy, "
                "and a gap in its readings cannot be bridged",
                "Give the plug a time server in its settings.",
            )

    def fetch(self) -> Reading:
        status, channel = self.client.get(self._status_path), self._channel
        if _system_status(status).get("mac", self._mac) != self._mac:
            raise MeterError("another device has taken its address")
        if value_at(status, *channel.power[:-1], "is_valid") is False:
            raise MeterError("its reply holds no valid power")
        return Reading(
            number_at(status, *channel.power),
            number_at(status, *channel.counter) * channel.joules_per_count,
            number_at(_system_status(status), "uptime"),
        )


def _channels_of(status: dict[str, Any]) -> dict[str, _Channel]:
    """Return the channels by name, the default first.

    They are found by their fields, not by model: a relay with no meter has no power field.
    """
    candidates = [(_ALL_PHASES, _Channel(("em:0", "total_act_power"), ("emdata:0", "total_act")))]
    for phase in "abc":
        power, counter = ("em:0", f"{phase}_act_power"), ("emdata:0", f"{phase}_total_act_energy")
        candidates.append((phase, _Channel(power, counter)))
    for index in range(_MOST_CHANNELS):
        candidates += [(str(index), channel) for channel in _numbered_channels(index)]
    channels: dict[str, _Channel] = {}
    for name, channel in candidates:
        if value_at(status, *channel.power) is not None:
            channels.setdefault(name, channel)
    return channels


def _numbered_channels(index: int) -> list[_Channel]:
    """Return where each kind of device keeps a channel, in the order of preference."""
    return [
        _Channel(("meters", index, "power"), ("meters", index, "total"), 60),  # watt-minutes
        _Channel(("emeters", index, "power"), ("emeters", index, "total")),
        _Channel((f"switch:{index}", "apower"), (f"switch:{index}", "aenergy", "total")),
        _Channel((f"pm1:{index}", "apower"), (f"pm1:{index}", "aenergy", "total")),
        _Channel((f"em1:{index}", "act_power"), (f"em1data:{index}", "total_act_energy")),
    ]


def _system_status(status: dict[str, Any]) -> dict[str, Any]:
    """Return the status of the device itself: under `sys`, or at the top level on Gen1."""
    section = status.get("sys")
    return section if isinstance(section, dict) else status
