"""Parses `--meter`, which is a meter's name or a smart plug's URL."""

from urllib.parse import urlsplit

PASSWORD_VARIABLE = "RECIL_METER_PASSWORD"
METER_NAMES = ("auto", "nvml", "rapl", "estimate", "none")


def parse_meter(text: str) -> str:
    """Return a meter's name, or a plug's URL cut down to scheme, user, host and port.

    The URL's path is dropped, since a plain GET of some paths switches the plug off.
    """
    text = text.strip()
    if text.lower() in METER_NAMES:
        return text.lower()
    url = urlsplit(text if "://" in text else f"http://{text}")
    if url.password is not None:
        raise ValueError(f"Take the password out of the URL, and set {PASSWORD_VARIABLE}.")
    looks_like_address = any(mark in text for mark in ".:")
    if not (looks_like_address and url.scheme in ("http", "https") and url.hostname):
        raise ValueError(f"Give a plug's URL (http://ADDRESS) or one of {', '.join(METER_NAMES)}.")
    try:
        _ = url.port
    except ValueError:
        raise ValueError("The URL's port must be a number up to 65535.") from None
    return f"{url.scheme}://{url.netloc}"
