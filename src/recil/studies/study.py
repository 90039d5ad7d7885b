"""Runs a study's sweeps in one folder, and writes its page."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recil.config.comparison import DECIDED_BY_A_STUDY
from recil.config.resolve import resolve_settings
from recil.config.settings import RunRequest
from recil.data.catalog import build_catalog
from recil.data.invar100 import fetch_data
from recil.data.pixel_cap import using_pixels
from recil.errors import InputError, writing_to
from recil.host import home_folder
from recil.logs import result_log
from recil.reports.compare.compare import Report
from recil.reports.compare.finding import finding
from recil.reports.compare.tables import overview_table
from recil.reports.page import embedded, write_page
from recil.reports.study import Finding, findings_of
from recil.studies.cells import checked_cells
from recil.studies.design import CONSTANT, sweeps_for
from recil.studies.grid import read_grid
from recil.studies.sweep import SHARED, Sweep, run_sweep

# Nobody rolls a study's runs back, and their earlier models would take most of its disk.
_DEFAULTS = {"keep_models": 1}


@dataclass(frozen=True)
class Study:
    """A study's sweeps by their names, and its verdict on each of the paper's findings."""

    folder: Path
    sweeps: Mapping[str, Sweep]

    @property
    def page(self) -> Path:
        return self.folder / "study.html"

    @property
    def reports(self) -> dict[str, Report]:
        return {name: one.report for name, one in self.sweeps.items() if one.report}

    @property
    def findings(self) -> list[Finding]:
        failed = [name for name, one in self.sweeps.items() if one.faults]
        return findings_of({name: one.comparison for name, one in self.reports.items()}, failed)

    @property
    def main_report(self) -> Report:
        """The report that recommends a method: that of the experiment which all methods run."""
        return self.reports.get(CONSTANT) or next(iter(self.reports.values()))

    @property
    def faults(self) -> dict[str, str]:
        """Why a cell has failed, by its name."""
        return {name: why for one in self.sweeps.values() for name, why in one.faults.items()}


@using_pixels()
def run_study(options: Mapping[str, Any]) -> Study:
    given = {name: value for name, value in options.items() if value is not None}
    grid = read_grid(given)
    if taken := sorted({*grid.fixed, *grid.axes} & {*DECIDED_BY_A_STUDY} | {*grid.axes} - {"seed"}):
        raise InputError(
            f"A study decides or fixes these itself: {', '.join(taken)}.",
            "Leave them out, or give each one value. `recil sweep` runs a grid of your own.",
        )
    settings = resolve_settings("custom", grid.fixed)
    fetch_data(settings.data)
    folder = grid.settings.out or home_folder("runs") / f"study-{Path(settings.data).name[:40]}"
    parts = {
        name: _DEFAULTS | own | given | {"out": folder}
        for name, own in sweeps_for(settings, build_catalog(settings)).items()
    }
    for own in parts.values():  # so that none fails days later
        checked_cells(read_grid(own))
    sweeps: dict[str, Sweep] = {}
    for name, own in parts.items():
        result_log.info(f"Experiment {len(sweeps) + 1} of {len(parts)}: {name}")
        sweeps[name] = run_sweep(
            own, name, {cell for one in sweeps.values() for cell in one.forecasts}
        )
    shutil.rmtree(folder / SHARED, ignore_errors=True)
    study = Study(folder, sweeps)
    if study.reports:
        _write_page(study, settings)
    return study


def _write_page(study: Study, settings: RunRequest) -> None:
    main = study.main_report
    with writing_to(study.folder):
        write_page(
            study.page,
            "study.html",
            study=study,
            data_name=Path(settings.data).name,
            settings=settings,
            comparison=main.comparison,
            finding=finding(main.comparison),
            overview=overview_table(main.comparison),
            picture=embedded((main.folder / "figures/overview.png").read_bytes(), "png"),
        )
