"""A run's results in a few rows, for the terminal and for its page in MLflow."""

from collections.abc import Iterator

from recil import metric
from recil.energy.sources import describe_source
from recil.reports.tables import Table
from recil.reports.wording import in_brief, refusal_in_words
from recil.runs import net_energy
from recil.runs.answers import worst_first
from recil.runs.net_energy import TOO_SMALL
from recil.runs.results import InferenceRecord, Results, TaskRecord
from recil.units import (
    JOULES_PER_KWH,
    counted,
    duration,
    energy,
    flops,
    joules,
    mass,
    percent,
    significant,
)

_WEAKEST_CLASSES = 3

_Row = tuple[str, str]  # a label and its value


def summary_table(results: Results) -> Table:
    """Return the accuracy, the costs and the model of a run that has at least one task."""
    rows = [
        *_accuracy_rows(results),
        ("Training", _training_in_words(results)),
        *_energy_rows(results),
        *_model_rows(results),
    ]
    return Table(["", ""], rows)


def details_of(results: Results, task: TaskRecord) -> list[str]:
    """Return the sentences that only a run's page has: on a task's model, and on all flags."""
    sentences = _weakest_classes(task)
    if not results.is_tracked:
        sentences += refusal_in_words(task, not results.typed_settings.threshold_photos)
    if gross_kwh := results.summary.get(metric.SUMMARY_ENERGY_GROSS_KWH):
        sentences.append(f"With the idle power, training took {energy(gross_kwh)}.")
    for flag in dict.fromkeys(flag for task in results.tasks for flag in task.flags):
        numbers = [str(task.task) for task in results.tasks if flag in task.flags]
        sentences.append(f"Flagged in task {', '.join(numbers)}: {flag}")
    return sentences


def source_note(results: Results) -> str:
    """Return the note that follows an energy figure, and says what it covers."""
    return f" ({describe_source(results.energy_source)})" if results.energy_source else ""


def _accuracy_rows(results: Results) -> Iterator[_Row]:
    last = results.tasks[-1]
    summary = results.summary
    validated = "Accuracy, cross-validated" if last.is_cross_validated else "Accuracy"
    for key, average_key, label in (
        (metric.ACCURACY_TEST, metric.SUMMARY_TEST_AVG, "Test accuracy"),
        (metric.ACCURACY_TOP1, metric.SUMMARY_ACCURACY_AVG, validated),
        (metric.ACCURACY_PARTIAL, None, "Accuracy where photos are left"),
    ):
        if key not in last.metrics:
            continue
        text = in_brief(last, key)
        if average_key in summary and len(results.tasks) > 1 and not last.by_update:
            text += f"; {percent(summary[average_key])} on average"
        yield label, text
    if metric.SUMMARY_FORGETTING in summary:
        yield "Forgetting", f"{summary[metric.SUMMARY_FORGETTING]:.1f} points"


def _training_in_words(results: Results) -> str:
    text = duration(results.summary[metric.SUMMARY_TIME_TRAIN_S])
    if metric.SUMMARY_FLOPS_TRAIN in results.summary:
        text += f", {flops(results.summary[metric.SUMMARY_FLOPS_TRAIN])}"
    if doubtful := sum(bool(task.flags or task.diagnosis) for task in results.tasks):
        text += f"; warnings in {counted(doubtful, 'task')}"
    return text


def _energy_rows(results: Results) -> Iterator[_Row]:
    amounts = {
        "training": net_energy.of_tasks(results.tasks) if results.energy_source else None,
        "the whole job": net_energy.of_jobs(results),
        "lost or undone": net_energy.of_lost_work(results),
    }
    if known := [f"{name} {amount}" for name, amount in amounts.items() if amount]:
        yield "Net energy", ", ".join(known) + source_note(results)
    if results.carbon and metric.SUMMARY_CO2_G in results.summary:
        yield "Its CO₂", f"{mass(results.summary[metric.SUMMARY_CO2_G])}, at {results.carbon}"


def _model_rows(results: Results) -> Iterator[_Row]:
    last = results.tasks[-1]
    if size_mb := last.metrics.get(metric.MODEL_ONNX_MB):
        yield "Model", f"{size_mb:.1f} MB" + ("" if results.is_tracked else f" in {last.precision}")
    elif not results.is_tracked:
        yield "Model", "not exported"

    costs = []
    if metric.FLOPS_INFERENCE in last.metrics:
        costs.append(flops(last.metrics[metric.FLOPS_INFERENCE]))
    if metric.MODEL_LATENCY_MS in last.metrics:
        costs.append(f"{significant(last.metrics[metric.MODEL_LATENCY_MS])} ms on one core")
    costs += _prediction_energy(results, results.inference)
    if costs:
        yield "A prediction", ", ".join(costs)
    if metric.MODEL_LATENCY_WORST_MS in last.metrics:
        yield "At worst", _worst_case_in_words(results)

    if station := results.station:
        costs = _prediction_energy(results, station)
        if cpu_ms := results.summary.get(metric.SUMMARY_STATION_CPU_MS):
            costs.insert(0, f"{cpu_ms:.1f} ms of CPU time with decoding")
        if costs:
            yield f"At {station.images / station.seconds:.2g} a second", ", ".join(costs)


def _worst_case_in_words(results: Results) -> str:
    """Return the costs of a photo with a second opinion. Its energy is scaled by the latency."""
    metrics = results.tasks[-1].metrics
    worst_ms = metrics[metric.MODEL_LATENCY_WORST_MS]
    costs = [flops(metrics[metric.FLOPS_INFERENCE_WORST]), f"{significant(worst_ms)} ms"]
    net = net_energy.of_last_model(results, results.inference)
    if net and not net.is_too_small:
        ratio = worst_ms / metrics[metric.MODEL_LATENCY_MS]
        costs.append(f"about {joules(ratio * net.kwh * JOULES_PER_KWH)}")
    share = f"{metrics[metric.MODEL_DOUBTFUL_PERCENT]:.0f}%"
    return f"{', '.join(costs)}, for the {share} of photos that get a second opinion"


def _prediction_energy(results: Results, window: InferenceRecord | None) -> list[str]:
    """Return a prediction's net energy in words, or nothing if it is unknown."""
    net = net_energy.of_last_model(results, window)
    if net is None:
        return []
    figure = TOO_SMALL if net.is_too_small else joules(net.kwh * JOULES_PER_KWH)
    return [f"net energy {figure} ({results.energy_source})"]


def _weakest_classes(task: TaskRecord) -> list[str]:
    """Return a line that names the weakest classes, or none if no class has a mistake."""
    ranked = worst_first(task.test_accuracy_by_class or task.accuracy_by_class)
    weakest = list(ranked.items())[:_WEAKEST_CLASSES]
    named = [f"{name} {accuracy.brief()}" for name, accuracy in weakest if accuracy.accuracy < 100]
    return [f"Its weakest classes: {'; '.join(named)}"] if named else []
