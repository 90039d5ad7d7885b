"""Prints a run: its summary and what to do next, its kept models, or its forecast."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from recil import metric
from recil.energy.sources import describe_source
from recil.host import is_on_host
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
from recil.runs.results import InferenceRecord, Results, TaskRecord, TriedModel
from recil.runs.summary import average_accuracy
from recil.runs.versions import kept_models
from recil.units import (
    ENERGY_UNITS,
    JOULES_PER_KWH,
    TIME_UNITS,
    column_formatter,
    duration,
    energy,
    flops,
    joules,
    mass,
    percent,
)

_WEAKEST_CLASSES = 3
_GOOD_ENOUGH_PERCENT = 95


Row = tuple[str, str]  # a label and its value


def print_outcome(outcome: Run | Forecast) -> None:
    """Print what a command has returned: a run or, after a dry run, its forecast."""
    if isinstance(outcome, Forecast):
        print_forecast(outcome)
    else:
        print_run(outcome)


# A run's summary


def print_run(run: Run) -> None:
    """Print the run's summary, and where to find the rest."""
    results = run.results
    last = results.tasks[-1]
    say(f"\n{results.title}")
    print_table(_summary_table(results), text_columns=2)

    lines = headline(last) + _weakest_classes(last)
    lines += refusal_in_words(last, is_on_validation=not results.typed_settings.threshold_photos)
    say("\n".join(lines))
    _print_how_to_certify(run)

    say(f"The run folder, with results.json, the model and the plots: {run.folder}")
    print_store(run)


def print_tracked_run(run: Run) -> None:
    """Print the summary of a run that has at least one task, and where to find the rest."""
    say(f"\n{run.results.title}")
    print_table(_summary_table(run.results), text_columns=2)
    say(f"The run folder, with results.json and the plots: {run.folder}")
    print_store(run)


def print_store(run: Run) -> None:
    """Print how to see the run in MLflow, if it is published."""
    if not run.results.mlflow:
        return
    store = run.results.mlflow["tracking_uri"]
    if store.startswith("http"):
        say(f"See it in MLflow: {store}")
    elif not is_on_host(Path.cwd()):  # the container does not know the store's path on the host
        say("See it in MLflow: mlflow ui")
    else:
        say(f"See it in MLflow: mlflow ui --backend-store-uri {shlex.quote(store)}")


def _summary_table(results: Results) -> Table:
    rows = [
        ("Tasks", f"{len(results.tasks)} of {len(results.increments)}, {results.status}"),
        *_accuracy_rows(results),
        *_energy_rows(results),
        *_prediction_rows(results),
        ("Training time", duration(results.summary[metric.SUMMARY_TIME_TRAIN_S])),
    ]
    if not results.is_tracked:
        rows.append(("Training work", flops(results.summary[metric.SUMMARY_FLOPS_TRAIN])))
        rows.append(("Model", _model_in_words(results.tasks[-1])))
    return Table(["", ""], rows)


def _accuracy_rows(results: Results) -> Iterator[Row]:
    last = results.tasks[-1]
    average_percent = results.summary.get(metric.SUMMARY_ACCURACY_AVG)
    for key, name in ((metric.ACCURACY_TEST, "test accuracy"), (metric.ACCURACY_TOP1, "accuracy")):
        if key in last.metrics:
            yield f"Last {name}", in_brief(last, key)
        average = average_accuracy(results.tasks, key)
        if average and len(results.tasks) > 1:
            caveat = ", maybe too high" if why_too_high(last, key) else ""
            yield f"Average {name}", f"{percent(average.accuracy)} ({average.span}){caveat}"
        elif results.is_tracked and key == metric.ACCURACY_TOP1 and average_percent is not None:
            yield f"Average {name}", percent(average_percent)
    if metric.SUMMARY_FORGETTING in results.summary:
        yield "Forgetting", f"{results.summary[metric.SUMMARY_FORGETTING]:.1f} points"


def _energy_rows(results: Results) -> Iterator[Row]:
    summary = results.summary
    source = _source_note(results)
    if results.energy_source and (training := net_energy.of_tasks(results.tasks)):
        yield "Net energy of training", f"{training}{source}"
    if results.carbon and metric.SUMMARY_CO2_G in summary:
        yield "Its CO₂", f"{mass(summary[metric.SUMMARY_CO2_G])}, at {results.carbon}"
    if whole_job := net_energy.of_jobs(results):
        yield "Net energy of the whole job", f"{whole_job}{source}"
    if metric.SUMMARY_ENERGY_GROSS_KWH in summary:
        yield "Gross energy of training", energy(summary[metric.SUMMARY_ENERGY_GROSS_KWH]) + source
    if lost := net_energy.of_lost_work(results):
        yield "Net energy lost or undone", f"{lost}{source}"


