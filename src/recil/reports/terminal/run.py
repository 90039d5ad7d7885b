"""Prints a finished run, or its forecast."""

import shlex
from collections.abc import Callable, Iterator

from recil import metric
from recil.energy.sources import meaning_of
from recil.logs import log
from recil.reports.photo_lists import photo_lists_in_words
from recil.reports.tables import Table
from recil.reports.terminal.console import print_table, say
from recil.reports.wording import (
    headline,
    in_brief,
    leading_key,
    refusal_in_words,
    task_in_words,
    why_too_high,
)
from recil.runs import net_energy
from recil.runs.answers import worst_first
from recil.runs.folder import MODEL, Run
from recil.runs.forecast import Forecast
from recil.runs.net_energy import TOO_SMALL
from recil.runs.results import Results, TaskRecord
from recil.runs.summary import average_accuracy
from recil.runs.versions import kept_models
from recil.units import ENERGY_UNITS, TIME_UNITS, duration, energy, flops, joules, one_unit, percent

_WEAKEST_CLASSES = 3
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
    last = results.tasks[-1]
    say(
        "\n".join(
            _verdict(last) + refusal_in_words(last, not results.typed_settings.threshold_photos)
        )
    )
    if (promise := last.error_threshold) and last.is_deployable and not promise.is_certified:
        options = "PHOTOS", "--max-error", f"{promise.max_error:g}", "--refit"
        command = shlex.join(["recil", "evaluate", str(run.folder), *options])
        lead = "" if promise.is_kept else "So EVERY answer is `unsure` for now. "
        if last.misfiled and not promise.is_kept:
            lead += "Misfiled photos count as wrong answers, so move those first. "
        say(f"{lead}To certify the limit on labelled photos from another day: {command}")
    say(f"The run folder, with results.json, the model and the plots: {run.folder}")
    print_store(run)


def print_photo_advice(run: Run) -> None:
    """Print which photos seem misfiled, and which to take next."""
    for line in photo_lists_in_words(run):
        say(line)


def print_store(run: Run) -> None:
    """Print how to see the run in MLflow, if it is published."""
    if run.results.mlflow:
        store = run.results.mlflow["tracking_uri"]
        if store.startswith("http"):
            say(f"See it in MLflow: {store}")
        else:
            say(f"See it in MLflow: mlflow ui --backend-store-uri {shlex.quote(store)}")


def print_model(run: Run) -> None:
    """Print how to improve the model that `recil learn` made, and the commands to run next."""
    metrics, folder = run.results.tasks[-1].metrics, shlex.quote(str(run.folder))
    accuracy = metrics[leading_key(run.results.tasks[-1])]
    say("")
    print_photo_advice(run)
    if run.results.tried:
        _print_tried(run.results)
    if run.results.typed_settings.validation == "cross" and run.results.kind == "experiment":
        say("This method cannot cross-validate, so it has not learned the validation photos.")
    if not run.results.typed_settings.pretrained:
        say("To do better, use a pretrained backbone: leave out --profile quick.")
    elif accuracy < _GOOD_ENOUGH_PERCENT:
        say("docs/learn.md has further ways to do better.")
    if not run.results.tasks[-1].is_deployable:
        say("It could not be exported, for the reason above. Try another --backbone.")
        return
    if not run.results.tasks[-1].error_threshold:
        certifying = f"recil evaluate {folder} ANOTHER_DAY --max-error 5 --refit"
        say(f"It has no limit on its wrong answers yet. To certify one: {certifying}")
    say(f"The model is {run.folder / MODEL}")
    say(
        f"A prediction takes {metrics[metric.MODEL_LATENCY_MS]:.1f} ms on one core of this machine."
    )
    say(f"\nTo classify photos:          recil predict {folder} PHOTOS")
    say(f"To score it on new photos:   recil evaluate {folder} LABELLED_PHOTOS")
    say(f"To see what it confuses:     recil explain {folder}")
    say(f"To learn what has changed:   recil update {folder}")


def _print_tried(results: Results) -> None:
    rows = [
        [
            f"{one.backbone}, {one.image_size} px, "
            + ("tuned" if one.is_tuned else f"pooling={one.pooling}"),
            "chosen" * one.is_chosen,
            percent(one.accuracy),
            f"{one.latency_ms:.1f} ms" if one.latency_ms else "unknown",
            joules(one.inference_j) if one.inference_j else "unknown",
        ]
        for one in results.tried
    ]
    source = f" ({meaning_of(results.energy_source)})" if results.energy_source else ""
    headings = ["Model", "", "Accuracy", "A prediction", f"Its net energy{source}"]
    print_table(Table(headings, rows), text_columns=2)


def _verdict(task: TaskRecord) -> list[str]:
    weakest = list(worst_first(task.test_accuracy_by_class or task.accuracy_by_class).items())
    named = [
        f"{name} {one.brief()}" for name, one in weakest[:_WEAKEST_CLASSES] if one.accuracy < 100
    ]
    return headline(task) + ([f"Its weakest classes: {'; '.join(named)}"] if named else [])


