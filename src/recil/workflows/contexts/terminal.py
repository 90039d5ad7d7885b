"""Prints the table of a context study."""

from recil import metric
from recil.experiment.terminal import print_store
from recil.support.console import print_table, say
from recil.support.tables import Table
from recil.support.units import energy, percent
from recil.workflows.contexts.matrix import ContextMatrix


def print_context_matrix(matrix: ContextMatrix) -> None:
    rows = []
    for context, run in matrix.runs.items():
        net_kwh = run.results.summary.get(metric.SUMMARY_ENERGY_NET_KWH)
        cost = "unknown" if net_kwh is None else f"{energy(net_kwh)}, {run.results.energy_source}"
        rows.append([context, *map(percent, matrix.row(context)), cost])
    say(f"\n{matrix.title}: top-1 accuracy on each context")
    print_table(Table(["trained on", *matrix.contexts, "net energy"], rows))
    say(f"The CSV table, the heat map and the runs are in: {matrix.folder}")
    print_store(matrix.runs[matrix.contexts[0]])
