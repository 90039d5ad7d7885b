"""What one check of `recil doctor` has found."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    """One line of the doctor's report.

    Attributes:
        level: A `fault` would stop a run, and a `warning` would not.
        text: What was found.
        remedy: What to do about it, if anything.
    """

    level: Literal["ok", "warning", "fault"]
    text: str
    remedy: str = ""
