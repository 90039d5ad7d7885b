"""Decides which HTTPS certificate a meter must show.

No public authority signs the certificate of a plug or of a server's controller. So the one that a
device shows at its first use is *pinned*: it is kept in a file and required from then on, as SSH
does with host keys. RECIL_METER_CERTIFICATE names a certificate to trust instead.
"""

import hashlib
import os
import re
import socket
import ssl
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

# Is pinned in place of a certificate that the system trusts, since those are renewed often.
_SYSTEM_TRUSTED = "Any certificate that this system's authorities have signed for this name.\n"
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. A device without a time server issues wrong dates.
_IGNORE_DATES = 0x200000


class _TlsAdapter(HTTPAdapter):
    """Passes TLS options on to urllib3, which requests has no arguments for."""

    def __init__(self, **pool_options: Any) -> None:
        self._pool_options = pool_options
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        options.update(self._pool_options)
        super().init_poolmanager(*arguments, **options)


def require_certificate(session: Session, address: MeterAddress, timeout_s: float) -> None:
    """Make `session` accept only the meter's certificate. Raise `OSError` if it does not answer."""
    if trusted_file := _trusted_file():
        _require_trusted_file(session, trusted_file)
        return
    pin_file = _pin_file(address)
    if not pin_file.exists():
        _pin_certificate(address, timeout_s)
    _require_pinned(session, pin_file)


def remedy_for_changed_certificate(address: MeterAddress) -> str:
    if trusted_file := _trusted_file():
        return f"Put its certificate, or its authority's, into {trusted_file}."
    return (
        f"If you have replaced or reset the device, delete {_pin_file(address)}. "
        "Otherwise another machine may be answering at its address."
    )


def _trusted_file() -> Path | None:
    name = os.environ.get(CERTIFICATE_VARIABLE)
    return absolute(name) if name else None


def _require_trusted_file(session: Session, file: Path) -> None:
    """Accept only the certificate in `file`, or one that is signed by it."""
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
    session.mount("https://", _TlsAdapter(ssl_context=context, assert_hostname=False))


def _pin_file(address: MeterAddress) -> Path:
    name = re.sub(r"[^\w.-]", "_", address.host.lower())
    return home_folder("certificates") / f"{name}.pem"


def _require_pinned(session: Session, pin_file: Path) -> None:
    pinned = pin_file.read_text(errors="replace")
    if pinned == _SYSTEM_TRUSTED:
        session.mount("https://", _TlsAdapter(ssl_context=ssl.create_default_context()))
        return
    try:
        fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pinned)).hexdigest()
    except ValueError:
        raise InputError(
            f"{pin_file} holds no certificate.", "Delete it, to trust the device anew."
        ) from None
    session.verify = False  # the fingerprint alone counts, however weak or odd the certificate is
    session.mount("https://", _TlsAdapter(assert_fingerprint=fingerprint))


def _pin_certificate(address: MeterAddress, timeout_s: float) -> None:
    url = urlsplit(address.origin)
    hostname = str(url.hostname)
    port = url.port or 443
    certificate = ssl.get_server_certificate((hostname, port), timeout=timeout_s)
    is_trusted = _system_trusts(hostname, port, timeout_s)

    pin_file = _pin_file(address)
    with replacing(pin_file) as draft:
        draft.write_text(_SYSTEM_TRUSTED if is_trusted else certificate, encoding="ascii")
    if not is_trusted:
        log.info(f"From now on {address.host} must show the certificate in {pin_file}")


def _system_trusts(hostname: str, port: int, timeout_s: float) -> bool:
    context = ssl.create_default_context()
    try:
        with (
            socket.create_connection((hostname, port), timeout_s) as connection,
            context.wrap_socket(connection, server_hostname=hostname),
        ):
            return True
    except ssl.SSLCertVerificationError:
        return False
