"""States a plan in words and tables, in which ~ marks a forecast value."""

from collections.abc import Callable

import numpy as np

from recil.config.schedules import JointUpdates
from recil.reports.compare.costs import bill, energy_meaning, period
from recil.reports.compare.decision import ranges, rule_in_words
from recil.reports.compare.finding import (
    SYNTHETIC,
    TOO_HIGH,
    how_to_train_longer,
    too_high_warning,
    undertrained_warning,
    untested_warning,
)
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.schedule import Retraining
from recil.reports.tables import Table
from recil.reports.wording import photo_noun
from recil.runs.net_energy import TOO_SMALL
from recil.units import energy, one_unit, percent

_FRONT_ROWS = 12


def answers(plan: RetrainingPlan) -> dict[str, Retraining]:
    """Return the best standing rule and the best exact schedule, if any, keyed by heading.

    The rule comes first, because it also applies to future tasks.
    """
    found = {"Best standing rule": plan.best_rule, "Best exact schedule": plan.best}
    return {heading: schedule for heading, schedule in found.items() if schedule}


def verdict(plan: RetrainingPlan) -> list[str]:
    """Return the sentences that say which schedule meets the target, or that none does."""
    rule, best, target = plan.best_rule, plan.best, _target(plan)
    if best is None:
        nearest = _exactly(plan, chosen(plan))
        return [f"No schedule that the runs cover {target}.", f"The nearest is {nearest}."]
    if rule is None:
        return [
            f"No standing rule {target}, but one exact schedule does{_reservation(plan, best)}.",
            f"It is {_exactly(plan, best)}.",
        ]
    lead = f"{rule.segments.group.name}, {in_words(rule)}, {target}{_reservation(plan, rule)}."
    rivals = [one.group for one in plan.segments if one is not rule.segments]
    sentences = [
        " ".join(filter(None, [lead, undertrained_warning(rivals)])),
        f"It has {_gives(plan, rule)}.",
    ]
    if (rule.segments, rule.updates) != (best.segments, best.updates):
        sentences.append(f"The best exact schedule is {_exactly(plan, best)}.")
    elif not rule.segments.lacks_retraining:
        sentences.append("No exact schedule does better.")
    return sentences + how_to_train_longer(rivals)


def _reservation(plan: RetrainingPlan, schedule: Retraining) -> str:
    """Return the end of a headline: which photos it is true of, and why it may not hold."""
    group = schedule.segments.group
    photos = f" on the {photo_noun(group.accuracy_key)}s"
    if too_high_warning([group]):
        return f"{photos}, but that is {TOO_HIGH}"
    if untested_warning(group):
        return f"{photos}, but they lack some of the classes"
    if _uncertainty(plan, schedule):
        return f"{photos}, though they are too few to be sure"
    return photos


def _uncertainty(plan: RetrainingPlan, schedule: Retraining) -> str | None:
    """Return a warning if the schedule meets the target, but its interval reaches below it."""
    floor, lowest = plan.settings.min_accuracy, schedule.lowest_evidence
    if not (floor and lowest and lowest.interval[0] < floor <= lowest.accuracy):
        return None
    return (
        f"The worst task's 95% interval ({lowest.span}) reaches below the target of {floor:g}%. "
        "More labelled photos would narrow it."
    )


def chosen(plan: RetrainingPlan) -> Retraining:
    """Return the schedule that the verdict is about: the best one, or else the nearest."""
    floor, margin = plan.settings.min_accuracy, plan.settings.margin
    holding = [one for one in plan.front if not floor or one.assured_accuracy(margin) >= floor]
    return plan.best_rule or plan.best or (holding[0] if holding else plan.front[-1])


def warnings(plan: RetrainingPlan) -> list[str]:
    """Return the doubts about the chosen schedule's accuracy."""
    group = (schedule := chosen(plan)).segments.group
    doubts = too_high_warning([group]), untested_warning(group), _uncertainty(plan, schedule)
    return list(filter(None, doubts))


def notes(plan: RetrainingPlan) -> list[str]:
    noun = photo_noun(plan.segments[0].group.accuracy_key)
    sentences = [
        f"The plan is the best of several on the {noun}s, so its accuracy is a little optimistic. "
        "Set the target a little higher to allow for that."
    ]
    if not all(all(one.is_measured) for one in (*answers(plan).values(), *plan.front)):
        sentences.append(
            "~ marks a forecast, and ± is its standard deviation. A forecast must clear the "
            f"target by {plan.settings.margin:g} × that deviation (--margin)."
        )
    if (rule := plan.best_rule) and rule.rule.below_percent and not all(rule.is_measured):
        sentences.append("A `below` rule may retrain at other tasks than those forecast.")
    if plan.cost.name == "energy":
        sentences.append(f"Energy is {energy_meaning(plan.runs)}.")
    if any(run.synthetic_data for run in plan.runs):
        sentences.append(SYNTHETIC)
    return sentences


def answers_table(plan: RetrainingPlan) -> Table:
    rows: dict[str, Callable[[Retraining], str]] = {
        "Setting": lambda one: one.label,
        "--joint-update": lambda one: str(one.rule),
        "Retrains at tasks": lambda one: ", ".join(map(str, one.updates)) or "none",
        "Lowest accuracy": _lowest,
        "Average accuracy": _average,
        _capital(plan.cost.title): lambda one: _cost(plan, one),
        "Against retraining at every task": lambda one: _saving(plan, one),
        "Tasks measured, not forecast": lambda one: f"{sum(one.is_measured)} of {len(one.starts)}",
    }
    shown = answers(plan)
    return Table(
        ["", *shown], [[name, *map(spell, shown.values())] for name, spell in rows.items()]
    )


