"""Carries out a sweep, from its options to its report."""

import re
import shutil
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recil.config.comparison import SweepSettings
from recil.config.meter_address import METER_NAMES, parse_meter
from recil.data.pixel_cap import using_pixels
from recil.errors import InputError, RecilError, writing_to
from recil.host import home_folder
from recil.logs import log
from recil.publishing.comparison import publish_report
from recil.publishing.study import StudyPublisher, published_study
from recil.recording.sync import sync_run
from recil.reports.compare.compare import Report, write_report
from recil.reports.tables import write_csv
from recil.runner.dry_run import forecast_run
from recil.runs.folder import Run, claimed, require_unused
from recil.runs.forecast import Forecast
from recil.runs.link import mlflow_is_installed
from recil.runs.tracking.collect import runs_in
from recil.studies.cells import Cell, CellOutcome, checked_cells, for_todays_photos
from recil.studies.grid import Grid, read_grid
from recil.studies.process import CellProcesses, run_locally
from recil.units import counted

# The subfolder with the first tasks that several cells have in common, while the sweep runs.
SHARED_FOLDER = ".shared"


@dataclass
class Sweep:
    """The result of a sweep.

    Attributes:
        folder: The folder with the report and each cell's run.
        cells: The combinations of the options' values. Each is one run.
        faults: Why a cell has failed, by the cell's name.
        report: The comparison of the finished runs, or None if there are none.
        forecasts: After a dry run, which has no report, each remaining cell's forecast by its name.
    """

    folder: Path
    cells: Sequence[Cell]
    faults: dict[str, str] = field(default_factory=dict)
    report: Report | None = None
    forecasts: dict[str, Forecast] = field(default_factory=dict)

    @property
    def runs(self) -> list[Run]:
        """The runs of the cells that have finished."""
        runs = [self.finished(cell) for cell in self.cells]
        return [run for run in runs if run is not None]

    def finished(self, cell: Cell) -> Run | None:
        """Return the cell's run if it has finished all its tasks, else None."""
        run = cell.stored_in(self.folder)
        return run if run and run.results.is_complete else None

    def save(self, name: str) -> None:
        """Write a CSV table of each cell's folder, outcome and values to the file `name`."""
        rows = []
        for cell in self.cells:
            outcome = {
                "folder": cell.name,
                "finished": self.finished(cell) is not None,
                "fault": self.faults.get(cell.name),
            }
            values = {axis: str(value) for axis, value in cell.point.items()}
            rows.append(outcome | values)
        with writing_to(self.folder):
            write_csv(self.folder / name, rows)


@using_pixels()
def run_sweep(
    options: Mapping[str, Any], name_in_study: str = "", already_forecast: Container[str] = ()
) -> Sweep:
    """Run the cells that have not finished earlier, and compare all finished ones.

    Args:
        options: The options of `recil.sweep`.
        name_in_study: A study's sweeps share a folder. This name tells their tables and reports
            apart.
        already_forecast: The names of the cells that a dry run skips.
    """
    grid = read_grid(options)
    cells = checked_cells(grid)
    if grid.settings.ray:
        cells = _cells_for_cluster(cells, grid)
    folder = grid.settings.out or _default_folder(cells)
    is_continued = any(folder.glob("cells*.csv"))
    if not is_continued:
        require_unused(folder)

    sweep = Sweep(folder, [for_todays_photos(cell, folder) for cell in cells])
    remaining = [cell for cell in sweep.cells if not sweep.finished(cell)]
    if any(cell not in cells for cell in remaining):
        log.warning("photos have changed since this sweep ran, so its cells run again")
    _log_start(sweep, finished_count=len(cells) - len(remaining))
    if grid.settings.dry_run:
        for cell in remaining:
            if cell.name not in already_forecast:
                sweep.forecasts[cell.name] = forecast_run(cell.settings)
        return sweep

    log.info("If it is interrupted, the same command goes on from there.")
    suffix = f"-{name_in_study}" if name_in_study else ""
    earlier_runs = list(runs_in(folder))
    with claimed(folder), closing(CellProcesses()) as processes:
        if remaining and not grid.settings.ray:
            processes.start_server()  # so that it loads while this process opens MLflow's store
        with published_study(folder.name, folder, earlier_runs) as publisher:
            outcomes = _outcomes(processes, remaining, folder, grid.settings)
            _record_cells(sweep, outcomes, publisher, table_name=f"cells{suffix}.csv")
            if not name_in_study:  # a study's later sweeps still need it
                shutil.rmtree(folder / SHARED_FOLDER, ignore_errors=True)
            _report(sweep, grid.settings, publisher, report_folder=folder / f"report{suffix}")
    return sweep


