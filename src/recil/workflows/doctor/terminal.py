"""Prints what the checks find."""

from collections.abc import Iterable

from recil.support.console import console, say
from recil.support.units import counted
from recil.workflows.doctor.finding import Finding

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


def print_findings(findings: Iterable[tuple[str, Finding]]) -> bool:
    """Print each finding with its topic as it arrives, and return whether any was a fault."""
    faults = 0
    for topic, finding in findings:
        console.print(f"{finding.level:8}", style=_STYLES[finding.level], end="")
        say(f"{topic:8}{finding.text}")
        if finding.remedy:
            say(f"{'':16}{finding.remedy}")
        faults += finding.level == "fault"
    say(f"{counted(faults, 'fault')} would stop a run." if faults else "A run can start.")
    return faults > 0
