"""What one check has found."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    level: Literal["ok", "warning", "fault"]  # a fault would stop a run
    text: str
    remedy: str = ""
