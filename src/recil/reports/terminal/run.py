"""Prints a run: its summary and what to do next, its kept models, or its forecast."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from recil import metric
from recil.energy.sources import describe_source
from recil.host import is_on_host
from recil.logs import log
from recil.reports.photo_lists import photo_lists_in_words
from recil.reports.run_summary import summary_table
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.reports.wording import (
    accuracy_doubts,
    in_brief,
    leading_key,
    task_in_words,
)
from recil.runs.error_threshold import describe_error_thresholds
from recil.runs.folder import Run
from recil.runs.forecast import Forecast
from recil.runs.link import CHARTS, UI_PORT
from recil.runs.net_energy import TOO_SMALL
from recil.runs.results import Results
from recil.runs.versions import kept_models
from recil.units import (
    ENERGY_UNITS,
    TIME_UNITS,
    column_formatter,
    counted,
    duration,
    energy,
)

_GOOD_ENOUGH_PERCENT = 95


# A run's result: about ten lines, of which the last is the one thing to do next


def print_outcome(outcome: Run | Forecast) -> None:
    """Print what a command has returned: a run or, after a dry run, its forecast."""
    if isinstance(outcome, Forecast):
        print_forecast(outcome)
    else:
        print_run(outcome)


def print_run(run: Run) -> None:
    """Print the result of a run that has at least one task, and how to compare it."""
    _print_result(run)
    if step := _how_to_certify(run):
        say(step)
    else:
        print_store(run)


def print_model(run: Run) -> None:
    """Print the result of `learn` or `update`, with advice on the photos and on the model."""
    results = run.results
    _print_result(run)
    for line in photo_lists_in_words(run) + _how_to_improve(results):
        say(line)

    last = results.tasks[-1]
    folder = shlex.quote(str(run.folder))
    if last.held_back:
        return  # the gate's message has said what to do
    if not last.is_deployable:
        say("It could not be exported, for the reason above. Try another --backbone.")
    elif not last.error_threshold:
        command = f"recil evaluate {folder} ANOTHER_DAY --max-error 5 --refit"
        say(f"Next, limit its wrong answers, with labelled photos from another day: {command}")
    else:
        say(_how_to_certify(run) or f"Next, classify photos: recil predict {folder} PHOTOS")


def print_store(run: Run) -> None:
    """Print how to compare the run with others in MLflow, if it is published."""
    link = run.results.mlflow
    if not link:
        return
    store = link["tracking_uri"]
    charts = link["route"] + CHARTS if "route" in link else ""
    if store.startswith("http"):
        step = f"{store.rstrip('/')}/{charts}"
    elif "RECIL_CONTAINER" in os.environ:  # the host has MLflow, but may not have recil
        # The container knows the store's path on the host only if it has the user's folder.
        option = f" --backend-store-uri {shlex.quote(store)}" if is_on_host(Path.cwd()) else ""
        step = f"run `mlflow ui{option}`, and open http://127.0.0.1:{UI_PORT}/{charts}"
    else:
        step = f"recil ui {shlex.quote(str(run.folder))}"
    say(f"Next, compare in MLflow: {step}")


def _print_result(run: Run) -> None:
    results = run.results
    last = results.tasks[-1]
    tasks = counted(len(results.tasks), "task")
    if class_count := int(last.metrics.get(metric.DATA_CLASSES, 0)):
        tasks = f"{counted(class_count, 'class', 'classes')} in {tasks}"
    say(f"\n{results.title}: {tasks}, {results.status}")
    summary = summary_table(results)
    print_table(Table(summary.headings, [*summary.rows, ("Folder", str(run.folder))]), 2)
    for line in accuracy_doubts(last):
        say(line)
    if last.error_threshold:
        say(" ".join(describe_error_thresholds([last.error_threshold])))


def _how_to_certify(run: Run) -> str | None:
    """Return the command that certifies the model's error threshold, if that is only estimated."""
    last = run.results.tasks[-1]
    threshold = last.error_threshold
    if threshold is None or threshold.is_certified or not last.is_deployable:
        return None
    sentences = []
    if not threshold.meets_target:
        sentences.append("EVERY answer is `unsure` for now.")
        if last.misfiled:
            sentences.append("Misfiled photos count as wrong answers, so move those first.")
    folder = shlex.quote(str(run.folder))
    command = f"recil evaluate {folder} PHOTOS --max-error {threshold.max_error:g} --refit"
    sentences.append(f"Next, certify the limit on labelled photos from another day: {command}")
    return " ".join(sentences)


