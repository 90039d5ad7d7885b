"""Runs a study: one sweep for each of the paper's experiments, all in one folder."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recil.config.comparison import SETTINGS_SET_BY_STUDY
from recil.config.resolve import resolve_settings
from recil.data.listing import build_catalog
from recil.data.pixel_cap import using_pixels
from recil.data.source_lookup import fetch_data
from recil.errors import InputError
from recil.host import home_folder
from recil.logs import result_log
from recil.reports.compare.compare import Report
from recil.reports.study import CONSTANT, PaperFinding, findings_of, write_study_page
from recil.runs.forecast import Forecast
from recil.studies.cells import checked_cells
from recil.studies.design import SweepOptionsByName, sweeps_for
from recil.studies.grid import Grid, read_grid
from recil.studies.sweep import SHARED_FOLDER, Sweep, run_sweep


@dataclass(frozen=True)
class Study:
    """The result of a study: its sweeps, and its verdict on each of the paper's findings.

    Attributes:
        folder: The folder with the page, the reports and all runs.
        sweeps: The result of each sweep, by its name, such as "constant" or "memory".
    """

    folder: Path
    sweeps: Mapping[str, Sweep]

    @property
    def page(self) -> Path:
        """The path of the HTML page."""
        return self.folder / "study.html"

    @property
    def reports(self) -> dict[str, Report]:
        """The report of each sweep that has finished runs, by the sweep's name."""
        return {name: sweep.report for name, sweep in self.sweeps.items() if sweep.report}

    @property
    def main_report(self) -> Report:
        """The report that recommends a method: that of the experiment which all methods run."""
        reports = self.reports
        return reports.get(CONSTANT) or next(iter(reports.values()))

    @property
    def findings(self) -> list[PaperFinding]:
        """Each of the paper's findings, with the study's figures and its verdict."""
        comparisons = {name: report.comparison for name, report in self.reports.items()}
        failed = [name for name, sweep in self.sweeps.items() if sweep.faults]
        return findings_of(comparisons, failed)

    @property
    def faults(self) -> dict[str, str]:
        """Why a cell has failed, by the cell's name."""
        faults: dict[str, str] = {}
        for sweep in self.sweeps.values():
            faults |= sweep.faults
        return faults

    @property
    def forecasts(self) -> dict[str, Forecast]:
        """After a dry run, the forecast of each cell that is still to do, by the cell's name."""
        forecasts: dict[str, Forecast] = {}
        for sweep in self.sweeps.values():
            forecasts |= sweep.forecasts
        return forecasts


@using_pixels()
def run_study(options: Mapping[str, Any]) -> Study:
    """Design the study for the data, run its sweeps, and write its page."""
    given = {name: value for name, value in options.items() if value is not None}
    grid = read_grid(given)
    _refuse_settings_of_the_design(grid)
    settings = resolve_settings("custom", grid.fixed)
    fetch_data(settings.data, settings)

    folder = grid.settings.out or home_folder("runs") / f"study-{Path(settings.data).name[:40]}"
    design = sweeps_for(settings, build_catalog(settings))
    sweep_options = {name: designed | given | {"out": folder} for name, designed in design.items()}
    study = Study(folder, _run_sweeps(sweep_options))
    shutil.rmtree(folder / SHARED_FOLDER, ignore_errors=True)

    if study.reports:
        write_study_page(
            study.page,
            settings=settings,
            findings=study.findings,
            main_report=study.main_report,
            reports=study.reports,
            faults=study.faults,
        )
    return study


def _refuse_settings_of_the_design(grid: Grid) -> None:
    """Refuse the settings that the study chooses, and several values of any but the seed."""
    decided = {*grid.fixed, *grid.axes}.intersection(SETTINGS_SET_BY_STUDY)
    varied = set(grid.axes) - {"seed"}
    if refused := sorted(decided | varied):
        raise InputError(
            f"A study decides or fixes these itself: {', '.join(refused)}.",
            "Leave them out, or give each one value. `recil sweep` runs a grid of your own.",
        )


def _run_sweeps(sweep_options: SweepOptionsByName) -> dict[str, Sweep]:
    for options in sweep_options.values():  # check all first, so that none fails days later
        checked_cells(read_grid(options))

    sweeps = {}
    already_forecast: set[str] = set()  # sweeps have cells in common
    for number, (name, options) in enumerate(sweep_options.items(), start=1):
        result_log.info(f"Experiment {number} of {len(sweep_options)}: {name}")
        sweeps[name] = run_sweep(options, name_in_study=name, already_forecast=already_forecast)
        already_forecast.update(sweeps[name].forecasts)
    return sweeps
