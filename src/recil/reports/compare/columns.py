"""Defines the numbers that are reported of each setting. Pages, terminal and CSV share them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from recil import metric, units
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import ENERGY, FLOPS, TIME
from recil.reports.compare.groups import RunGroup, Spread
from recil.runs import net_energy
from recil.runs.accuracy import Accuracy
from recil.runs.results import Results

# A function that formats a number, or the units of which one is chosen for the whole column.
NumberFormat = Callable[[float], str] | Mapping[str, float]


@dataclass(frozen=True)
class Column:
    """One number for each group, with its headings and its format."""

    csv_name: str
    heading: str
    number_format: NumberFormat
    value: Callable[[RunGroup], Spread | None]
    # Of an accuracy: its interval and its number of photos.
    evidence: Callable[[RunGroup], Accuracy | None] = lambda group: None
    # Of an energy: whether a run's value is within the noise.
    is_too_small: Callable[[Results], bool] = lambda run: False

    def cells(self, groups: Sequence[RunGroup]) -> list[str]:
        """Return the column's text for each group."""
        format_number = self.number_format
        if not callable(format_number):
            means = [value.mean for group in groups if (value := self.value(group))]
            format_number = units.column_formatter(means, format_number)
        return [self._cell(group, format_number) for group in groups]

    def is_within_noise(self, group: RunGroup) -> bool:
        return all(self.is_too_small(run) for run in group.runs)

    def _cell(self, group: RunGroup, format_number: Callable[[float], str]) -> str:
        value = self.value(group)
        if self.is_within_noise(group):
            text = net_energy.TOO_SMALL
        elif value is None:
            text = "–"
        else:
            text = value.as_text(format_number)

        if evidence := self.evidence(group):
            text += f"\n{evidence.span}\n{units.counted(evidence.photos, 'photo')}"
        return text


def columns_by_topic(comparison: Comparison) -> dict[str, list[Column]]:
    """Return the columns of each topic, without those for which no group has a value."""

    def has_values(column: Column) -> bool:
        return any(
            column.value(group) or column.is_within_noise(group) for group in comparison.groups
        )

    topics = {
        "accuracy": _accuracy_columns(comparison),
        "cost": _cost_columns(comparison),
        "model": _model_columns(),
        "joint": _joint_training_columns(comparison),
    }
    return {topic: list(filter(has_values, columns)) for topic, columns in topics.items()}


def all_columns(comparison: Comparison) -> list[Column]:
    return [column for columns in columns_by_topic(comparison).values() for column in columns]


def _accuracy_columns(comparison: Comparison) -> list[Column]:
    def average_and_last(key: str, noun: str, average_key: str, last_key: str) -> list[Column]:
        if comparison.may_be_too_high(key):
            noun += ", maybe too high"
        average = _summary_column(average_key, f"Average {noun}", units.percent)
        last = _summary_column(last_key, f"Last {noun}", units.percent)
        return [
            replace(average, evidence=lambda group: group.average_accuracy(key)),
            replace(last, evidence=lambda group: group.last_accuracy(key)),
        ]

    test_columns = average_and_last(
        metric.ACCURACY_TEST, "test accuracy", metric.SUMMARY_TEST_AVG, metric.SUMMARY_TEST_LAST
    )
    validation_columns = average_and_last(
        metric.ACCURACY_TOP1, "accuracy", metric.SUMMARY_ACCURACY_AVG, metric.SUMMARY_ACCURACY_LAST
    )
    return [
        *test_columns,
        *validation_columns,
        _last_accuracy_column(metric.ACCURACY_TOP5, "Last, top-5"),
        _last_accuracy_column(metric.ACCURACY_OLD, f"Last, old {comparison.tasks_bring}"),
        _last_accuracy_column(metric.ACCURACY_NEW, f"Last, new {comparison.tasks_bring}"),
        _summary_column(metric.SUMMARY_ACCURACY_AUC, "Area under the curve", units.percent),
        _summary_column(metric.SUMMARY_FORGETTING, "Forgetting, points", "{:.1f}".format),
        _summary_column(
            metric.SUMMARY_BACKWARD_TRANSFER, "Backward transfer, points", "{:.1f}".format
        ),
        *_context_columns(comparison),
    ]


def _context_columns(comparison: Comparison) -> list[Column]:
    keys = {key for run in comparison.runs for key in run.tasks[-1].metrics}
    return [
        _last_accuracy_column(key, f"Last, {key.removeprefix(metric.ACCURACY_CONTEXT)}")
        for key in sorted(keys)
        if key.startswith(metric.ACCURACY_CONTEXT)
    ]


