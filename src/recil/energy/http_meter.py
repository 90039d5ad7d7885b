"""The base class of meters on the network, and all that a meter of your own needs.

A meter declares what it is and which paths it may request, and turns one reply into a `Reading`:

    from recil.energy.http_meter import HttpMeter, Reading, number_at

    class AcmeMeter(HttpMeter):
        scheme = "acme"
        title = "Acme plug"
        covers = "measured at the wall plug"
        read_paths = ("/api/meter",)

        def fetch(self):
            reply = self.client.get("/api/meter")
            return Reading(power_w=number_at(reply, "watts"))

Offer the class from a package, as the entry point `acme` in the group `recil.meters`. Then give
`--meter acme+http://ADDRESS`. recil calls `fetch` about once a second, from a background thread.
"""

import math
from abc import abstractmethod
from typing import Any, ClassVar

from recil.config.meter_address import PASSWORD_VARIABLE, MeterAddress
from recil.energy.certificates import remedy_for_changed_certificate
from recil.energy.http_client import HttpClient, WrongCertificateError, WrongPasswordError
from recil.energy.meter import Caveat, Meter, MeterError, Reading
from recil.errors import InputError

__all__ = ["Caveat", "HttpMeter", "MeterError", "Reading", "number_at", "value_at"]

# The power of any running computer lies between these.
_MIN_POWER_W = 1
_MAX_POWER_W = 30_000


class NoAnswerError(InputError):
    """The device gives no reading now. It may give one later."""


