"""Parses `--meter`, which is a meter's name or the URL of a meter on the network.

The URL is stored with the run, so one that holds a password is refused, and no error repeats it.
"""

import re
from typing import NamedTuple, Self
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

PASSWORD_VARIABLE = "RECIL_METER_PASSWORD"
CERTIFICATE_VARIABLE = "RECIL_METER_CERTIFICATE"
METER_NAMES = ("auto", "nvml", "rapl", "estimate", "none")

_DEFAULT_KIND = "shelly"
# A path in their URL says nothing about the meter, and could be a command that switches it off.
_KINDS_WITHOUT_PATH = ("shelly", "tasmota")
_REMOVE_PASSWORD = f"Take the password out of the URL, and set {PASSWORD_VARIABLE}."


class MeterAddress(NamedTuple):
    """The parts of `KIND+http://USER@HOST/PATH?channel=N`. Any other query is dropped.

    Attributes:
        kind: The meter's scheme, such as `tasmota`. A plain URL means `shelly`.
        protocol: `http` or `https`.
        user: The user's name as it stands in the URL, or an empty string.
        host: The host's name or IP address, with the port if there is one.
        path: Says which sensor is meant. It is never requested as it stands.
        channel: The socket or phase, or None for the meter's default.
    """

    kind: str
    protocol: str
    user: str
    host: str
    path: str
    channel: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a URL or a bare address. Raise `ValueError` with a remedy if it is neither."""
        url = _split_url(text)
        if _holds_password(text, url):
            raise ValueError(_REMOVE_PASSWORD)

        user, _, host = url.netloc.rpartition("@")
        kind, _, protocol = url.scheme.rpartition("+")
        looks_like_address = ("." in text or ":" in text) and "+" not in host
        if not (looks_like_address and protocol in ("http", "https") and url.hostname):
            raise ValueError(
                "Give a Shelly's URL (http://ADDRESS), another meter's (tasmota+http://ADDRESS), "
                f"or one of {', '.join(METER_NAMES)}."
            )
        _require_valid_port(url)

        kind = kind or _DEFAULT_KIND
        path = "" if kind in _KINDS_WITHOUT_PATH else url.path.rstrip("/")
        return cls(kind, protocol, user, host, path, channel=_parse_channel(url.query))

    @property
    def origin(self) -> str:
        """The start of every request's URL, such as `http://HOST:PORT`."""
        return f"{self.protocol}://{self.host}"

    def __str__(self) -> str:
        kind = "" if self.kind == _DEFAULT_KIND else f"{self.kind}+"
        user = f"{self.user}@" if self.user else ""
        channel = f"?channel={self.channel}" if self.channel else ""
        return f"{kind}{self.protocol}://{user}{self.host}{self.path}{channel}"


def parse_meter(text: str) -> str:
    """Return a meter's name, or its URL without anything that could switch the device."""
    text = text.strip()
    if text.lower() in METER_NAMES:
        return text.lower()
    return str(MeterAddress.parse(text))


def _split_url(text: str) -> SplitResult:
    try:
        return urlsplit(text if "://" in text else f"http://{text}")
    except ValueError:  # its message would quote the URL
        remedy = _REMOVE_PASSWORD if "@" in text else "It is no valid URL."
        raise ValueError(remedy) from None


def _holds_password(text: str, url: SplitResult) -> bool:
    user = url.netloc.rpartition("@")[0]
    if ":" in unquote(user) or "password=" in text.lower():
        return True
    # A password with a slash in it passes for a port and a path, so its @ follows the host.
    if "@" in text.replace(url.netloc, ""):
        return True
    # Home Assistant's API has no user names, so this can only be a token.
    return bool(user) and url.scheme.startswith("homeassistant")


def _require_valid_port(url: SplitResult) -> None:
    try:
        _ = url.port
    except ValueError:
        raise ValueError("The URL's port must be a number up to 65535.") from None


def _parse_channel(query: str) -> str | None:
    channels = parse_qs(query.lower()).get("channel")
    if not channels:
        return None
    if not re.fullmatch(r"[0-9]{1,2}|[abc]", channels[0]):
        raise ValueError("Give ?channel= a number from 0, or a phase: a, b or c.")
    return channels[0]
