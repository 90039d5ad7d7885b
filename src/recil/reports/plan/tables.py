"""Builds a plan's tables, which the terminal and the page share."""

from collections.abc import Callable

import numpy as np

from recil.reports.compare.wording import format_task_numbers
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.wording import (
    best_schedules,
    format_accuracy,
    format_average_accuracy,
    format_cost,
    format_lowest_accuracy,
    format_saving,
)
from recil.reports.tables import Table

_MAX_FRONT_ROWS = 12


def best_schedules_table(plan: RetrainingPlan) -> Table:
    """Return a table with a column for the best rule, and one for the best exact schedule."""
    cell_by_row: dict[str, Callable[[Retraining], str]] = {
        "Setting": lambda schedule: schedule.label,
        "--joint-update": lambda schedule: str(schedule.rule),
        "Retrains at tasks": lambda schedule: ", ".join(map(str, schedule.updates)) or "none",
        "Lowest accuracy": format_lowest_accuracy,
        "Average accuracy": format_average_accuracy,
        _cost_heading(plan): lambda schedule: format_cost(plan, schedule),
        "Against retraining at every task": lambda schedule: format_saving(plan, schedule),
        "Tasks measured, not forecast": _measured_tasks,
    }
    schedules = best_schedules(plan)
    rows = []
    for heading, cell_of in cell_by_row.items():
        cells = [cell_of(schedule) for schedule in schedules.values()]
        rows.append([heading, *cells])
    return Table(["", *schedules], rows)


def tasks_table(plan: RetrainingPlan) -> Table:
    """Return a table of the best schedules' accuracy, with a row for each task."""
    schedules = best_schedules(plan)
    rows = []
    for task in range(plan.segments[0].task_count):
        row = [str(task)]
        for schedule in schedules.values():
            accuracy = format_accuracy(schedule, task)
            row.append(f"retrain, {accuracy}" if task in schedule.updates else accuracy)
        rows.append(row)
    return Table(["Task", *schedules], rows)


def front_table(plan: RetrainingPlan) -> Table:
    """Return a table of the Pareto front, with evenly spaced rows of it if it is long."""
    evenly_spaced = np.linspace(0, len(plan.front) - 1, _MAX_FRONT_ROWS).round().astype(int)
    schedules = [plan.front[index] for index in np.unique(evenly_spaced)]
    rows = [
        [
            schedule.label,
            format_task_numbers(schedule.updates),
            format_lowest_accuracy(schedule),
            format_average_accuracy(schedule),
            format_cost(plan, schedule),
        ]
        for schedule in schedules
    ]
    return Table(["Setting", "Retrains at", "Lowest", "Average", _cost_heading(plan)], rows)


def _measured_tasks(schedule: Retraining) -> str:
    return f"{sum(schedule.is_measured)} of {len(schedule.starts)}"


def _cost_heading(plan: RetrainingPlan) -> str:
    title = plan.cost.title
    return title[0].upper() + title[1:]  # `capitalize` would turn "FLOPs" into "Flops"
