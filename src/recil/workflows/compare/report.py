"""Writes a comparison's report, with its tables and figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from recil.support.errors import writing_to
from recil.support.outputs import claim_for_output
from recil.support.page import embedded, write_page
from recil.support.plot_style import save
from recil.support.tables import write_csv
from recil.workflows.compare import tables
from recil.workflows.compare.comparison import Comparison
from recil.workflows.compare.decision import decide
from recil.workflows.compare.figures import Chart, charts, draw
from recil.workflows.compare.finding import finding, recommendation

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


def write_report(comparison: Comparison, folder: Path) -> Report:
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
        "workflows/compare/report.html",
        comparison=comparison,
        recommendation=recommendation(comparison),
        decision=decide(comparison),
        finding=finding(comparison),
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
