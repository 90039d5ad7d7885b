"""Runs cells one after another on this machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from recil.pipeline.metering import opened_meter
from recil.studies.sweep.cells import Cell
from recil.studies.sweep.process import Order, run_in_own_process
from recil.terminal.console import say
from recil.training.device import choose_device


def run_here(cells: Sequence[Cell], folder: Path) -> Iterator[tuple[Cell, str | None]]:
    """Yields each cell as it ends, with the cause if it failed."""
    # What would fail every cell is said once, and at once.
    for meter, device in {(cell.settings.meter, cell.settings.device) for cell in cells}:
        with opened_meter(meter, choose_device(device), "a sweep"):
            pass
    for number, cell in enumerate(cells, start=1):
        say(f"\nCell {number} of {len(cells)}: {cell.title}")
        settings = cell.settings.model_copy(update={"out": folder / cell.name})
        yield cell, run_in_own_process(Order(settings=settings, publishes=True))
