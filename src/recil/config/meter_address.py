"""Parses `--meter`, which is a meter's name or the URL of a meter on the network."""

import re
from typing import NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit

PASSWORD_VARIABLE = "RECIL_METER_PASSWORD"
CERTIFICATE_VARIABLE = "RECIL_METER_CERTIFICATE"
METER_NAMES = ("auto", "nvml", "rapl", "estimate", "none")
DEFAULT_KIND = "shelly"


class MeterAddress(NamedTuple):
    """The parts of `KIND+http://USER@HOST/PATH?channel=N`. Any other query is dropped."""

    kind: str
    protocol: str  # http or https
    user: str
    host: str  # with its port, if it has one
    path: str  # says which sensor is meant, and is never requested as it stands
    channel: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        has_password = ValueError(f"Take the password out of the URL, and set {PASSWORD_VARIABLE}.")
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
        except ValueError:  # its message would quote the URL
            raise (has_password if "@" in text else ValueError("It is no valid URL.")) from None
        query, (user, _, host) = parse_qs(url.query.lower()), url.netloc.rpartition("@")
        # A password with a slash in it would pass for a port and a path.
        is_misplaced = "@" in text.replace(url.netloc, "") or "password=" in text.lower()
        is_token = bool(user) and url.scheme.startswith("homeassistant")  # which has no users
        if ":" in unquote(user) or is_misplaced or is_token:
            raise has_password
        kind, _, protocol = url.scheme.rpartition("+")
        looks_like_address = any(mark in text for mark in ".:") and "+" not in host
        if not (looks_like_address and protocol in ("http", "https") and url.hostname):
            raise ValueError(
                "Give a Shelly's URL (http://ADDRESS), another meter's (tasmota+http://ADDRESS), "
                f"or one of {', '.join(METER_NAMES)}."
            )
        try:
            _ = url.port
        except ValueError:
            raise ValueError("The URL's port must be a number up to 65535.") from None
        channel = query.get("channel", [None])[0]
        if channel and not re.fullmatch(r"[0-9]{1,2}|[abc]", channel):
            raise ValueError("Give ?channel= a number from 0, or a phase: a, b or c.")
        kind = kind or DEFAULT_KIND
        path = "" if kind in (DEFAULT_KIND, "tasmota") else url.path.rstrip("/")
        return cls(kind, protocol, user, host, path, channel)

    @property
    def origin(self) -> str:
        return f"{self.protocol}://{self.host}"

    def __str__(self) -> str:
        kind = "" if self.kind == DEFAULT_KIND else f"{self.kind}+"
        user = f"{self.user}@" if self.user else ""
        channel = f"?channel={self.channel}" if self.channel else ""
        return f"{kind}{self.protocol}://{user}{self.host}{self.path}{channel}"


def parse_meter(text: str) -> str:
    """Return a meter's name, or its URL without anything that could switch the device."""
    text = text.strip()
    return text.lower() if text.lower() in METER_NAMES else str(MeterAddress.parse(text))