def _how_to_improve(results: Results) -> list[str]:
    settings = results.typed_settings
    last = results.tasks[-1]
    if last.by_update:  # this was said when the run was made
        return []
    lines = []
    if settings.validation == "cross" and results.kind == "experiment":
        lines.append("This method cannot cross-validate, so it has not learned all photos.")
    if not settings.pretrained:
        lines.append("To do better, use a pretrained backbone: leave out --profile quick.")
    elif last.metrics[leading_key(last)] < _GOOD_ENOUGH_PERCENT:
        lines.append("docs/learn.md has further ways to do better.")
    return lines


# The kept models


def print_versions(run: Run) -> None:
    """Print the deployed model, and those that a rollback could deploy."""
    numbers = {task.task for task in kept_models(run)}
    if run.results.deployed is not None:
        numbers.add(run.results.deployed)
    rows = [_version_row(run.results, number) for number in sorted(numbers)]
    headings = ["task", "", "learned", "classes", "accuracy", "changes"]
    print_table(Table(headings, rows), text_columns=6)


def _version_row(results: Results, number: int) -> list[str]:
    task = results.tasks[number]
    if number == results.deployed:
        status = "deployed"
    elif task.held_back:
        status = "held back"
    else:
        status = ""
    return [
        str(number),
        status,
        f"{task.started.astimezone():%Y-%m-%d %H:%M}",
        f"{task.metrics[metric.DATA_CLASSES]:.0f}",
        in_brief(task, leading_key(task)),
        task_in_words(task),
    ]


# A dry run


def print_forecast(forecast: Forecast) -> None:
    """Print each task's expected cost, and the totals."""
    say("\nA forecast, from a few real steps. Nothing has been trained.")
    print_table(_forecast_table(forecast), text_columns=0)
    say(
        f"Time: {duration(forecast.total_s)}, of which {duration(forecast.train_s)} is training "
        f"and {duration(forecast.baseline_s)} the idle baseline"
    )
    if forecast.energy_source and forecast.net_kwh(forecast.train_s) is not None:
        total = _forecast_energy(forecast, forecast.train_s, energy)
        say(
            f"Net energy: {total}, from {forecast.load_w:.1f} W under load "
            f"and {forecast.idle_w:.1f} W idle ({describe_source(forecast.energy_source)})"
        )
    memory = _gigabytes(max(task.memory_bytes for task in forecast.tasks))
    disk = _gigabytes(forecast.disk_bytes)
    say(f"At most {memory} of {forecast.memory_kind}, and {disk} of disk besides decoded photos")
    for caveat in forecast.caveats:
        log.warning(caveat)


def _forecast_table(forecast: Forecast) -> Table:
    tasks = forecast.tasks
    durations_s = [seconds for task in tasks for seconds in (task.train_s, task.overhead_s)]
    energies_kwh = [forecast.net_kwh(task.train_s) or 0 for task in tasks]
    format_time = column_formatter(durations_s, TIME_UNITS)
    format_energy = column_formatter(energies_kwh, ENERGY_UNITS)

    headings = ("task", "classes", "training", "overhead", "net energy", "memory", "disk")
    rows = [
        [
            f"joint {task.task}" if task.is_joint else str(task.task),
            str(task.classes),
            format_time(task.train_s),
            format_time(task.overhead_s),
            _forecast_energy(forecast, task.train_s, format_energy),
            _gigabytes(task.memory_bytes),
            _gigabytes(task.disk_bytes),
        ]
        for task in tasks
    ]
    return Table(headings, rows)


def _forecast_energy(forecast: Forecast, train_s: float, format_kwh: Callable[[float], str]) -> str:
    kwh = forecast.net_kwh(train_s)
    if kwh is None:
        return "unknown"
    return TOO_SMALL if forecast.is_too_small_to_measure else format_kwh(kwh)


def _gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.2f} GB"
