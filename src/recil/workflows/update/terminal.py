"""Prints the models that a run has kept."""

from recil import metric
from recil.runs.changes_in_words import task_in_words
from recil.runs.folder import Run
from recil.runs.headline import in_brief, leading_key
from recil.support.console import print_table
from recil.support.tables import Table
from recil.workflows.update.rollback import kept_models


def print_versions(run: Run) -> None:
    kept = {task.task: task for task in (*kept_models(run), run.results.deployed_task) if task}
    rows = [
        [
            str(number),
            "deployed" if number == run.results.deployed else "held back" * task.held_back,
            f"{task.started.astimezone():%Y-%m-%d %H:%M}",
            f"{task.metrics[metric.DATA_CLASSES]:.0f}",
            in_brief(task, leading_key(task)),
            task_in_words(task),
        ]
        for number, task in sorted(kept.items())
    ]
    print_table(
        Table(["task", "", "learned", "classes", "accuracy", "changes"], rows), text_columns=6
    )
