"""Builds a comparison's tables, which the terminal, the report and the CSV files share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from recil import metric, units
from recil.reports.compare.comparison import Comparison
from recil.reports.compare.costs import ENERGY, FLOPS, TIME, machines, with_use
from recil.reports.compare.finding import too_high_warning
from recil.reports.compare.groups import (
    SEED_AND_ORDER_SETTINGS,
    RunGroup,
    Spread,
    differing,
    settings_of,
)
from recil.reports.tables import Table
from recil.runs.accuracy import Accuracy
from recil.runs.net_energy import TOO_SMALL, of_a_prediction
from recil.runs.results import Results

_Spelling = Callable[[float], str] | Mapping[str, float]  # a function, or units to choose one from
_EvidenceOf = Callable[[RunGroup, str], Accuracy | None]
_OVERVIEW = (
    "energy_net_kwh",
    "energy_with_use_kwh",
    "money",
    "co2_g",
    "time_train_s",
    "flops_train",
    "last_model_onnx_mb",
)


@dataclass(frozen=True)
class Column:
    name: str  # the heading in the CSV file
    heading: str
    spell: _Spelling
    figure: Callable[[RunGroup], Spread | None]
    evidence: Callable[[RunGroup], Accuracy | None] = lambda group: None
    is_too_small: Callable[[Results], bool] = lambda run: False

    def texts(self, groups: Sequence[RunGroup]) -> list[str]:
        figures, spell = list(map(self.figure, groups)), self.spell
        if not callable(spell):
            spell = units.one_unit([one.mean for one in figures if one], spell)
        texts = []
        for group, figure in zip(groups, figures, strict=True):
            text = figure.spelled(spell) if figure else "–"
            if figure and all(map(self.is_too_small, group.runs)):
                text = TOO_SMALL
            if evidence := self.evidence(group):
                text += f"\n{evidence.span}\n{units.counted(evidence.photos, 'photo')}"
            texts.append(text)
        return texts


def columns(comparison: Comparison) -> dict[str, list[Column]]:
    """Return the columns of each topic, without those for which no group has a value."""
    per_prediction = _summary(
        metric.SUMMARY_INFERENCE_J, "Net energy per prediction", units.JOULE_UNITS
    )
    topics = {
        "accuracy": _accuracy_columns(comparison),
        "cost": _cost_columns(comparison),
        "model": [
            _last(metric.MODEL_ONNX_MB, "ONNX model", {"MB": 1}),
            _last(metric.FLOPS_INFERENCE, "FLOPs per prediction", units.FLOP_UNITS),
            _last(metric.MODEL_LATENCY_MS, "Latency", {"ms": 1}),
            replace(per_prediction, is_too_small=_prediction_is_too_small),
        ],
        "joint": [
            _against_joint(comparison, "accuracy", "Accuracy", metric.ACCURACY_TOP1),
            _against_joint(comparison, "energy", "Net energy", ENERGY.key),
            _against_joint(comparison, "time", "Time", TIME.key),
            _against_joint(comparison, "flops", "FLOPs", FLOPS.key),
        ],
    }
    return {
        topic: [column for column in listed if any(map(column.figure, comparison.groups))]
        for topic, listed in topics.items()
    }


def _accuracy_columns(comparison: Comparison) -> list[Column]:
    last_keys = {key for run in comparison.runs for key in run.tasks[-1].metrics}
    contexts = sorted(key for key in last_keys if key.startswith(metric.ACCURACY_CONTEXT))
    top1, test = metric.ACCURACY_TOP1, metric.ACCURACY_TEST

    def overall(summary_key: str, key: str, heading: str, evidence: _EvidenceOf) -> Column:
        heading += ", maybe too high" if comparison.may_be_too_high(key) else ""
        column = _summary(summary_key, heading, units.percent)
        return replace(column, evidence=lambda group: evidence(group, key))

    def last(key: str, heading: str) -> Column:
        column = _last(key, heading, units.percent)
        return replace(column, evidence=lambda group: group.last_accuracy(key))

    return [
        overall(metric.SUMMARY_TEST_AVG, test, "Average test accuracy", RunGroup.average_accuracy),
        overall(metric.SUMMARY_TEST_LAST, test, "Last test accuracy", RunGroup.last_accuracy),
        overall(metric.SUMMARY_ACCURACY_AVG, top1, "Average accuracy", RunGroup.average_accuracy),
        overall(metric.SUMMARY_ACCURACY_LAST, top1, "Last accuracy", RunGroup.last_accuracy),
        last(metric.ACCURACY_OLD, "Last, old classes"),
        last(metric.ACCURACY_NEW, "Last, new classes"),
        _summary(metric.SUMMARY_ACCURACY_AUC, "Area under the curve", units.percent),
        _summary(metric.SUMMARY_FORGETTING, "Forgetting, points", lambda points: f"{points:.1f}"),
        *(last(key, f"Last, {key.removeprefix(metric.ACCURACY_CONTEXT)}") for key in contexts),
    ]


def _cost_columns(comparison: Comparison) -> list[Column]:
    settings, energy = comparison.settings, with_use(ENERGY, comparison.settings)

    def at_rate(name: str, heading: str, spell: _Spelling, per_kwh: float | None) -> Column:
        def figure(run: Results) -> float | None:
            kwh = energy.total(run)
            return None if kwh is None or per_kwh is None else kwh * per_kwh

        column = Column(name, heading, spell, lambda group: group.spread(figure))
        return replace(column, is_too_small=energy.is_too_small)

    money = partial(units.money, currency=settings.currency)
    in_energy, use = units.ENERGY_UNITS, "use"
    if len(task_counts := {len(run.tasks) for run in comparison.runs}) == 1:
        use = f"{task_counts.pop() * settings.days_per_task:,.10g} days of use"
    if_used = 1 if settings.predictions_per_day else None
    net = _summary(metric.SUMMARY_ENERGY_NET_KWH, "Net energy", in_energy)
    return [
        replace(net, is_too_small=ENERGY.is_too_small),
        _summary(metric.SUMMARY_ENERGY_JOBS_KWH, "Net energy of the whole job", in_energy),
        _summary(metric.SUMMARY_ENERGY_GROSS_KWH, "Gross energy", in_energy),
        at_rate("energy_with_use_kwh", f"Net energy with {use}", in_energy, if_used),
        at_rate("money", "Money", money, settings.price_per_kwh),
        at_rate("co2_g", "CO₂", units.MASS_UNITS, settings.co2_g_per_kwh),
        _summary(metric.SUMMARY_TIME_TRAIN_S, "Training time", units.TIME_UNITS),
        _summary(metric.SUMMARY_FLOPS_TRAIN, "Training FLOPs", units.FLOP_UNITS),
    ]


def _prediction_is_too_small(run: Results) -> bool:
    each = of_a_prediction(run.inference)
    return each is not None and each.is_too_small


def _summary(key: str, heading: str, spell: _Spelling) -> Column:
    return Column(key.removeprefix("summary/"), heading, spell, lambda group: group.summary(key))


def _last(key: str, heading: str, spell: _Spelling) -> Column:
    return Column(f"last_{key.replace('/', '_')}", heading, spell, lambda group: group.at(-1, key))


def _against_joint(comparison: Comparison, name: str, heading: str, key: str) -> Column:
    def figure(group: RunGroup) -> Spread | None:
        share = comparison.area_against_joint(group, key)
        return None if share is None else Spread(share)

    return Column(f"{name}_area_percent_of_joint", heading, units.percent, figure)


def figure_table(comparison: Comparison, shown: Sequence[Column]) -> Table:
    groups = comparison.groups
    cells = [[one.label for one in groups], *(column.texts(groups) for column in shown)]
    return Table(["Setting", *(column.heading for column in shown)], list(zip(*cells, strict=True)))


def overview_table(comparison: Comparison) -> Table:
    kind = "test" if comparison.accuracy_key == metric.ACCURACY_TEST else "accuracy"
    names = (f"{kind}_avg", f"{kind}_last", *_OVERVIEW)
    listed = [column for topic in columns(comparison).values() for column in topic]
    table = figure_table(comparison, [column for column in listed if column.name in names])
    rows = [
        [*row, str(len(group.runs)), "yes" if group in comparison.front else ""]
        for row, group in zip(table.rows, comparison.groups, strict=True)
    ]
    return Table([*table.headings, "Runs", "Pareto front"], rows)


def runs_table(comparison: Comparison) -> Table:
    """Return a table of the runs, with each setting (or the machine) in which they differ."""
    named = [(group, run) for group in comparison.groups for run in group.runs]
    settings = [_settings_and_machine(run) for _, run in named]
    names = differing(settings)
    rows = [
        [run.name, group.label, *(own.get(name, "–") for name in names)]
        for (group, run), own in zip(named, settings, strict=True)
    ]
    return Table(["Run", "Setting", *names], rows)


def differing_settings(comparison: Comparison) -> list[str]:
    return differing(list(map(_settings_and_machine, comparison.runs)))


def shared_settings(comparison: Comparison) -> dict[str, str]:
    first, *others = map(_settings_and_machine, comparison.runs)
    return {
        name: value
        for name, value in first.items()
        if all(other.get(name) == value for other in others)
    }


def flags_table(comparison: Comparison) -> Table:
    """Return a table of flags, in which runs with the same flag on the same tasks share a row."""
    runs = defaultdict(list)
    for run in comparison.runs:
        where = defaultdict(list)
        for task in run.tasks:
            for flag in task.flags:
                where[flag].append(str(task.task))
        for flag in run.inference.flags if run.inference else []:
            where[flag].append("predictions")
        for warning in run.data_warnings:
            where[warning].append("data")
        for flag, tasks in where.items():
            runs[flag, ", ".join(tasks)].append(run.name)
    rows = [[flag, tasks, ", ".join(names)] for (flag, tasks), names in sorted(runs.items())]
    return Table(["Flag", "Tasks", "Runs"], rows)


def classes_tables(comparison: Comparison) -> dict[str, Table]:
    """Return a table of each task's new classes for each class order, keyed by its runs' names."""
    orders = defaultdict(list)
    for run in comparison.runs:
        orders[tuple(", ".join(task.classes) for task in run.tasks)].append(run.name)
    return {
        ", ".join(names): Table(["Task", "New classes"], [[str(n), c] for n, c in enumerate(order)])
        for order, names in orders.items()
    }


def group_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of summary.csv, one for each group."""
    listed = [column for topic in columns(comparison).values() for column in topic]
    names = [name for name in differing_settings(comparison) if name not in SEED_AND_ORDER_SETTINGS]
    records = []
    for group in comparison.groups:
        record: dict[str, object] = {"setting": group.label, "runs": len(group.runs)}
        record["on_front"] = group in comparison.front
        for column in listed:
            figure = column.figure(group)
            record[column.name] = figure and figure.mean
            record[f"{column.name}_sd"] = figure and figure.sd
            if evidence := column.evidence(group):
                record[f"{column.name}_low"], record[f"{column.name}_high"] = evidence.interval
                record[f"{column.name}_photos"] = evidence.photos
        record["recommended"] = group is comparison.recommended
        record["upper_bound"] = bool(too_high_warning([group]))
        record["energy_source"] = group.runs[0].energy_source
        record["machines"] = ", ".join(sorted(set().union(*map(machines, group.runs))))
        record["synthetic_data"] = group.runs[0].synthetic_data
        shared = [name for name in names if name in group.settings]
        records.append(record | {f"settings.{name}": group.settings[name] for name in shared})
    return records


def task_records(comparison: Comparison) -> list[dict[str, object]]:
    """Return the rows of tasks.csv, one for each task of each run."""
    return [
        {
            "setting": group.label,
            "run": run.name,
            "data": run.typed_settings.data,
            "seed": run.typed_settings.seed,
            "task": task.task,
            "kind": task.kind,
            "classes": ", ".join(task.classes),
            "energy_source": task.energy and task.energy.source,
            "synthetic_data": run.synthetic_data,
            "shared_with": task.shared_with,
            "flags": " | ".join(task.flags),
            **task.metrics,
        }
        for group in comparison.groups
        for run in group.runs
        for task in run.tasks
    ]


def _settings_and_machine(run: Results) -> dict[str, str]:
    return settings_of(run) | {"machine": ", ".join(sorted(machines(run)))}