def _cells_for_cluster(cells: Sequence[Cell], grid: Grid) -> list[Cell]:
    """Return the cells with a meter that each node resolves, ignoring the local RECIL_METER."""
    if find_spec("ray") is None:
        raise InputError("Ray is not installed.", "In recil's clone, run: pip install '.[ray]'")
    meter = parse_meter(str(grid.fixed.get("meter", "auto")))
    if meter not in METER_NAMES:
        raise InputError(
            "One plug cannot measure a cluster's nodes.",
            "Leave --meter out, and set RECIL_METER on each node before `ray start`.",
        )
    changes = {"meter": meter}
    return [replace(cell, settings=cell.settings.model_copy(update=changes)) for cell in cells]


def _default_folder(cells: Sequence[Cell]) -> Path:
    """Return a folder that is the same each time, so a repeated sweep finds its finished cells."""
    settings = cells[0].settings
    name = f"sweep-{settings.experiment}-{Path(settings.data).name[:40]}"
    return home_folder("runs") / re.sub(r"[^\w.]+", "-", name)


def _log_start(sweep: Sweep, finished_count: int) -> None:
    size = counted(len(sweep.cells), "cell")
    if finished_count:
        size += f", of which {finished_count} finished earlier"
    log.info(f"A sweep of {size}. Its folder: {sweep.folder}")


def _record_cells(
    sweep: Sweep, outcomes: Iterator[CellOutcome], publisher: StudyPublisher, table_name: str
) -> None:
    """Bring the table and MLflow up to date now, and after each of the `outcomes`."""
    sweep.save(table_name)
    for cell in sweep.cells:
        if run := sweep.finished(cell):
            _publish_cell(run, cell, publisher)

    for cell, fault in outcomes:
        if fault:
            sweep.faults[cell.name] = fault
            log.warning(f"{cell.title} failed: {fault}")
        if run := cell.stored_in(sweep.folder):
            _publish_cell(run, cell, publisher)
        sweep.save(table_name)


def _outcomes(
    processes: CellProcesses, cells: Sequence[Cell], folder: Path, settings: SweepSettings
) -> Iterator[CellOutcome]:
    if settings.ray and cells:
        from recil.studies.cluster import run_on_cluster  # Ray is optional

        return run_on_cluster(cells, folder, settings.ray)
    shared_folder = folder / SHARED_FOLDER if settings.share else None
    return run_locally(processes, cells, folder, shared_folder)


def _publish_cell(run: Run, cell: Cell, publisher: StudyPublisher) -> None:
    """Nest a cell's run under the sweep in MLflow. Upload it first if a cluster node ran it."""
    if not run.results.mlflow and mlflow_is_installed():
        try:
            run = sync_run(run.folder, tracking_uri=None)
        except RecilError as error:
            log.warning(f"{error.cause} The same command publishes {run.results.name} later.")
    publisher.adopt(run, cell.run_name)


def _report(
    sweep: Sweep, settings: SweepSettings, publisher: StudyPublisher, report_folder: Path
) -> None:
    """Write and publish the comparison of the finished runs, and warn of the failed ones."""
    failures = [
        f"{cell.title} failed: {sweep.faults[cell.name]}"
        for cell in sweep.cells
        if cell.name in sweep.faults
    ]
    if runs := sweep.runs:
        sweep.report = write_report(runs, settings, report_folder, caveats=failures)
        publish_report(sweep.report, publisher)
    if failures:
        publisher.status = "failed"
        log.warning(
            f"{len(failures)} of {len(sweep.cells)} cells failed. The same command retries them."
        )
