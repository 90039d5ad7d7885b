"""The figures that a comparison's tables show for each setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from recil import metric
from recil.runs.accuracy import Accuracy
from recil.runs.headline import why_too_high
from recil.runs.net_energy import TOO_SMALL, of_a_prediction
from recil.runs.results import Results
from recil.support import units
from recil.workflows.compare.comparison import Comparison
from recil.workflows.compare.costs import ENERGY, FLOPS, TIME, with_use
from recil.workflows.compare.groups import (
    RunGroup,
    Spread,
)

_Spelling = Callable[[float], str] | Mapping[str, float]  # a function, or units to choose one from
_EvidenceOf = Callable[[RunGroup, str], Accuracy | None]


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

    def over_tasks(summary_key: str, key: str, heading: str, evidence: _EvidenceOf) -> Column:
        is_bound = any(why_too_high(run.tasks[-1], key) for run in comparison.runs)
        column = _summary(
            summary_key, heading + (", upper bound" if is_bound else ""), units.percent
        )
        return replace(column, evidence=lambda group: evidence(group, key))

    def last(key: str, heading: str) -> Column:
        return replace(
            _last(key, heading, units.percent), evidence=lambda one: one.last_accuracy(key)
        )

    return [
        over_tasks(
            metric.SUMMARY_TEST_AVG, test, "Average test accuracy", RunGroup.average_accuracy
        ),
        over_tasks(metric.SUMMARY_TEST_LAST, test, "Last test accuracy", RunGroup.last_accuracy),
        over_tasks(
            metric.SUMMARY_ACCURACY_AVG, top1, "Average accuracy", RunGroup.average_accuracy
        ),
        over_tasks(metric.SUMMARY_ACCURACY_LAST, top1, "Last accuracy", RunGroup.last_accuracy),
        last(metric.ACCURACY_OLD, "Last, old classes"),
        last(metric.ACCURACY_NEW, "Last, new classes"),
        _summary(metric.SUMMARY_ACCURACY_AUC, "Area under the curve", units.percent),
        _summary(metric.SUMMARY_FORGETTING, "Forgetting, points", lambda points: f"{points:.1f}"),
        *(last(key, f"Last, {key.removeprefix(metric.ACCURACY_CONTEXT)}") for key in contexts),
    ]


def _cost_columns(comparison: Comparison) -> list[Column]:
    settings = comparison.settings

    def priced(rate: float | None) -> Callable[[RunGroup], Spread | None]:
        def figure(run: Results) -> float | None:
            kwh = with_use(ENERGY, settings).total(run)
            return None if kwh is None or rate is None else kwh * rate

        return lambda group: group.spread(figure)

    money = partial(units.money, currency=settings.currency)
    with_predictions = priced(1 if settings.predictions_per_day else None)
    in_energy, is_noise = units.ENERGY_UNITS, with_use(ENERGY, settings).is_too_small
    net = _summary(metric.SUMMARY_ENERGY_NET_KWH, "Net energy", in_energy)
    with_use_heading = "Net energy with use"
    if len(task_counts := {len(run.tasks) for run in comparison.runs}) == 1:
        with_use_heading = (
            f"Net energy with {task_counts.pop() * settings.days_per_task:,.10g} days of use"
        )
    return [
        replace(net, is_too_small=ENERGY.is_too_small),
        _summary(metric.SUMMARY_ENERGY_JOBS_KWH, "Net energy of the whole job", in_energy),
        _summary(metric.SUMMARY_ENERGY_GROSS_KWH, "Gross energy", in_energy),
        Column(
            "energy_with_use_kwh",
            with_use_heading,
            in_energy,
            with_predictions,
            is_too_small=is_noise,
        ),
        Column("money", "Money", money, priced(settings.price_per_kwh), is_too_small=is_noise),
        Column(
            "co2_g", "CO₂", units.MASS_UNITS, priced(settings.co2_g_per_kwh), is_too_small=is_noise
        ),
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
