"""Prints a finished run, or its forecast."""

import shlex
from collections.abc import Callable

from recil import metric
from recil.data.sources import open_source
from recil.energy.sources import SOURCE_MEANINGS
from recil.experiment.forecast.forecast import Forecast
from recil.runs.folder import MODEL, Run
from recil.runs.results import Results
from recil.runs.split_file import load_split
from recil.support.console import print_table, say
from recil.support.logs import log
from recil.support.tables import Table
from recil.support.units import counted, duration, energy, flops, joules, percent

_SUMMARY_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    metric.SUMMARY_ACCURACY_AVG: ("Average accuracy", percent),
    metric.SUMMARY_ACCURACY_LAST: ("Last accuracy", percent),
    metric.SUMMARY_FORGETTING: ("Forgetting", lambda points: f"{points:.1f} points"),
    metric.SUMMARY_ENERGY_NET_KWH: ("Net energy", energy),
    metric.SUMMARY_ENERGY_GROSS_KWH: ("Gross energy", energy),
    metric.SUMMARY_ENERGY_LOST_KWH: ("Net energy lost or undone", energy),
    metric.SUMMARY_INFERENCE_J: ("Net energy of a prediction", joules),
    metric.SUMMARY_TIME_TRAIN_S: ("Training time", duration),
    metric.SUMMARY_FLOPS_TRAIN: ("Training work", flops),
}
_GOOD_ENOUGH_PERCENT = 95


def print_outcome(outcome: Run | Forecast) -> None:
    if isinstance(outcome, Forecast):
        print_forecast(outcome)
    else:
        print_run(outcome)


def print_run(run: Run) -> None:
    """Print the run's summary, and where to find the rest."""
    results = run.results
    say(f"\n{results.title}")
    print_table(_summary_table(results), text_columns=2)
    say(f"The run folder, with results.json, the model and the plots: {run.folder}")
    print_store(run)


def print_store(run: Run) -> None:
    """Print how to see the run in MLflow, if it is published."""
    if run.results.mlflow:
        store = run.results.mlflow["tracking_uri"]
        if store.startswith("http"):
            say(f"See it in MLflow: {store}")
        else:
            say(f"See it in MLflow: mlflow ui --backend-store-uri {shlex.quote(store)}")


def print_model(run: Run) -> None:
    """Print the accuracy of the model that `recil learn` made, and the commands to run next."""
    metrics, folder = run.results.tasks[-1].metrics, shlex.quote(str(run.folder))
    accuracy, classes = metrics[metric.ACCURACY_TOP1], int(metrics[metric.DATA_CLASSES])
    photos = len(load_split(run, open_source(run.results.recipe.data)).val)
    say(
        f"\nThe model knows {counted(classes, 'class', 'classes')}, and names {percent(accuracy)} "
        f"of {counted(photos, 'validation photo')} correctly."
    )
    say("Those were not used for training. Photos from another day or camera can score lower.")
    if not run.results.recipe.pretrained:
        say("To do better, use a pretrained backbone: leave out --profile quick.")
    elif accuracy < _GOOD_ENOUGH_PERCENT:
        say("To do better, add photos of the classes that it confuses, or see docs/learn.md.")
    if not run.results.tasks[-1].is_deployable:
        say("It could not be exported, for the reason above. Try another --backbone.")
        return
    say(f"The model is {run.folder / MODEL}")
    say(f"A prediction takes {metrics[metric.MODEL_LATENCY_MS]:.1f} ms on this machine.")
    say(f"\nTo classify photos:          recil predict {folder} PHOTOS")
    say(f"To see what it confuses:     recil explain {folder}")
    say(f"To learn new class folders:  recil update {folder}")


def _summary_table(results: Results) -> Table:
    rows = [["Tasks", f"{len(results.tasks)} of {len(results.increments)}, {results.status}"]]
    source = results.energy_source
    for key, (label, spell) in _SUMMARY_ROWS.items():
        if key in results.summary:
            is_energy = spell in (energy, joules)
            meaning = f" ({SOURCE_MEANINGS[source]})" if source and is_energy else ""
            rows.append([label, spell(results.summary[key]) + meaning])
    last = results.tasks[-1].metrics
    size_mb = last.get(metric.MODEL_ONNX_MB)
    model = "not exported" if size_mb is None else f"{size_mb:.1f} MB"
    if metric.FLOPS_INFERENCE in last:
        model += f", {flops(last[metric.FLOPS_INFERENCE])} an image"
    return Table(["", ""], [*rows, ["Model", model]])


def print_forecast(forecast: Forecast) -> None:
    rows = [
        [
            f"joint {task.task}" if task.is_joint else str(task.task),
            str(task.classes),
            duration(task.train_s),
            duration(task.overhead_s),
            "unknown" if (kwh := forecast.net_kwh(task.train_s)) is None else energy(kwh),
            _gigabytes(task.memory_bytes),
            _gigabytes(task.disk_bytes),
        ]
        for task in forecast.tasks
    ]
    headings = ("task", "classes", "training", "overhead", "net energy", "memory", "disk")
    say("\nA forecast, from a few real steps. Nothing has been trained.")
    print_table(Table(headings, rows), text_columns=0)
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
        log.warning(caveat)


def _gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.2f} GB"