def _summary_table(results: Results) -> Table:
    last = results.tasks[-1].metrics
    size_mb = last.get(metric.MODEL_ONNX_MB)
    model = (
        "not exported" if size_mb is None else f"{size_mb:.1f} MB in {results.tasks[-1].precision}"
    )
    if metric.FLOPS_INFERENCE in last:
        model += f", {flops(last[metric.FLOPS_INFERENCE])} an image"
    rows = [
        ("Tasks", f"{len(results.tasks)} of {len(results.increments)}, {results.status}"),
        *_accuracy_rows(results),
        *_energy_rows(results),
        ("Training time", duration(results.summary[metric.SUMMARY_TIME_TRAIN_S])),
        ("Training work", flops(results.summary[metric.SUMMARY_FLOPS_TRAIN])),
        ("Model", model),
    ]
    return Table(["", ""], rows)


def _accuracy_rows(results: Results) -> Iterator[tuple[str, str]]:
    last = results.tasks[-1]
    for key, name in ((metric.ACCURACY_TEST, "test accuracy"), (metric.ACCURACY_TOP1, "accuracy")):
        if key in last.metrics:
            yield f"Last {name}", in_brief(last, key)
        if len(results.tasks) > 1 and (average := average_accuracy(results.tasks, key)):
            bound = ", maybe too high" if why_too_high(last, key) else ""
            yield f"Average {name}", f"{percent(average.accuracy)} ({average.span}){bound}"
    if (forgetting := results.summary.get(metric.SUMMARY_FORGETTING)) is not None:
        yield "Forgetting", f"{forgetting:.1f} points"


def _energy_rows(results: Results) -> Iterator[tuple[str, str]]:
    summary, source = results.summary, results.energy_source
    meaning = f" ({meaning_of(source)})" if source else ""
    if metric.SUMMARY_ENERGY_NET_KWH in summary:
        yield "Net energy of training", f"{net_energy.of_tasks(results.tasks)}{meaning}"
    if job := net_energy.of_jobs(results):
        yield "Net energy of the whole job", f"{job}{meaning}"
    if metric.SUMMARY_ENERGY_GROSS_KWH in summary:
        yield "Gross energy of training", energy(summary[metric.SUMMARY_ENERGY_GROSS_KWH]) + meaning
    if (lost_kwh := summary.get(metric.SUMMARY_ENERGY_LOST_KWH)) is not None:
        yield "Net energy lost or undone", (energy(lost_kwh) if lost_kwh else TOO_SMALL) + meaning
    yield from _use_rows(results, meaning)


def _use_rows(results: Results, meaning: str) -> Iterator[tuple[str, str]]:
    summary, station = results.summary, results.station
    at_rate = f" at {station.images / station.seconds:.2g} a second" if station else ""
    for key, window, when in (
        (metric.SUMMARY_INFERENCE_J, results.inference, ""),
        (metric.SUMMARY_STATION_J, station, at_rate),
    ):
        if (use := net_energy.of_a_prediction(window)) and key in summary:
            figure = TOO_SMALL if use.is_too_small else joules(summary[key])
            yield f"Net energy of a prediction{when}", figure + meaning
    if cpu_ms := summary.get(metric.SUMMARY_STATION_CPU_MS):
        yield f"CPU time of a prediction{at_rate}", f"{cpu_ms:.1f} ms, with decoding"


def print_forecast(forecast: Forecast) -> None:
    tasks = forecast.tasks
    in_time = one_unit(
        [part for task in tasks for part in (task.train_s, task.overhead_s)], TIME_UNITS
    )
    in_energy = one_unit([forecast.net_kwh(task.train_s) or 0 for task in tasks], ENERGY_UNITS)

    def net(train_s: float, spell: Callable[[float], str]) -> str:
        if (kwh := forecast.net_kwh(train_s)) is None:
            return "unknown"
        return TOO_SMALL if forecast.is_too_small_to_measure else spell(kwh)

    rows = [
        [
            f"joint {task.task}" if task.is_joint else str(task.task),
            str(task.classes),
            in_time(task.train_s),
            in_time(task.overhead_s),
            net(task.train_s, in_energy),
            _gigabytes(task.memory_bytes),
            _gigabytes(task.disk_bytes),
        ]
        for task in tasks
    ]
    headings = ("task", "classes", "training", "overhead", "net energy", "memory", "disk")
    say("\nA forecast, from a few real steps. Nothing has been trained.")
    print_table(Table(headings, rows), text_columns=0)
    say(
        f"Time: {duration(forecast.total_s)}, of which {duration(forecast.train_s)} is training "
        f"and {duration(forecast.baseline_s)} the idle baseline"
    )
    if forecast.energy_source and forecast.net_kwh(forecast.train_s) is not None:
        say(
            f"Net energy: {net(forecast.train_s, energy)}, from {forecast.load_w:.1f} W "
            f"under load and {forecast.idle_w:.1f} W idle ({meaning_of(forecast.energy_source)})"
        )
    memory = _gigabytes(max(task.memory_bytes for task in forecast.tasks))
    disk = _gigabytes(forecast.disk_bytes)
    say(f"At most {memory} of {forecast.memory_kind}, and {disk} of disk besides decoded photos")
    for caveat in forecast.caveats:
        log.warning(caveat)


def _gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.2f} GB"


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
