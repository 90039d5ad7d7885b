"""Carries out a sweep, from its options to its report."""

import re
import shutil
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recil.config.meter_address import METER_NAMES, parse_meter
from recil.data.pixel_cap import using_pixels
from recil.errors import InputError, RecilError, writing_to
from recil.host import home_folder
from recil.logs import log
from recil.publishing.comparison import publish_report
from recil.publishing.study import StudyPublisher, published_study
from recil.recording.sync import sync_run
from recil.reports.compare.compare import Report, report_on
from recil.reports.tables import write_csv
from recil.runner.dry_run import forecast_run
from recil.runs.folder import Run, claimed, require_unused
from recil.runs.forecast import Forecast
from recil.runs.link import mlflow_is_installed
from recil.runs.tracking.collect import runs_in
from recil.studies.cells import Cell, checked_cells
from recil.studies.grid import Grid, read_grid
from recil.studies.process import run_here
from recil.units import counted

SHARED = ".shared"


@dataclass
class Sweep:
    """The result of a sweep: its cells (one run each), their failures, and the comparison.

    After a dry run, it has `forecasts` instead of a `report`.
    """

    folder: Path
    cells: Sequence[Cell]
    faults: dict[str, str] = field(default_factory=dict)  # why a cell failed, by its name
    report: Report | None = None
    forecasts: dict[str, Forecast] = field(default_factory=dict)  # from a dry run, by cell name

    @property
    def runs(self) -> list[Run]:
        """The runs of the cells that have finished."""
        return [run for cell in self.cells if (run := self.finished(cell))]

    def finished(self, cell: Cell) -> Run | None:
        """Return the cell's run if it has finished all its tasks, else None."""
        run = cell.stored_in(self.folder)
        return run if run and run.results.is_complete else None

    def save(self, name: str) -> None:
        """Write a table of each cell's folder, outcome and values."""
        rows = [
            {
                "folder": cell.name,
                "finished": bool(self.finished(cell)),
                "fault": self.faults.get(cell.name),
                **{name: str(value) for name, value in cell.point.items()},
            }
            for cell in self.cells
        ]
        with writing_to(self.folder):
            write_csv(self.folder / name, rows)


@using_pixels()
def run_sweep(
    options: Mapping[str, Any], part: str = "", already_forecast: Container[str] = ()
) -> Sweep:
    """Run the cells. The `part`s of a study have one folder, and a table and a report each."""
    grid = read_grid(options)
    cells = checked_cells(grid)
    if grid.settings.ray:
        cells = _with_the_nodes_meters(cells, grid)
    sweep = Sweep(grid.settings.out or _default_folder(cells), cells)
    suffix = f"-{part}" if part else ""
    if not any(sweep.folder.glob("cells*.csv")):
        require_unused(sweep.folder)
    left = [cell for cell in cells if not sweep.finished(cell)]
    earlier = len(cells) - len(left)
    skipped = f", of which {earlier} finished earlier" if earlier else ""
    log.info(f"A sweep of {counted(len(cells), 'cell')}{skipped}. Its folder: {sweep.folder}")
    if grid.settings.dry_run:
        left = [cell for cell in left if cell.name not in already_forecast]
        sweep.forecasts = {cell.name: forecast_run(cell.settings) for cell in left}
        return sweep

    log.info("If it is interrupted, the same command goes on from there.")
    begun = list(runs_in(sweep.folder))
    with claimed(sweep.folder), published_study(sweep.folder.name, sweep.folder, begun) as study:
        sweep.save(f"cells{suffix}.csv")
        for cell in cells:
            if run := sweep.finished(cell):
                _publish(run, cell, study)
        shared = sweep.folder / SHARED if grid.settings.share else None
        for cell, fault in _outcomes(left, sweep.folder, grid.settings.ray, shared):
            if fault:
                sweep.faults[cell.name] = fault
                log.warning(f"{cell.title} failed: {fault}")
            if stored := cell.stored_in(sweep.folder):
                _publish(stored, cell, study)
            sweep.save(f"cells{suffix}.csv")
        if not part:
            shutil.rmtree(sweep.folder / SHARED, ignore_errors=True)
        _conclude(sweep, grid, study, sweep.folder / f"report{suffix}")
    return sweep


def _outcomes(
    cells: Sequence[Cell], folder: Path, ray_address: str | None, shared: Path | None
) -> Iterator[tuple[Cell, str | None]]:
    if not (ray_address and cells):
        return run_here(cells, folder, shared)
    from recil.studies.cluster import run_on_cluster

    return run_on_cluster(cells, folder, ray_address)


def _with_the_nodes_meters(cells: Sequence[Cell], grid: Grid) -> list[Cell]:
    """Return the cells with a meter that each node resolves, ignoring the local RECIL_METER."""
    if find_spec("ray") is None:
        raise InputError("Ray is not installed.", "In recil's clone, run: pip install '.[ray]'")
    meter = parse_meter(str(grid.fixed.get("meter", "auto")))
    if meter not in METER_NAMES:
        raise InputError(
            "One plug cannot measure a cluster's nodes.",
            "Leave --meter out, and set RECIL_METER on each node before `ray start`.",
        )
    return [
        replace(one, settings=one.settings.model_copy(update={"meter": meter})) for one in cells
    ]


def _default_folder(cells: Sequence[Cell]) -> Path:
    """Return a folder that is the same each time, so a repeated sweep finds its finished cells."""
    first = cells[0].settings
    name = f"sweep-{first.experiment}-{Path(first.data).name[:40]}"
    return home_folder("runs") / re.sub(r"[^\w.]+", "-", name)


def _publish(run: Run, cell: Cell, study: StudyPublisher) -> None:
    """Nest a cell's run under the sweep in MLflow. Upload it first if a cluster node ran it."""
    if not run.results.mlflow and mlflow_is_installed():
        try:
            run = sync_run(run.folder, tracking_uri=None)
        except RecilError as error:
            log.warning(f"{error.cause} The same command publishes {run.results.name} later.")
    study.adopt(run, cell.run_name)


def _conclude(sweep: Sweep, grid: Grid, study: StudyPublisher, folder: Path) -> None:
    failures = [
        f"{cell.title} failed: {sweep.faults[cell.name]}"
        for cell in sweep.cells
        if cell.name in sweep.faults
    ]
    if runs := sweep.runs:
        sweep.report = report_on(runs, grid.settings, folder, failures)
        publish_report(sweep.report, study)
    if failures:
        study.status = "failed"
        log.warning(
            f"{len(failures)} of {len(sweep.cells)} cells failed. The same command retries them."
        )