def tasks_table(plan: RetrainingPlan) -> Table:
    def spelled(schedule: Retraining, task: int) -> str:
        joint = "retrain, " if task in schedule.updates else ""
        return joint + _at(schedule, task)

    shown = answers(plan)
    rows = [
        [str(task), *(spelled(schedule, task) for schedule in shown.values())]
        for task in range(plan.segments[0].task_count)
    ]
    return Table(["Task", *shown], rows)


def front_table(plan: RetrainingPlan) -> Table:
    """Return a table of the Pareto front, with evenly spaced rows of it if it is long."""
    shown = np.unique(np.linspace(0, len(plan.front) - 1, _FRONT_ROWS).round().astype(int))
    rows = [
        [one.label, ranges(one.updates), _lowest(one), _average(one), _cost(plan, one)]
        for one in (plan.front[index] for index in shown)
    ]
    return Table(["Setting", "Retrains at", "Lowest", "Average", _capital(plan.cost.title)], rows)


def plan_records(plan: RetrainingPlan) -> list[dict[str, object]]:
    """Return the rows of plan.csv: the best schedules, then the whole Pareto front."""
    listed = [*answers(plan).items(), *(("Front", schedule) for schedule in plan.front)]
    return [
        {
            "role": role.lower(),
            "setting": one.label,
            "joint_update": str(one.rule),
            "accuracy_lowest": min(one.accuracies),
            "accuracy_assured": one.assured_accuracy(plan.settings.margin),
            "accuracy_avg": one.average_accuracy,
            "accuracy_avg_sd": one.average_accuracy_sd,
            "accuracy_metric": one.segments.group.accuracy_key,
            "accuracy_is_upper_bound": bool(too_high_warning([one.segments.group])),
            "cost": one.cost,
            "cost_sd": one.cost_sd,
            "cost_metric": plan.cost.key,
            "predictions_per_task": plan.cost.predictions_per_task,
            "tasks_forecast": one.is_measured.count(False),
            "energy_source": one.segments.group.settings["energy_source"],
            "synthetic_data": one.segments.group.runs[0].synthetic_data,
            "command": one.command,
        }
        for role, one in listed
    ]


def _target(plan: RetrainingPlan) -> str:
    floor, budget = plan.settings.min_accuracy, plan.settings.budget_kwh
    holds = [f"holds {floor:g}% at every task"] if floor else []
    return " and ".join(holds + ([f"stays within {energy(budget)}"] if budget else []))


def _exactly(plan: RetrainingPlan, schedule: Retraining) -> str:
    return f"{schedule.segments.group.name}, {_retraining(schedule)}: {_gives(plan, schedule)}"


def in_words(schedule: Retraining) -> str:
    return rule_in_words(schedule.rule) if schedule.updates else _retraining(schedule)


def _retraining(schedule: Retraining) -> str:
    if schedule.segments.lacks_retraining:
        return "with no retraining tried"
    return rule_in_words(JointUpdates(tasks=schedule.updates))


def _gives(plan: RetrainingPlan, schedule: Retraining) -> str:
    kind = "from the runs" if all(schedule.is_measured) else "partly forecast"
    covered = period(plan.cost, plan.settings, len(schedule.starts))
    cost = f"{_cost(plan, schedule)} ({plan.cost.title} over {covered}, {kind})"
    return f"{_lowest(schedule)} at the lowest, for {cost}"


def _at(schedule: Retraining, task: int) -> str:
    place, segments = (schedule.starts[task], task), schedule.segments
    if evidence := segments.evidence.get(place):
        return evidence.model_copy(update={"accuracy": segments.accuracy[place]}).brief()
    sd = None if segments.is_measured[place] else segments.accuracy_sd[place]
    return _marked(segments.accuracy[place], sd, percent)


def _lowest(schedule: Retraining) -> str:
    return _at(schedule, schedule.worst_task)


def _average(schedule: Retraining) -> str:
    sd = None if all(schedule.is_measured) else schedule.average_accuracy_sd
    return _marked(schedule.average_accuracy, sd, percent)


def _cost(plan: RetrainingPlan, schedule: Retraining) -> str:
    if plan.cost.name == "energy" and schedule.cost <= schedule.cost_noise:
        return f"an amount {TOO_SMALL}"
    spell = one_unit([one.cost for one in plan.front], plan.cost.units)
    sd = None if all(schedule.is_measured) else schedule.cost_sd
    items = bill(schedule.cost, plan.settings) if plan.cost.name == "energy" else []
    return ", ".join([_marked(schedule.cost, sd, spell), *items])


def _saving(plan: RetrainingPlan, schedule: Retraining) -> str:
    always = plan.retraining_always(schedule)
    if always is None or always.cost <= 0:
        return "unknown"
    share = 1 - schedule.cost / always.cost
    mark = "" if all(schedule.is_measured + always.is_measured) else "~"
    whose = "" if always.segments is schedule.segments else f" with {always.label}"
    if round(100 * share) == 0:
        return f"about the same{whose}"
    return f"{mark}{abs(share):.0%} {'less' if share >= 0 else 'more'}{whose}"


def _marked(value: float, forecast_sd: float | None, spell: Callable[[float], str]) -> str:
    return spell(value) if forecast_sd is None else f"~{spell(value)} ± {spell(forecast_sd)}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
