"""Compares stored runs, and writes the report with its tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from recil.config.comparison import CostSettings
from recil.errors import writing_to
from recil.reports.compare import tables
from recil.reports.compare.bill import bills_table
from recil.reports.compare.comparison import Comparison, compare_results
from recil.reports.compare.decision import decide
from recil.reports.compare.figures import Chart, charts, draw
from recil.reports.compare.finding import finding, recommendation
from recil.reports.compare.rules import comparison_rules
from recil.reports.outputs import claim_for_output
from recil.reports.page import embedded, write_page
from recil.reports.plot_style import save
from recil.reports.tables import write_csv
from recil.runs.folder import Run

PAGE = "report.html"
_FIGURES = "figures"


@dataclass(frozen=True)
class Report:
    """A comparison of runs, and the folder that holds its page, CSV tables and figures."""

    folder: Path
    comparison: Comparison
    files: Sequence[str]  # paths relative to the folder

    @property
    def page(self) -> Path:
        """The path of the HTML report."""
        return self.folder / PAGE

    @property
    def finding(self) -> str:
        """The comparison's conclusion, in a few sentences."""
        return " ".join(finding(self.comparison))


def report_on(
    runs: Sequence[Run], settings: CostSettings, folder: Path, caveats: Sequence[str] = ()
) -> Report:
    """Compare runs and write the report, with `caveats` ahead of the comparison's own."""
    comparison = compare_results(runs, settings)
    comparison = replace(comparison, caveats=[*caveats, *comparison.caveats])
    return _write_report(comparison, folder)


def _write_report(comparison: Comparison, folder: Path) -> Report:
    """Write a report into `folder`. It may replace an earlier report, but no other file."""
    drawn = charts(comparison)
    main = ("accuracy", comparison.cost.name, "front")
    figures = {name: [chart] for name, chart in drawn.items()}
    figures["overview"] = [drawn[name] for name in main]
    files = [PAGE, "summary.csv", "tasks.csv"]
    files += [f"{_FIGURES}/{name}.{suffix}" for name in figures for suffix in ("png", "pdf")]
    claim_for_output(folder, files, anew=_FIGURES)
    with writing_to(folder):
        write_csv(folder / "summary.csv", tables.group_records(comparison))
        write_csv(folder / "tasks.csv", tables.task_records(comparison))
        (folder / _FIGURES).mkdir(exist_ok=True)
        for name, shown in figures.items():
            figure = draw(comparison, shown)
            save(figure, folder / _FIGURES / f"{name}.png", dpi=160)
            save(figure, folder / _FIGURES / f"{name}.pdf")
        _write_page(comparison, drawn, folder)
    return Report(folder, comparison, files)


def _write_page(comparison: Comparison, drawn: dict[str, Chart], folder: Path) -> None:
    pictures = {name: folder / _FIGURES / f"{name}.png" for name in drawn}
    write_page(
        folder / PAGE,
        "comparison.html",
        comparison=comparison,
        recommendation=recommendation(comparison),
        decision=decide(comparison),
        finding=finding(comparison),
        rules=comparison_rules(),
        bills=bills_table(comparison),
        charts=drawn,
        pictures={name: embedded(path.read_bytes(), "png") for name, path in pictures.items()},
        overview=tables.overview_table(comparison),
        topics={
            topic: tables.figure_table(comparison, shown)
            for topic, shown in tables.columns(comparison).items()
        },
        runs=tables.runs_table(comparison),
        shared=tables.shared_settings(comparison),
        flags=tables.flags_table(comparison),
        classes=tables.classes_tables(comparison),
    )
