"""The output of `recil doctor` and `recil cache`."""

import time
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
_COLUMN_WIDTH = 8
_REMEDY_INDENT = " " * 2 * _COLUMN_WIDTH  # past the level and the topic


def print_check_results(findings: Iterable[tuple[str, CheckResult]]) -> bool:
    """Print each check's result with its topic as it arrives. Return whether any was a fault."""
    faults = 0
    for topic, result in findings:
        console.print(result.level.ljust(_COLUMN_WIDTH), style=_STYLES[result.level], end="")
        say(topic.ljust(_COLUMN_WIDTH) + result.text)
        if result.remedy:
            say(_REMEDY_INDENT + result.remedy)
        if result.level == "fault":
            faults += 1

    if faults:
        say(f"{counted(faults, 'fault')} would stop a run.")
    else:
        say("A run can start.")
    return faults > 0


def print_pixel_caches() -> None:
    """Print a row for each cache of decoded photos, and their total size."""
    folder = home_folder("pixels")
    rows = []
    total_bytes = 0
    for store in StoreFiles.all_in(folder):
        records = store.read_records()
        if len(records) == 0:
            continue
        size_bytes = len(records) * store.row_bytes + records.nbytes
        total_bytes += size_bytes
        last_used = datetime.fromtimestamp(records["used_s"].clip(0, time.time()).max())
        rows.append(
            [
                store.squares.stem,
                f"{len(records):,}",
                _format_size(size_bytes),
                f"{last_used:%Y-%m-%d}",
            ]
        )

    if rows:
        print_table(Table(["Squares", "Photos", "Size", "Last used"], rows), text_columns=1)
    total = _format_size(total_bytes)
    limit = _format_size(cap_bytes())
    say(f"{folder} holds {total}, of at most {limit} (RECIL_CACHE_GB).")


def _format_size(size_bytes: float) -> str:
    if size_bytes >= 1e9:
        return f"{size_bytes / 1e9:.1f} GB"
    return f"{size_bytes / 1e6:.1f} MB"
