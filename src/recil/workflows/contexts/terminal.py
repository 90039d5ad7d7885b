"""Prints the table of a context study."""

from recil import metric
from recil.experiment.terminal import print_store
from recil.runs import net_energy
from recil.runs.headline import optimism_warning
from recil.support.console import print_table, say
from recil.support.tables import Table
from recil.workflows.contexts.contexts import ContextMatrix


def print_context_matrix(matrix: ContextMatrix) -> None:
    rows = []
    for context, run in matrix.runs.items():
        net, last = net_energy.of_tasks(run.results.tasks), run.results.tasks[-1]
        cost = f"{net}, {run.results.energy_source}" if net else "unknown"
        keys = [metric.ACCURACY_CONTEXT + other for other in matrix.contexts]
        rows.append([context, *(one.brief() for one in map(last.accuracy, keys) if one), cost])
    say(f"\n{matrix.title}: top-1 accuracy on each context")
    print_table(Table(["trained on", *matrix.contexts, "net energy"], rows))
    if warning := optimism_warning(last, metric.ACCURACY_TOP1):
        say(f"The diagonal is the accuracy in the context that was trained on. {warning}")
    say(f"The CSV table, the heat map and the runs are in: {matrix.folder}")
    print_store(matrix.runs[matrix.contexts[0]])
