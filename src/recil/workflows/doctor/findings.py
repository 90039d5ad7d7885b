"""What a check finds, and how that is printed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from recil.terminal.console import console, say

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "fault"]  # a fault would stop a run
    text: str
    remedy: str = ""


def print_findings(findings: Iterable[tuple[str, Finding]]) -> bool:
    """Each with its topic, as it comes. Returns whether there was a fault."""
    faults = 0
    for topic, finding in findings:
        console.print(f"{finding.level:8}", style=_STYLES[finding.level], end="")
        say(f"{topic:8}{finding.text}")
        if finding.remedy:
            say(f"{'':16}{finding.remedy}")
        faults += finding.level == "fault"
    say(f"{faults} fault{'s' * (faults > 1)} would stop a run." if faults else "A run can start.")
    return faults > 0
