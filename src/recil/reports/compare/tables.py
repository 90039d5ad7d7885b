"""Builds a comparison's tables for the terminal and the page, and the rows of its CSV files."""

from collections import defaultdict
from collections.abc import Sequence

from recil import metric
from recil.reports.compare.bill import bill_of_group
from recil.reports.compare.caveats import too_high_warning
from recil.reports.compare.columns import Column, all_columns, columns_by_topic
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import machines
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.run_settings import (
    SEED_AND_ORDER_SETTINGS,
    differing_names,
    effective_settings,
)
from recil.reports.tables import Table
from recil.runs.results import Results
from recil.units import money

# The overview's columns besides the accuracies, by their names in the CSV file.
_OVERVIEW_FIGURES = (
    "forgetting",
    "energy_net_kwh",
    "energy_with_use_kwh",
    "money",
    "co2_g",
    "time_train_s",
    "flops_train",
    "last_model_onnx_mb",
)


def overview_table(comparison: Comparison) -> Table:
    """Return each setting's accuracy and main costs, and whether it is on the Pareto front."""
    if comparison.accuracy_key == metric.ACCURACY_TEST:
        names = ("test_avg", "test_last", *_OVERVIEW_FIGURES)
    else:
        names = ("accuracy_avg", "accuracy_last", *_OVERVIEW_FIGURES)
    columns = [column for column in all_columns(comparison) if column.csv_name in names]
    table = _table_of(comparison.groups, columns)

    rows = []
    for row, group in zip(table.rows, comparison.groups, strict=True):
        on_front = "yes" if group in comparison.front else ""
        rows.append([*row, str(len(group.runs)), on_front])
    return Table([*table.headings, "Runs", "Pareto front"], rows)


def topic_tables(comparison: Comparison) -> dict[str, Table]:
    """Return the tables "accuracy", "cost", "model" and "joint", with a row for each setting."""
    return {
        topic: _table_of(comparison.groups, columns)
        for topic, columns in columns_by_topic(comparison).items()
    }


def _table_of(groups: Sequence[RunGroup], columns: Sequence[Column]) -> Table:
    headings = [column.heading for column in columns]
    labels = [group.label for group in groups]
    cells_by_column = [column.cells(groups) for column in columns]
    rows = list(zip(labels, *cells_by_column, strict=True))
    return Table(["Setting", *headings], rows)


def bills_table(comparison: Comparison) -> Table | None:
    """Return each setting's yearly bill, if the user has asked for more than its energy."""
    settings = comparison.settings
    if settings.hours_per_day is None and settings.price_per_error is None:
        return None

    bills = {
        group.label: bill_of_group(group, settings).price_by_item for group in comparison.groups
    }
    items = list(dict.fromkeys(item for prices in bills.values() for item in prices))
    rows = []
    for label, prices in bills.items():
        cells = {item: money(price, settings.currency) for item, price in prices.items()}
        total = money(sum(prices.values()), settings.currency)
        rows.append([label, *(cells.get(item, "–") for item in items), total])
    return Table(["Setting", *items, "Together"], rows)


def runs_table(comparison: Comparison) -> Table:
    """Return a table of the runs, with each setting (or the machine) in which they differ."""
    names = differing_settings(comparison)
    rows = []
    for group in comparison.groups:
        for run in group.runs:
            settings = _settings_and_machine(run)
            values = [settings.get(name, "–") for name in names]
            rows.append([run.name, group.label, *values])
    return Table(["Run", "Setting", *names], rows)


def differing_settings(comparison: Comparison) -> list[str]:
    """Return the names of the settings in which the runs differ. `machine` counts as one."""
    return differing_names([_settings_and_machine(run) for run in comparison.runs])


def shared_settings_table(comparison: Comparison) -> Table:
    """Return a table of the settings that all runs have in common."""
    first, *others = [_settings_and_machine(run) for run in comparison.runs]
    rows = [
        [name, value]
        for name, value in first.items()
        if all(other.get(name) == value for other in others)
    ]
    return Table(["Setting", "Value"], rows)