def _cost_columns(comparison: Comparison) -> list[Column]:
    net = Column(
        "energy_net_kwh",
        "Net energy",
        units.ENERGY_UNITS,
        value=lambda group: group.spread(ENERGY.total),
        is_too_small=ENERGY.is_too_small,
    )
    return [
        net,
        _summary_column(
            metric.SUMMARY_ENERGY_JOBS_KWH, "Net energy of the whole job", units.ENERGY_UNITS
        ),
        _summary_column(metric.SUMMARY_ENERGY_GROSS_KWH, "Gross energy", units.ENERGY_UNITS),
        *_columns_on_request(comparison),
        _summary_column(metric.SUMMARY_TIME_TRAIN_S, "Training time", units.TIME_UNITS),
        _summary_column(metric.SUMMARY_FLOPS_TRAIN, "Training FLOPs", units.FLOP_UNITS),
    ]


def _columns_on_request(comparison: Comparison) -> list[Column]:
    """Return the energy with use, its price and its CO₂, each if the user has given its rate."""
    settings = comparison.settings
    energy = ENERGY.with_use(settings)

    def column(csv_name: str, heading: str, number_format: NumberFormat, per_kwh: float) -> Column:
        def amount(run: Results) -> float | None:
            kwh = energy.total(run)
            return None if kwh is None else kwh * per_kwh

        return Column(
            csv_name,
            heading,
            number_format,
            value=lambda group: group.spread(amount),
            is_too_small=energy.is_too_small,
        )

    columns = []
    if settings.predictions_per_day:
        heading = f"Net energy with {_period_of_use(comparison)}"
        columns.append(column("energy_with_use_kwh", heading, units.ENERGY_UNITS, per_kwh=1))
    if settings.price_per_kwh is not None:
        format_money = partial(units.money, currency=settings.currency)
        columns.append(column("money", "Money", format_money, per_kwh=settings.price_per_kwh))
    if carbon := settings.carbon:
        columns.append(column("co2_g", "CO₂", units.MASS_UNITS, per_kwh=carbon.g_per_kwh))
    return columns


def _period_of_use(comparison: Comparison) -> str:
    task_counts = {len(run.tasks) for run in comparison.runs}
    if len(task_counts) > 1:
        return "use"
    days = task_counts.pop() * comparison.settings.days_per_task
    return f"{days:,.10g} days of use"


def _model_columns() -> list[Column]:
    per_prediction = _summary_column(
        metric.SUMMARY_INFERENCE_J, "Net energy per prediction", units.JOULE_UNITS
    )
    return [
        _last_task_column(metric.MODEL_ONNX_MB, "ONNX model", {"MB": 1}),
        _last_task_column(metric.MEMORY_TOTAL_MB, "Memory, with exemplars", {"MB": 1}),
        _last_task_column(metric.FLOPS_INFERENCE, "FLOPs per prediction", units.FLOP_UNITS),
        _last_task_column(metric.MODEL_LATENCY_MS, "Latency", {"ms": 1}),
        replace(per_prediction, is_too_small=_prediction_is_too_small),
    ]


def _prediction_is_too_small(run: Results) -> bool:
    energy = net_energy.of_last_model(run, run.inference)
    return energy is not None and energy.is_too_small


def _joint_training_columns(comparison: Comparison) -> list[Column]:
    def column(name: str, heading: str, key: str) -> Column:
        def value(group: RunGroup) -> Spread | None:
            percent = comparison.area_against_joint(group, key)
            return None if percent is None else Spread(percent)

        return Column(f"{name}_area_percent_of_joint", heading, units.percent, value)

    return [
        column("accuracy", "Accuracy", metric.ACCURACY_TOP1),
        column("energy", "Net energy", ENERGY.key),
        column("time", "Time", TIME.key),
        column("flops", "FLOPs", FLOPS.key),
    ]


def _summary_column(key: str, heading: str, number_format: NumberFormat) -> Column:
    csv_name = key.removeprefix("summary/")
    return Column(csv_name, heading, number_format, value=lambda group: group.summary(key))


def _last_task_column(key: str, heading: str, number_format: NumberFormat) -> Column:
    csv_name = f"last_{key.replace('/', '_')}"
    return Column(csv_name, heading, number_format, value=lambda group: group.task_metric(-1, key))


def _last_accuracy_column(key: str, heading: str) -> Column:
    column = _last_task_column(key, heading, units.percent)
    return replace(column, evidence=lambda group: group.last_accuracy(key))
