"""The base of every meter on the network. A plug-in imports what `__all__` names."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

from recil.config.meter_address import PASSWORD_VARIABLE, MeterAddress
from recil.energy.certificates import remedy_for_other_certificate
from recil.energy.http_client import HttpClient, WrongCertificateError, WrongPasswordError
from recil.energy.meter import Caveat, Meter, MeterError, Reading
from recil.errors import InputError

__all__ = ["Caveat", "HttpMeter", "MeterError", "Reading", "number_at", "value_at"]

# No running computer draws less, and none more.
_LEAST_W, _MOST_W = 1, 30_000


class HttpMeter(Meter):
    """A meter that is asked for JSON. A subclass declares what it is, and reads one reply."""

    scheme: ClassVar[str]  # the word before +http, and the source in the records
    title: ClassVar[str]  # its name in a message
    covers: ClassVar[str]  # words that can follow "Energy is"
    read_paths: ClassVar[tuple[str, ...]]  # regular expressions for all that it may request
    timeout_s: ClassVar[float] = 2
    login_advice: ClassVar[str] = "For a user other than admin, write USER@ADDRESS."
    reach_advice: ClassVar[str] = "Check that the address opens in a browser on this machine"

    def __init__(self, url: str) -> None:
        """Identify the device and take one reading. Raise `InputError` if that fails."""
        self.address = MeterAddress.parse(url)
        self.client = HttpClient(self.address, self.read_paths, self.timeout_s)
        self.identity = self.address.host
        self._channels: list[str] = []
        place = f"The {self.title} at {self.address.origin}"
        try:
            with self.client.retrying():
                self.connect()
                power_w = self._fetch_valid().power_w
        except WrongPasswordError:
            raise InputError(
                f"{place} wants a password, and was not given the right one.",
                f"Set {PASSWORD_VARIABLE}. {self.login_advice}",
            ) from None
        except WrongCertificateError:
            raise InputError(
                f"{place} shows another certificate than the one that recil trusts.",
                remedy_for_other_certificate(self.address),
            ) from None
        except MeterError as error:
            raise InputError(
                f"No {self.title} gives readings at {self.address.origin}: {error}.",
                f"{self.reach_advice}, or run without it: --meter estimate.",
            ) from None
        if power_w <= -_LEAST_W:
            raise InputError(
                f"{place} reads {power_w:g} W, so it counts the current the wrong way round.",
                "Turn its clamp round, or reverse the measurement in its settings.",
            )
        if power_w < _LEAST_W:
            other = self._other_channel() if len(self._channels) > 1 else ""
            raise InputError(
                f"{place} reads {power_w:g} W, so it does not power this machine.",
                f"Power the workstation from it, or give the meter that does. {other}".strip(),
            )
        self.source = "simulated" if self.client.is_simulated else self.scheme

    def connect(self) -> None:
        """Log in, and set `identity` if the device has one that outlasts its address."""

    @abstractmethod
    def fetch(self) -> Reading:
        """Return what the device reports now, or raise `MeterError`."""

    def choose_channel(self, channels: list[str], default: str = "0") -> str:
        """Return the channel that the URL asks for. Call it after setting `identity`."""
        self._channels, chosen = channels, self.address.channel or default
        if chosen not in (*channels, default):
            raise InputError(f"The {self.title} has no channel {chosen}.", self._other_channel())
        if chosen != default:
            self.identity += f" channel {chosen}"
        elif chosen in channels and len(channels) > 1 and not self.address.channel:
            self.caveat = Caveat(f"only channel {chosen} is read", self._other_channel())
        return chosen

    def read(self) -> Reading:
        reading = self._fetch_valid()
        if reading.power_w < _LEAST_W:
            raise MeterError("it reads no power, as just after a reboot")
        return reading

    def close(self) -> None:
        self.client.close()

    def _other_channel(self) -> str:
        return f"To choose from {', '.join(self._channels)}, end the URL with ?channel=CHANNEL."

    def _fetch_valid(self) -> Reading:
        reading = self.fetch()
        if not reading.power_w <= _MOST_W:  # NaN too
            raise MeterError("its reply holds no valid power")
        counter_j, uptime_s = (
            None if value is None or math.isnan(value) else value for value in reading[1:]
        )
        return Reading(reading.power_w, counter_j, uptime_s)


def value_at(reply: Any, *keys: str | int) -> Any:
    """Return the value that `keys` lead to in a reply, or None if it has none."""
    try:
        for key in keys:
            reply = reply[key]
    except (LookupError, TypeError):
        return None
    return reply


def number_at(reply: Any, *keys: str | int) -> float:
    """Return the number that `keys` lead to in a reply, or NaN if there is none."""
    value = value_at(reply, *keys)
    return value if isinstance(value, float) and math.isfinite(value) else math.nan
