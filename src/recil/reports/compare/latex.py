"""Writes a comparison's main results as a LaTeX table that needs no package."""

from collections.abc import Mapping
from typing import NamedTuple

from recil import metric, units
from recil.reports.compare.columns import Column, all_columns
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.groups import RunGroup

# In maths mode where the text symbol would come from a bitmap font, which publishers reject.
_ESCAPES = str.maketrans(
    {
        "\\": r"$\backslash$",
        "{": r"$\{$",
        "}": r"$\}$",
        "$": r"$\$$",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "~": r"$\sim$",
        "^": r"\^{}",
        "_": r"\_",
        "%": r"\%",
        "&": r"\&",
        "#": r"\#",
        "\n": " ",
    }
)
# LaTeX undefines \@nodocument at \begin{document}, so the file can tell if it stands alone.
_START = r"""% \input this into a table of your paper, or compile it on its own.
\expandafter\ifx\csname @nodocument\endcsname\relax \let\endofresults\relax \else
  \documentclass{article} \pagestyle{empty} \oddsidemargin=-1cm \textwidth=18cm
  \def\endofresults{\end{document}} \begin{document} \small
\fi"""
_END = r"\endofresults"


class _TexColumn(NamedTuple):
    column: Column
    heading: str
    unit: str
    unit_size: float


def latex_table(comparison: Comparison) -> str:
    """Return a table with each setting's mean ± standard deviation over seeds and class orders."""
    columns = _columns(comparison)
    remark = "(synthetic data)" if comparison.is_synthetic else ""
    headings = ["Method", *(column.heading for column in columns), "Runs"]
    unit_row = [remark, *(_escaped(column.unit) for column in columns), ""]
    lines = [
        _START,
        rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}",
        r"\hline",
        _row(headings),
        _row(unit_row),
        r"\hline",
    ]
    for group in comparison.groups:
        label = f"{{{_escaped(group.label)}}}"  # a bare [ or * would belong to the \\ before it
        cells = [_cell(column, group) for column in columns]
        lines.append(_row([label, *cells, str(len(group.runs))]))
    lines += [r"\hline", r"\end{tabular}", _END]
    return "\n".join(lines) + "\n"


def _columns(comparison: Comparison) -> list[_TexColumn]:
    accuracy = "test" if comparison.accuracy_key == metric.ACCURACY_TEST else "accuracy"
    sources = sorted({run.energy_source for run in comparison.runs if run.energy_source})
    energy_units = {
        f"{unit}, {'/'.join(sources)}": size for unit, size in units.ENERGY_UNITS.items()
    }
    wanted: dict[str, tuple[str, Mapping[str, float]]] = {
        f"{accuracy}_avg": ("Avg.\\ acc.", {"%": 1}),
        f"{accuracy}_last": ("Last acc.", {"%": 1}),
        "forgetting": ("Forgetting", {"points": 1}),
        "energy_net_kwh": ("Net energy", energy_units),
        "time_train_s": ("Time", units.TIME_UNITS),
        "flops_train": ("Training", units.FLOP_UNITS),
        "last_model_onnx_mb": ("Model", {"MB": 1}),
    }
    columns = []
    for column in all_columns(comparison):
        if column.csv_name in wanted:
            heading, possible_units = wanted[column.csv_name]
            means = [value.mean for group in comparison.groups if (value := column.value(group))]
            columns.append(_TexColumn(column, heading, *units.column_unit(means, possible_units)))
    return columns


def _cell(tex_column: _TexColumn, group: RunGroup) -> str:
    value = tex_column.column.value(group)
    if value is None or tex_column.column.is_within_noise(group):
        return "--"
    mean = value.mean / tex_column.unit_size
    decimals = 1 if tex_column.unit in ("%", "points") else units.significant_decimals(mean)
    if value.sd is None:
        return f"${mean:.{decimals}f}$"
    return rf"${mean:.{decimals}f} \pm {value.sd / tex_column.unit_size:.{decimals}f}$"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)
