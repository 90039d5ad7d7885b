"""Prints what the checks find."""

from collections.abc import Iterable
from datetime import datetime

from recil.data.pixel_cap import cap_bytes
from recil.data.store_files import StoreFiles
from recil.host import home_folder
from recil.reports.check_result import CheckResult
from recil.reports.tables import Table
from recil.reports.terminal.console import console, print_table, say
from recil.units import counted

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


def print_findings(findings: Iterable[tuple[str, CheckResult]]) -> bool:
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


def print_stores() -> None:
    folder, rows, total_bytes = home_folder("pixels"), [], 0
    for store in StoreFiles.all_in(folder):
        if len(records := store.read_records()):
            total_bytes += (size_bytes := len(records) * store.row_bytes + records.nbytes)
            last_s = records["used_s"].clip(0, datetime.now().timestamp()).max()
            used = f"{datetime.fromtimestamp(last_s):%Y-%m-%d}"
            rows.append([store.squares.stem, f"{len(records):,}", _size(size_bytes), used])
    if rows:
        print_table(Table(["Squares", "Photos", "Size", "Last used"], rows), text_columns=1)
    say(f"{folder} holds {_size(total_bytes)}, of at most {_size(cap_bytes())} (RECIL_CACHE_GB).")


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.1f} MB"
