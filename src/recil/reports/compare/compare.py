"""Compares stored runs, and writes the report with its tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matplotlib.figure import Figure

from recil.config.comparison import CostSettings
from recil.errors import writing_to
from recil.files import write_file
from recil.reports.compare import tables
from recil.reports.compare.comparison import Comparison, compare_results
from recil.reports.compare.decision import decision_for
from recil.reports.compare.figures import available_charts, draw_figure
from recil.reports.compare.latex import latex_table
from recil.reports.compare.matrices import MATRIX_COLUMNS, draw_matrices, matrix_records
from recil.reports.compare.wording import COMPARISON_RULES, finding
from recil.reports.outputs import claim_for_output
from recil.reports.page import data_url, write_page
from recil.reports.plot_style import save
from recil.reports.tables import write_csv
from recil.runs.folder import Run

_PAGE = "report.html"
_SUMMARY_CSV = "summary.csv"
_TASKS_CSV = "tasks.csv"
_MATRIX_CSV = "matrix.csv"
_TABLE_TEX = "table.tex"
_FIGURES = "figures"
_MATRIX = "matrix"
OVERVIEW_PNG = f"{_FIGURES}/overview.png"
_PNG_DPI = 240


@dataclass(frozen=True)
class Report:
    """A comparison of runs, and the files that were written about it.

    Attributes:
        folder: The folder that holds the page, the CSV tables, `table.tex` and the figures.
        comparison: The runs, grouped by setting and ranked.
        files: The paths of the written files, relative to `folder`.
    """

    folder: Path
    comparison: Comparison
    files: Sequence[str]

    @property
    def page(self) -> Path:
        """The path of the HTML report."""
        return self.folder / _PAGE

    @property
    def finding(self) -> str:
        """The comparison's conclusion, in a few sentences."""
        return " ".join(finding(self.comparison))


def write_report(
    runs: Sequence[Run], settings: CostSettings, folder: Path, caveats: Sequence[str] = ()
) -> Report:
    """Compare runs, and write the report.

    Args:
        runs: The runs to compare. Unfinished ones are left out.
        settings: The cost to rank by, and the prices.
        folder: Where to write. An earlier report there is replaced, but no other file.
        caveats: Sentences to show ahead of the comparison's own caveats.
    """
    comparison = compare_results(runs, settings)
    comparison = replace(comparison, caveats=[*caveats, *comparison.caveats])

    charts = available_charts(comparison)
    charts_by_figure = {name: [chart] for name, chart in charts.items()}
    charts_by_figure["overview"] = [
        charts["accuracy"],
        charts[comparison.cost.name],
        charts["front"],
    ]
    figures = {name: draw_figure(comparison, shown) for name, shown in charts_by_figure.items()}
    titles = {name: chart.title for name, chart in charts.items()}
    if matrices := draw_matrices(comparison):
        figures[_MATRIX] = matrices
        titles[_MATRIX] = "Accuracy matrix"
    files = [_PAGE, _SUMMARY_CSV, _TASKS_CSV, _MATRIX_CSV, _TABLE_TEX]
    for name in figures:
        files += [f"{_FIGURES}/{name}.png", f"{_FIGURES}/{name}.pdf"]

    claim_for_output(folder, files, clear_subfolder=_FIGURES)
    with writing_to(folder):
        write_csv(folder / _SUMMARY_CSV, tables.group_records(comparison))
        write_csv(folder / _TASKS_CSV, tables.task_records(comparison))
        write_csv(folder / _MATRIX_CSV, matrix_records(comparison), MATRIX_COLUMNS)
        write_file(folder / _TABLE_TEX, latex_table(comparison).encode(errors="replace"))
        _write_figures(figures, folder / _FIGURES)
        _write_page(comparison, titles, folder)
    return Report(folder, comparison, files)


def _write_figures(figures: Mapping[str, Figure], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, figure in figures.items():
        save(figure, folder / f"{name}.png", dpi=_PNG_DPI)
        save(figure, folder / f"{name}.pdf")


def _write_page(comparison: Comparison, titles: Mapping[str, str], folder: Path) -> None:
    """Write the page, which embeds the PNG files of the figures in `titles`."""
    pictures = {}
    for name in titles:
        png = (folder / _FIGURES / f"{name}.png").read_bytes()
        pictures[name] = data_url(png, "png")

    recommendation, *reasons = finding(comparison)
    decision = decision_for(comparison)
    if decision:  # its caveat stands under the recommendation
        reasons = [sentence for sentence in reasons if sentence != decision.caveat]

    write_page(
        folder / _PAGE,
        "comparison.html",
        comparison=comparison,
        recommendation=recommendation,
        decision=decision,
        reasons=reasons,
        rules=COMPARISON_RULES,
        titles=titles,
        pictures=pictures,
        overview=tables.overview_table(comparison),
        bills=tables.bills_table(comparison),
        topics=tables.topic_tables(comparison),
        flags=tables.flags_table(comparison),
        runs=tables.runs_table(comparison),
        shared_settings=tables.shared_settings_table(comparison),
        class_orders=tables.class_order_tables(comparison),
    )
