"""Decides which HTTPS certificate a meter must show.

No public authority signs a plug's or a server controller's certificate. So the one that a device
shows at its first use is kept, as SSH does, unless the user gives a file.
"""

import hashlib
import os
import re
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from requests import Session
from requests.adapters import HTTPAdapter

from recil.config.meter_address import CERTIFICATE_VARIABLE, MeterAddress
from recil.errors import InputError, reason_for
from recil.files import absolute, replacing
from recil.host import home_folder
from recil.logs import log

# Stands in a pin for a certificate that the system trusts. Those are renewed every few months.
_SYSTEM = "Any certificate that this system's authorities have signed for this name.\n"
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. A device without a time server issues wrong dates.
_IGNORE_DATES = 0x200000


class _Adapter(HTTPAdapter):
    def __init__(self, **pool_options: Any) -> None:
        self._pool_options = pool_options
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options | self._pool_options)


def require_certificate(session: Session, address: MeterAddress, timeout_s: float) -> None:
    """Make `session` accept only the meter's certificate. Raise `OSError` if it does not answer."""
    if file := _given_file():
        _require_signature_of(file, session)
        return
    if not (pin := _pin(address)).exists():
        _pin_first_use(address, timeout_s)
    if (pinned := pin.read_text(errors="replace")) == _SYSTEM:
        session.mount("https://", _Adapter(ssl_context=ssl.create_default_context()))
        return
    try:
        fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pinned)).hexdigest()
    except ValueError:
        raise InputError(
            f"{pin} holds no certificate.", "Delete it, to trust the device anew."
        ) from None
    session.verify = False  # the fingerprint alone counts, however weak or odd the certificate is
    session.mount("https://", _Adapter(assert_fingerprint=fingerprint))


def _require_signature_of(file: Path, session: Session) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # a device's certificate does not know its address
    context.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | _IGNORE_DATES)
    try:
        context.load_verify_locations(file)
    except OSError as error:
        raise InputError(
            f"Cannot read a certificate from {file}: {reason_for(error)}.",
            "It must be in PEM form, with a line -----BEGIN CERTIFICATE-----.",
        ) from None
    session.verify = str(file)  # or requests would add the public authorities
    session.mount("https://", _Adapter(ssl_context=context, assert_hostname=False))


def remedy_for_other_certificate(address: MeterAddress) -> str:
    if file := _given_file():
        return f"Put its certificate, or its authority's, into {file}."
    return (
        f"If you have replaced or reset the device, delete {_pin(address)}. "
        "Otherwise another machine may be answering at its address."
    )


def _given_file() -> Path | None:
    name = os.environ.get(CERTIFICATE_VARIABLE)
    return absolute(name) if name else None


def _pin(address: MeterAddress) -> Path:
    name = re.sub(r"[^\w.-]", "_", address.host.lower())
    return home_folder("certificates") / f"{name}.pem"


def _pin_first_use(address: MeterAddress, timeout_s: float) -> None:
    url = urlsplit(address.origin)
    place = str(url.hostname), url.port or 443
    pinned = ssl.get_server_certificate(place, timeout=timeout_s)
    with (
        suppress(ssl.SSLCertVerificationError),
        socket.create_connection(place, timeout_s) as connection,
        ssl.create_default_context().wrap_socket(connection, server_hostname=url.hostname),
    ):
        pinned = _SYSTEM
    with replacing(_pin(address)) as draft:
        draft.write_text(pinned, encoding="ascii")
    if pinned != _SYSTEM:
        log.info(f"From now on {address.host} must show the certificate in {_pin(address)}")
