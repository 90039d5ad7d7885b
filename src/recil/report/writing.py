"""Writes a report's folder."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from recil.analysis import tables
from recil.analysis.comparison import Comparison
from recil.analysis.finding import finding
from recil.config.files import replacing
from recil.config.spreadsheet import write_csv
from recil.errors import writing_to
from recil.figures.comparison import Chart, charts, draw
from recil.figures.style import save
from recil.runs.claim import claim_for_output
from recil.version import __version__

PAGE = "report.html"
_FIGURES = "figures"


@dataclass(frozen=True)
class Report:
    folder: Path
    comparison: Comparison
    files: Sequence[str]  # by their paths in the folder

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    @property
    def finding(self) -> str:
        return " ".join(finding(self.comparison))


def write_report(comparison: Comparison, folder: Path) -> Report:
    """It replaces an earlier report in the folder, and nothing else."""
    drawn = charts(comparison)
    main = ("accuracy", comparison.cost.name, "front")
    figures = {name: [chart] for name, chart in drawn.items()}
    figures["overview"] = [drawn[name] for name in main]
    files = [PAGE, "summary.csv", "tasks.csv"]
    files += [f"{_FIGURES}/{name}.{suffix}" for name in figures for suffix in ("png", "pdf")]
    claim_for_output(folder, files)
    with writing_to(folder):
        write_csv(folder / "summary.csv", tables.group_records(comparison))
        write_csv(folder / "tasks.csv", tables.task_records(comparison))
        (folder / _FIGURES).mkdir(exist_ok=True)
        for name, shown in figures.items():
            figure = draw(comparison, shown)
            save(figure, folder / _FIGURES / f"{name}.png", dpi=160)
            save(figure, folder / _FIGURES / f"{name}.pdf")
        with replacing(folder / PAGE) as draft:
            draft.write_text(_page(comparison, drawn, folder / _FIGURES), encoding="utf-8")
    return Report(folder, comparison, files)


def _page(comparison: Comparison, drawn: dict[str, Chart], figures: Path) -> str:
    templates = Environment(
        loader=PackageLoader("recil.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template(PAGE).render(
        comparison=comparison,
        finding=finding(comparison),
        charts=drawn,
        png_base64=lambda name: base64.b64encode((figures / f"{name}.png").read_bytes()).decode(),
        overview=tables.overview_table(comparison),
        topics={
            topic: tables.figure_table(comparison, shown)
            for topic, shown in tables.columns(comparison).items()
        },
        runs=tables.runs_table(comparison),
        shared=tables.shared_settings(comparison),
        flags=tables.flags_table(comparison),
        classes=tables.classes_tables(comparison),
        version=__version__,
        written=f"{datetime.now():%Y-%m-%d %H:%M}",
    )