class HttpMeter(Meter):
    """A meter that answers HTTP requests with JSON.

    A subclass sets `scheme`, `title`, `covers` and `read_paths`, and implements `fetch`. If the
    device needs a login or has several channels, it also implements `connect`.

    Attributes:
        scheme: The word before `+http` in the meter's URL. Runs record it as their energy source.
        title: The device's name in messages, such as "Acme plug".
        covers: What it measures, in words that can follow "Energy is".
        read_paths: Regular expressions for all paths that may be requested, with their queries.
            Any other request is refused, since a plain GET can switch a plug off.
        counter_step_j: The step of the device's energy counter, in joules, or None (the default) if
            it has none. 0 declares an exact counter, whose rise is then taken as the energy. With
            any other value, recil integrates the power, and the counter only bridges gaps.
        timeout_s: How long to wait for a reply, in seconds.
        login_advice: A sentence that ends the error for a wrong password.
        reach_advice: What to check if the device does not answer, without a full stop.
        address: The parts of the URL: `host`, `user`, `path` and `channel`.
        client: Sends the requests. `get(path)` returns a reply as a dict, with all numbers as
            floats. `has_password` says whether RECIL_METER_PASSWORD is set, and `log_in_basic`,
            `log_in_digest`, `log_in_bearer` or `log_in_query` sends it from then on.
        identity: What tells the device from others, by default its host and port. The stored
            baseline and the lock belong to it.
        caveat: A `Caveat` to show before a run, or None. `connect` may set it.
        age_s: How old the last value was, in seconds. `fetch` may set it, so that a task is flagged
            if its meter stands still.
    """

    scheme: ClassVar[str]
    title: ClassVar[str]
    covers: ClassVar[str]
    read_paths: ClassVar[tuple[str, ...]]
    timeout_s: ClassVar[float] = 2
    login_advice: ClassVar[str] = "For a user other than admin, write USER@ADDRESS."
    reach_advice: ClassVar[str] = "Check that the address opens in a browser on this machine"

    def __init__(self, url: str) -> None:
        """Connect to the device, and check it with one reading.

        Args:
            url: The value of `--meter`, such as `acme+http://ADDRESS?channel=1`.

        Raises:
            InputError: If the device does not answer, refuses the password, shows an untrusted
                certificate, or reads no power.
        """
        self.address = MeterAddress.parse(url)
        self.client = HttpClient(self.address, self.read_paths, self.timeout_s)
        self.identity = self.address.host
        self._channels: list[str] = []

        first_reading = self._connect_and_read()
        self._require_power(first_reading.power_w)
        self.source = "simulated" if self.client.is_simulated else self.scheme

    def connect(self) -> None:
        """Prepare for `fetch`. It is called once, and by default does nothing.

        Log in here, and set `identity` if the device has one that outlasts its address.

        Raises:
            MeterError: If the device cannot give readings.
        """

    @abstractmethod
    def fetch(self) -> Reading:
        """Request what the device reports now.

        Returns:
            Its power in watts and, if it has them, its energy counter in joules and its uptime in
            seconds. A power of NaN counts as a failed reading, and any other NaN as not reported.

        Raises:
            MeterError: If this reading fails. The run goes on, and the next one is still taken.
        """

    def choose_channel(self, channels: list[str], default: str = "0") -> str:
        """Choose among a device's sockets or phases. Call it in `connect`, once `identity` is set.

        A channel other than the default is added to `identity`. If the URL names none of several,
        `caveat` says that only one is read.

        Args:
            channels: The names of the device's channels, such as `["0", "1"]`.
            default: The channel to read if the URL has no `?channel=`.

        Returns:
            The name of the channel to read.

        Raises:
            InputError: If the URL names a channel that the device lacks.
        """
        self._channels = channels
        chosen = self.address.channel or default
        if chosen != default:
            if chosen not in channels:
                cause = f"The {self.title} has no channel {chosen}."
                raise InputError(cause, self._channel_advice())
            self.identity += f" channel {chosen}"
        elif not self.address.channel and chosen in channels and len(channels) > 1:
            self.caveat = Caveat(f"only channel {chosen} is read", self._channel_advice())
        return chosen

    def read(self) -> Reading:
        """Return the result of `fetch`, or raise `MeterError` if its power is not plausible."""
        reading = self._fetch_and_validate()
        if reading.power_w < _MIN_POWER_W:
            raise MeterError("it reads no power, as just after a reboot")
        return reading

    def close(self) -> None:
        """Close the connection to the device."""
        self.client.close()

    def _connect_and_read(self) -> Reading:
        """Take the first reading, and turn any failure into an `InputError` with a remedy."""
        try:
            with self.client.retrying():
                self.connect()
                return self._fetch_and_validate()
        except WrongPasswordError:
            raise InputError(
                f"The {self._device_name()} wants a password, and was not given the right one.",
                f"Set {PASSWORD_VARIABLE}. {self.login_advice}",
            ) from None
        except WrongCertificateError:
            raise InputError(
                f"The {self._device_name()} shows another certificate than the one that recil "
                "trusts.",
                remedy_for_changed_certificate(self.address),
            ) from None
        except MeterError as error:
            raise NoAnswerError(
                f"No {self.title} gives readings at {self.address.origin}: {error}.",
                f"{self.reach_advice}, or run without it: --meter estimate.",
            ) from None

    def _require_power(self, power_w: float) -> None:
        observed = f"The {self._device_name()} reads {power_w:g} W"
        if power_w <= -_MIN_POWER_W:
            raise InputError(
                f"{observed}, so it counts the current the wrong way round.",
                "Turn its clamp round, or reverse the measurement in its settings.",
            )
        if power_w < _MIN_POWER_W:
            remedy = "Power the workstation from it, or give the meter that does."
            if len(self._channels) > 1:
                remedy += f" {self._channel_advice()}"
            raise InputError(f"{observed}, so it does not power this machine.", remedy)

    def _fetch_and_validate(self) -> Reading:
        reading = self.fetch()
        if math.isnan(reading.power_w) or reading.power_w > _MAX_POWER_W:
            raise MeterError("its reply holds no valid power")
        return Reading(
            power_w=reading.power_w,
            counter_j=_nan_to_none(reading.counter_j),
            uptime_s=_nan_to_none(reading.uptime_s),
        )

    def _device_name(self) -> str:
        return f"{self.title} at {self.address.origin}"

    def _channel_advice(self) -> str:
        return f"To choose from {', '.join(self._channels)}, end the URL with ?channel=CHANNEL."


def value_at(reply: Any, *keys: str | int) -> Any:
    """Look a value up in nested JSON: `value_at(reply, "meters", 0)` is `reply["meters"][0]`.

    Args:
        reply: A reply from `client.get`, or a part of one.
        *keys: The object keys and list indices that lead to the value.

    Returns:
        The value, or None if the reply has nothing there.
    """
    value = reply
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def number_at(reply: Any, *keys: str | int) -> float:
    """Look a number up in nested JSON, as `value_at` does.

    Args:
        reply: A reply from `client.get`, which has parsed every number as a float.
        *keys: The object keys and list indices that lead to the number.

    Returns:
        The number, in the device's own unit, or NaN if there is no finite float. NaN may be scaled
        and passed on to `Reading` without a check.
    """
    value = value_at(reply, *keys)
    if isinstance(value, float) and math.isfinite(value):
        return value
    return math.nan


def _nan_to_none(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value
