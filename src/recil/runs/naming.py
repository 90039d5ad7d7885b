"""Chooses names and default folders for runs and studies."""

import re
import secrets
from datetime import datetime
from pathlib import Path

from recil.support.host import home_folder

_LONGEST_PART = 40


def unique_name(*parts: str | None) -> str:
    named = [part[:_LONGEST_PART] for part in parts if part]
    return re.sub(r"[^\w.]+", "-", "-".join([*named, secrets.token_hex(2)]))


def default_folder(name: str, kind: str = "runs") -> Path:
    return home_folder(kind) / f"{datetime.now():%Y%m%d-%H%M}-{name}"
