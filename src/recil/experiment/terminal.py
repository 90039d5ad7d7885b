"""What is printed about a run: a line for each task, and the closing table."""

import shlex
from collections import defaultdict
from collections.abc import Callable

from rich.table import Table

from recil.energy.sources import SOURCE_MEANINGS
from recil.runs.context_matrix import ContextMatrix
from recil.runs.folder import Run
from recil.runs.forecast import Forecast
from recil.runs.results import Results, TaskRecord
from recil.terminal.console import console, say, table_lines, warn
from recil.units import duration, energy, flops, joules, percent

_SUMMARY_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "summary/accuracy_avg": ("Average accuracy", percent),
    "summary/accuracy_last": ("Last accuracy", percent),
    "summary/forgetting": ("Forgetting", lambda points: f"{points:.1f} points"),
    "summary/energy_net_kwh": ("Net energy", energy),
    "summary/energy_gross_kwh": ("Gross energy", energy),
    "summary/energy_lost_kwh": ("Lost or undone, net", energy),
    "summary/inference_j": ("Net energy of a prediction", joules),
    "summary/time_train_s": ("Training time", duration),
    "summary/flops_train": ("Training work", flops),
}


def task_line(record: TaskRecord) -> str:
    metrics = record.metrics
    parts = [
        f"Task {record.task:>2}{' joint' if record.kind == 'joint' else '':6}",
        f"{metrics['data/classes']:3.0f} classes",
        f"top-1 {metrics['accuracy/top1']:5.1f}%"
        if "accuracy/top1" in metrics
        else f"top-1 unknown ({percent(metrics['accuracy/partial'])} on the classes with photos)",
        f"{duration(metrics['time/train_s']):>8}",
    ]
    if record.energy and "energy/net_kwh" in metrics:
        parts.append(f"{energy(metrics['energy/net_kwh']):>10} net, {record.energy.source}")
    elif record.energy:
        parts.append("no energy figure")
    return "  ".join(parts)


def print_closing(run: Run) -> None:
    results = run.results
    if results.tasks:
        say(f"\n{results.title}")
        console.print(_summary_table(results))
    flagged = defaultdict(list)
    for task in results.tasks:
        for flag in task.flags:
            flagged[flag].append(str(task.task))
    for flag, tasks in flagged.items():
        warn(f"{flag} (task {', '.join(tasks)})")
    _print_diagnosis(results)
    for flag in results.inference.flags if results.inference else []:
        warn(f"{flag} (the predictions' window)")
    say(f"The run folder, with results.json, the model and the plots: {run.folder}")
    if not results.is_complete:
        say(f"To go on from task {len(results.tasks)}: recil resume {shlex.quote(str(run.folder))}")
    if results.mlflow:
        store = results.mlflow["tracking_uri"]
        if store.startswith("http"):
            say(f"Compare runs at {store}")
        else:
            say(f"Compare runs with: mlflow ui --backend-store-uri {shlex.quote(store)}")


def _print_diagnosis(results: Results) -> None:
    """Print each symptom once, with the figures of the last task that showed it."""
    showing = defaultdict(list)
    for task in results.tasks:
        for symptom in task.diagnosis:
            showing[symptom].append(task)
    for symptom, (*earlier, last) in showing.items():
        others = ", ".join(str(task.task) for task in earlier)
        also = f" (and likewise {others})" if earlier else ""
        warn(f"task {last.task}{also}: {last.diagnosis[symptom]}")


def print_context_matrix(matrix: ContextMatrix) -> None:
    table = Table("trained on", *matrix.contexts, "net energy", box=table_lines())
    for context, run in matrix.runs.items():
        net_kwh = run.results.summary.get("summary/energy_net_kwh")
        cost = "unknown" if net_kwh is None else f"{energy(net_kwh)}, {run.results.energy_source}"
        table.add_row(context, *map(percent, matrix.row(context)), cost)
    say(f"\n{matrix.title}: top-1 accuracy on each context")
    console.print(table)
    say(f"The table as CSV, its heat map and the runs: {matrix.folder}")


def print_forecast(forecast: Forecast) -> None:
    table = Table(box=table_lines())
    for heading in ("task", "classes", "training", "overhead", "net energy", "memory", "disk"):
        table.add_column(heading, justify="right")
    for task in forecast.tasks:
        net_kwh = forecast.net_kwh(task.train_s)
        table.add_row(
            f"{'joint ' * task.is_joint}{task.task}",
            str(task.classes),
            duration(task.train_s),
            duration(task.overhead_s),
            "unknown" if net_kwh is None else energy(net_kwh),
            _gigabytes(task.memory_bytes),
            _gigabytes(task.disk_bytes),
        )
    say("\nA forecast, from a few real steps. Nothing has been trained.")
    console.print(table)
    say(
        f"Time: {duration(forecast.total_s)}, of which {duration(forecast.train_s)} is training "
        f"and {duration(forecast.baseline_s)} the idle baseline"
    )
    if forecast.energy_source and (net_kwh := forecast.net_kwh(forecast.train_s)) is not None:
        say(
            f"Energy: {energy(net_kwh)} net, from {forecast.load_w:.1f} W under load and "
            f"{forecast.idle_w:.1f} W idle ({SOURCE_MEANINGS[forecast.energy_source]})"
        )
    memory = _gigabytes(max(task.memory_bytes for task in forecast.tasks))
    disk = _gigabytes(max(task.disk_bytes for task in forecast.tasks))
    say(f"At most {memory} of {forecast.memory_kind}, and {disk} of disk besides decoded photos")
    for caveat in forecast.caveats:
        warn(caveat)


def _gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.2f} GB"


def _summary_table(results: Results) -> Table:
    table = Table(box=table_lines(), show_header=False)
    table.add_row("Tasks", f"{len(results.tasks)} of {len(results.increments)}, {results.status}")
    source = results.energy_source
    for key, (label, spell) in _SUMMARY_ROWS.items():
        if key in results.summary:
            is_energy = spell in (energy, joules)
            meaning = f" ({SOURCE_MEANINGS[source]})" if source and is_energy else ""
            table.add_row(label, spell(results.summary[key]) + meaning)
    last = results.tasks[-1].metrics
    size = f"{last['model/onnx_mb']:.1f} MB" if "model/onnx_mb" in last else "not exported"
    work = f", {flops(last['flops/inference'])} an image" if "flops/inference" in last else ""
    table.add_row("Model", size + work)
    return table
