"""Builds a comparison's tables, which the terminal, the report and the CSV files share."""

from collections import defaultdict
from collections.abc import Sequence

from recil import metric
from recil.runs.results import Results
from recil.support.tables import Table
from recil.workflows.compare.columns import Column, columns
from recil.workflows.compare.comparison import Comparison
from recil.workflows.compare.costs import machines
from recil.workflows.compare.finding import too_high_warning
from recil.workflows.compare.groups import (
    SEED_AND_ORDER_SETTINGS,
    differing,
    settings_of,
)

_OVERVIEW = (
    "energy_net_kwh",
    "energy_with_use_kwh",
    "money",
    "co2_g",
    "time_train_s",
    "flops_train",
    "last_model_onnx_mb",
)


def figure_table(comparison: Comparison, shown: Sequence[Column]) -> Table:
    groups = comparison.groups
    cells = [[one.label for one in groups], *(column.texts(groups) for column in shown)]
    return Table(["Setting", *(column.heading for column in shown)], list(zip(*cells, strict=True)))


def overview_table(comparison: Comparison) -> Table:
    kind = "test" if comparison.accuracy_key == metric.ACCURACY_TEST else "accuracy"
    names = (f"{kind}_avg", f"{kind}_last", *_OVERVIEW)
    listed = [column for topic in columns(comparison).values() for column in topic]
    table = figure_table(comparison, [column for column in listed if column.name in names])
    rows = [
        [*row, str(len(group.runs)), "yes" if group in comparison.front else ""]
        for row, group in zip(table.rows, comparison.groups, strict=True)
    ]
    return Table([*table.headings, "Runs", "Pareto front"], rows)


def runs_table(comparison: Comparison) -> Table:
    """Return a table of the runs, with each setting (or the machine) in which they differ."""
    named = [(group, run) for group in comparison.groups for run in group.runs]
    settings = [_settings_and_machine(run) for _, run in named]
    names = differing(settings)
    rows = [
        [run.name, group.label, *(own.get(name, "–") for name in names)]
        for (group, run), own in zip(named, settings, strict=True)
    ]
    return Table(["Run", "Setting", *names], rows)


def differing_settings(comparison: Comparison) -> list[str]:
    return differing(list(map(_settings_and_machine, comparison.runs)))


def shared_settings(comparison: Comparison) -> dict[str, str]:
    first, *others = map(_settings_and_machine, comparison.runs)
    return {
        name: value
        for name, value in first.items()
        if all(other.get(name) == value for other in others)
    }


def flags_table(comparison: Comparison) -> Table:
    """Return a table of flags, in which runs with the same flag on the same tasks share a row."""
    runs = defaultdict(list)
    for run in comparison.runs:
        where = defaultdict(list)
        for task in run.tasks:
            for flag in task.flags:
                where[flag].append(str(task.task))
        for flag in run.inference.flags if run.inference else []:
            where[flag].append("predictions")
        for warning in run.data_warnings:
            where[warning].append("data")
        for flag, tasks in where.items():
            runs[flag, ", ".join(tasks)].append(run.name)
    rows = [[flag, tasks, ", ".join(names)] for (flag, tasks), names in sorted(runs.items())]
    return Table(["Flag", "Tasks", "Runs"], rows)


def classes_tables(comparison: Comparison) -> dict[str, Table]:
    """Return a table of each task's new classes for each class order, keyed by its runs' names."""
    orders = defaultdict(list)
    for run in comparison.runs:
        orders[tuple(", ".join(task.classes) for task in run.tasks)].append(run.name)
    return {
        ", ".join(names): Table(["Task", "New classes"], [[str(n), c] for n, c in enumerate(order)])
        for order, names in orders.items()
    }


def group_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of summary.csv, one for each group."""
    listed = [column for topic in columns(comparison).values() for column in topic]
    names = [name for name in differing_settings(comparison) if name not in SEED_AND_ORDER_SETTINGS]
    records = []
    for group in comparison.groups:
        record: dict[str, object] = {"setting": group.label, "runs": len(group.runs)}
        record["on_front"] = group in comparison.front
        for column in listed:
            figure = column.figure(group)
            record[column.name] = figure and figure.mean
            record[f"{column.name}_sd"] = figure and figure.sd
            if evidence := column.evidence(group):
                record[f"{column.name}_low"], record[f"{column.name}_high"] = evidence.interval
                record[f"{column.name}_photos"] = evidence.photos
        record["recommended"] = group is comparison.recommended
        record["upper_bound"] = bool(too_high_warning([group]))
        record["energy_source"] = group.runs[0].energy_source
        record["machines"] = ", ".join(sorted(set().union(*map(machines, group.runs))))
        record["synthetic_data"] = group.runs[0].synthetic_data
        shared = [name for name in names if name in group.settings]
        records.append(record | {f"settings.{name}": group.settings[name] for name in shared})
    return records


def task_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of tasks.csv, one for each task of each run."""
    return [
        {
            "setting": group.label,
            "run": run.name,
            "data": run.recipe.data,
            "seed": run.recipe.seed,
            "task": task.task,
            "kind": task.kind,
            "classes": ", ".join(task.classes),
            "energy_source": task.energy and task.energy.source,
            "synthetic_data": run.synthetic_data,
            "flags": " | ".join(task.flags),
            **task.metrics,
        }
        for group in comparison.groups
        for run in group.runs
        for task in run.tasks
    ]


def _settings_and_machine(run: Results) -> dict[str, str]:
    return settings_of(run) | {"machine": ", ".join(sorted(machines(run)))}