def _prediction_rows(results: Results) -> Iterator[Row]:
    if figure := _prediction_energy(results, results.inference):
        yield "Net energy of a prediction", figure

    station = results.station
    at_rate = f" at {station.images / station.seconds:.2g} a second" if station else ""
    if figure := _prediction_energy(results, station):
        yield f"Net energy of a prediction{at_rate}", figure
    if cpu_ms := results.summary.get(metric.SUMMARY_STATION_CPU_MS):
        yield f"CPU time of a prediction{at_rate}", f"{cpu_ms:.1f} ms, with decoding"


def _prediction_energy(results: Results, window: InferenceRecord | None) -> str | None:
    net = net_energy.of_last_model(results, window)
    if net is None:
        return None
    figure = TOO_SMALL if net.is_too_small else joules(net.kwh * JOULES_PER_KWH)
    return figure + _source_note(results)


def _source_note(results: Results) -> str:
    """Return the note that follows an energy figure, and says what it covers."""
    return f" ({describe_source(results.energy_source)})" if results.energy_source else ""


def _model_in_words(task: TaskRecord) -> str:
    size_mb = task.metrics.get(metric.MODEL_ONNX_MB)
    text = "not exported" if size_mb is None else f"{size_mb:.1f} MB in {task.precision}"
    if metric.FLOPS_INFERENCE in task.metrics:
        text += f", {flops(task.metrics[metric.FLOPS_INFERENCE])} an image"
    return text


def _weakest_classes(task: TaskRecord) -> list[str]:
    """Return a line that names the weakest classes, or none if no class has a mistake."""
    ranked = worst_first(task.test_accuracy_by_class or task.accuracy_by_class)
    weakest = list(ranked.items())[:_WEAKEST_CLASSES]
    named = [f"{name} {accuracy.brief()}" for name, accuracy in weakest if accuracy.accuracy < 100]
    return [f"Its weakest classes: {'; '.join(named)}"] if named else []


def _print_how_to_certify(run: Run) -> None:
    """Print the command that certifies the model's error threshold, if that is only estimated."""
    last = run.results.tasks[-1]
    threshold = last.error_threshold
    if threshold is None or threshold.is_certified or not last.is_deployable:
        return
    sentences = []
    if not threshold.meets_target:
        sentences.append("So EVERY answer is `unsure` for now.")
        if last.misfiled:
            sentences.append("Misfiled photos count as wrong answers, so move those first.")
    folder = shlex.quote(str(run.folder))
    command = f"recil evaluate {folder} PHOTOS --max-error {threshold.max_error:g} --refit"
    sentences.append(f"To certify the limit on labelled photos from another day: {command}")
    say(" ".join(sentences))


# What to do with a model


def print_model(run: Run) -> None:
    """Print how to improve the model that `recil learn` made, and the commands to run next."""
    say("")
    print_photo_advice(run)
    if run.results.tried:
        _print_tried_models(run.results)
    _print_how_to_improve(run.results)
    if run.results.tasks[-1].is_deployable:
        _print_how_to_use(run)
    else:
        say("It could not be exported, for the reason above. Try another --backbone.")


def print_photo_advice(run: Run) -> None:
    """Print which photos seem misfiled, and which to take next."""
    for line in photo_lists_in_words(run):
        say(line)


def _print_tried_models(results: Results) -> None:
    headings = ["Model", "", "Accuracy", "A prediction", f"Its net energy{_source_note(results)}"]
    rows = [_tried_model_row(model) for model in results.tried]
    print_table(Table(headings, rows), text_columns=2)


def _tried_model_row(model: TriedModel) -> list[str]:
    variant = "tuned" if model.is_tuned else f"pooling={model.pooling}"
    return [
        f"{model.backbone}, {model.image_size} px, {variant}",
        "chosen" if model.is_chosen else "",
        percent(model.accuracy),
        f"{model.latency_ms:.1f} ms" if model.latency_ms else "unknown",
        joules(model.inference_j) if model.inference_j else "unknown",
    ]


def _print_how_to_improve(results: Results) -> None:
    settings = results.typed_settings
    last = results.tasks[-1]
    if settings.validation == "cross" and results.kind == "experiment":
        say("This method cannot cross-validate, so it has not learned the validation photos.")
    if not settings.pretrained:
        say("To do better, use a pretrained backbone: leave out --profile quick.")
    elif last.metrics[leading_key(last)] < _GOOD_ENOUGH_PERCENT:
        say("docs/learn.md has further ways to do better.")


def _print_how_to_use(run: Run) -> None:
    last = run.results.tasks[-1]
    folder = shlex.quote(str(run.folder))
    if not last.error_threshold:
        command = f"recil evaluate {folder} ANOTHER_DAY --max-error 5 --refit"
        say(f"It has no limit on its wrong answers yet. To certify one: {command}")
    say(f"The model is {run.folder / MODEL}")
    latency_ms = last.metrics[metric.MODEL_LATENCY_MS]
    say(f"A prediction takes {latency_ms:.1f} ms on one core of this machine.")
    say(f"\nTo classify photos:          recil predict {folder} PHOTOS")
    say(f"To score it on new photos:   recil evaluate {folder} LABELLED_PHOTOS")
    say(f"To see what it confuses:     recil explain {folder}")
    say(f"To learn what has changed:   recil update {folder}")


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