def _settings_and_machine(run: Results) -> dict[str, str]:
    return effective_settings(run) | {"machine": ", ".join(sorted(machines([run])))}


def flags_table(comparison: Comparison) -> Table:
    """Return a table of flags, in which runs with the same flag on the same tasks share a row."""
    run_names = defaultdict(list)
    for run in comparison.runs:
        for flag, places in _places_by_flag(run).items():
            run_names[flag, ", ".join(places)].append(run.name)
    rows = [[flag, places, ", ".join(names)] for (flag, places), names in sorted(run_names.items())]
    return Table(["Flag", "Tasks", "Runs"], rows)


def _places_by_flag(run: Results) -> dict[str, list[str]]:
    """Return where a run has each of its flags: in numbered tasks, "predictions" or "data"."""
    places = defaultdict(list)
    for task in run.tasks:
        for flag in task.flags:
            places[flag].append(str(task.task))
    if run.inference:
        for flag in run.inference.flags:
            places[flag].append("predictions")
    for warning in run.data_warnings:
        places[warning].append("data")
    return places


def class_order_tables(comparison: Comparison) -> dict[str, Table]:
    """Return a table of each task's new classes for each class order, keyed by its runs' names."""
    run_names_by_order = defaultdict(list)
    for run in comparison.runs:
        order = tuple(", ".join(task.classes) for task in run.tasks)
        run_names_by_order[order].append(run.name)

    tables = {}
    for order, run_names in run_names_by_order.items():
        rows = [[str(task), classes] for task, classes in enumerate(order)]
        tables[", ".join(run_names)] = Table(["Task", "New classes"], rows)
    return tables


def group_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of summary.csv, one for each group."""
    columns = all_columns(comparison)
    setting_names = [
        name for name in differing_settings(comparison) if name not in SEED_AND_ORDER_SETTINGS
    ]
    records = []
    for group in comparison.groups:
        record: dict[str, object] = {
            "setting": group.label,
            "runs": len(group.runs),
            "on_front": group in comparison.front,
        }
        for column in columns:
            record |= _csv_cells(column, group)
        record |= {
            "recommended": group is comparison.recommended,
            "upper_bound": bool(too_high_warning([group])),
            "energy_source": group.runs[0].energy_source,
            "machines": ", ".join(sorted(machines(group.runs))),
            "synthetic_data": group.runs[0].synthetic_data,
        }
        for name in setting_names:
            if name in group.settings:
                record[f"settings.{name}"] = group.settings[name]
        records.append(record)
    return records


def _csv_cells(column: Column, group: RunGroup) -> dict[str, object]:
    """Return a column's mean and deviation, and an accuracy's interval and number of photos."""
    name = column.csv_name
    value = None if column.is_within_noise(group) else column.value(group)
    cells: dict[str, object] = {
        name: value.mean if value else None,
        f"{name}_sd": value.sd if value else None,
    }
    if evidence := column.evidence(group):
        low, high = evidence.interval
        cells |= {f"{name}_low": low, f"{name}_high": high, f"{name}_photos": evidence.photos}
    return cells


def task_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of tasks.csv, one for each task of each run."""
    records: list[dict[str, object]] = []
    for group in comparison.groups:
        for run in group.runs:
            for task in run.tasks:
                description = {
                    "setting": group.label,
                    "run": run.name,
                    "data": run.settings["data"],
                    "seed": run.settings["seed"],
                    "task": task.task,
                    "kind": task.kind,
                    "classes": ", ".join(task.classes),
                    "energy_source": task.energy.source if task.energy else None,
                    "synthetic_data": run.synthetic_data,
                    "shared_with": task.shared_with,
                    "flags": " | ".join(task.flags),
                }
                records.append({**description, **task.metrics})
    return records
