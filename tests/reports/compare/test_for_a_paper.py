"""A report's figures and `table.tex`, as a publisher would take them."""

import re
import subprocess
from pathlib import Path

import pytest

import recil
from recil.reports.colours import colour_of
from recil.reports.compare.figures import available_charts, draw_figure
from recil.reports.compare.latex import latex_table
from tests.support.comparisons import comparison_of
from tests.support.results import made_up_results, stored

AWKWARD_NAME = r"my_net 5% R&D #1 $x^2$ {a} ~b \c <ü>|"


def two_seeds_of_two_methods():
    return [
        made_up_results([90, 80], [2, 2], method="der", seed=1, increments=[10, 3]),
        made_up_results([92, 86], [2, 4], method="der", seed=2, increments=[10, 3]),
        made_up_results([60, 50], [1, 1], method="podnet", increments=[10, 3]),
    ]


def test_the_table_has_each_mean_with_its_deviation():
    """DER averages 85 and 89, ends at 80 and 86, and takes 4 and 6 kWh."""
    table = latex_table(comparison_of(two_seeds_of_two_methods()))
    assert r"{der} & $87.0 \pm 2.8$ & $83.0 \pm 4.2$ & $8.0 \pm 2.8$ & $5.00 \pm 1.41$" in table
    assert r"{podnet} & $55.0$ & $50.0$ & $10.0$ & $2.00$" in table
    assert "kWh, shelly" in table


def test_a_chart_runs_over_the_classes_in_a_columns_width_and_the_methods_colours():
    comparison = comparison_of(two_seeds_of_two_methods())
    for name, chart in available_charts(comparison).items():
        figure = draw_figure(comparison, [chart])
        (axes,) = figure.axes
        assert figure.get_figwidth() == 3.25
        assert re.fullmatch(r"[\w ]{5,}, \S+", axes.get_ylabel())
        if name != "front":
            assert axes.get_xlabel() == "number of classes"
            assert [list(line.get_xdata()) for line in axes.lines] == [[10, 13]] * 2
            assert [line.get_color() for line in axes.lines] == [
                colour_of("der"),
                colour_of("podnet"),
            ]


@pytest.mark.ui
def test_latex_takes_the_table_and_the_figures_and_no_font_is_a_bitmap():
    runs = two_seeds_of_two_methods()
    runs[2].settings |= {"method": "der", "backbone": f"timm:{AWKWARD_NAME}"}
    folders = [stored(results, f"run{number}") for number, results in enumerate(runs)]
    report = recil.compare(*folders, out="report").folder
    figures = sorted(report.glob("figures/*.pdf"))
    paper = [r"\documentclass{article}\begin{document}\begin{table}\input{table}\end{table}"]
    (report / "paper.tex").write_text("\n".join([*paper, r"After the table.\end{document}"]))

    def output_of(*command):
        return subprocess.check_output(command, cwd=report, text=True)

    for name in ("table", "paper"):
        output_of("pdflatex", "-interaction=nonstopmode", "-halt-on-error", name)
        assert "5% R&D #1" in output_of("pdftotext", f"{name}.pdf", "-")
    assert "After the table." in output_of("pdftotext", "paper.pdf", "-")

    assert len(figures) >= 8
    for pdf in [*figures, Path("table.pdf")]:
        fonts = output_of("pdffonts", pdf).splitlines()[2:]
        assert fonts
        for font in fonts:
            assert "Type 3" not in font
            assert font.split()[-5] == "yes"  # it is embedded
