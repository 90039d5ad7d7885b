"""Words a plan: its verdict, its doubts, its notes and its rules. A ~ marks a forecast value."""

from collections.abc import Callable, Sequence

from recil.config.schedules import JointUpdates
from recil.errors import list_some
from recil.reports.compare.caveats import SYNTHETIC, too_high_warning, untested_warning
from recil.reports.compare.costs import energy_meaning
from recil.reports.compare.groups import seed_and_order
from recil.reports.compare.wording import (
    COST_RULES,
    HOW_TO_TRY_RETRAINING,
    NO_RETRAINING_NEEDED,
    TOO_HIGH,
    Tile,
    describe_period,
    describe_rule,
    format_task_numbers,
    how_to_train_longer,
    price_and_co2,
    undertrained_warning,
)
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.segments import Segments
from recil.reports.wording import photo_noun
from recil.runs.net_energy import TOO_SMALL
from recil.units import column_formatter, energy, percent

PLAN_RULES = (
    "With `--min-accuracy`, the plan is the cheapest that reaches it at every task. Of "
    "settings that cost the same, it takes the most accurate.",
    "With only `--budget-kwh`, it is the one within the budget whose worst task is best.",
    *COST_RULES,
)


# The verdict


def best_schedules(plan: RetrainingPlan) -> dict[str, Retraining]:
    """Return the best standing rule and the best exact schedule, if any, keyed by heading.

    The rule comes first, because it also applies to future tasks.
    """
    schedules = {"Best standing rule": plan.best_rule, "Best exact schedule": plan.best}
    return {heading: schedule for heading, schedule in schedules.items() if schedule}


def verdict(plan: RetrainingPlan) -> list[str]:
    """Return the sentences that say which schedule meets the target, or that none does."""
    target = _describe_target(plan)
    if plan.best is None:
        return [
            f"No schedule that the runs cover {target}.",
            f"The nearest is {_describe_exact_schedule(plan, plan.recommended)}.",
        ]
    if plan.best_rule is None:
        reservation = _reservation(plan, plan.best)
        return [
            f"No standing rule {target}, but one exact schedule does {reservation}.",
            f"It is {_describe_exact_schedule(plan, plan.best)}.",
        ]
    return _verdict_for_rule(plan, plan.best_rule, plan.best)


def _verdict_for_rule(plan: RetrainingPlan, rule: Retraining, exact: Retraining) -> list[str]:
    rivals = [segments.group for segments in plan.segments if segments is not rule.segments]
    headline = (
        f"{rule.group.name}, {_describe_rule(rule)}, "
        f"{_describe_target(plan)} {_reservation(plan, rule)}."
    )
    if warning := undertrained_warning(rivals):
        headline += f" {warning}"

    sentences = [headline, f"It has {_accuracy_and_cost(plan, rule)}."]
    if exact.segments is not rule.segments or exact.updates != rule.updates:
        sentences.append(f"The best exact schedule is {_describe_exact_schedule(plan, exact)}.")
    elif not rule.segments.lacks_retraining:
        sentences.append("No exact schedule does better.")
    return sentences + how_to_train_longer(rivals)


def _describe_target(plan: RetrainingPlan) -> str:
    settings = plan.settings
    clauses = []
    if settings.min_accuracy:
        clauses.append(f"holds {settings.min_accuracy:g}% at every task")
    if settings.budget_kwh:
        clauses.append(f"stays within {energy(settings.budget_kwh)}")
    return " and ".join(clauses)


def _reservation(plan: RetrainingPlan, schedule: Retraining) -> str:
    """Return the end of a headline: which photos it is true of, and why it may not hold."""
    on_photos = f"on the {photo_noun(schedule.group.accuracy_key)}s"
    if too_high_warning([schedule.group]):
        return f"{on_photos}, but that is {TOO_HIGH}"
    if untested_warning(schedule.group):
        return f"{on_photos}, but they lack some of the classes"
    if _interval_warning(plan, schedule):
        return f"{on_photos}, though they are too few to be sure"
    return on_photos


def _describe_exact_schedule(plan: RetrainingPlan, schedule: Retraining) -> str:
    outcome = _accuracy_and_cost(plan, schedule)
    return f"{schedule.group.name}, {_describe_updates(schedule)}: {outcome}"


def _accuracy_and_cost(plan: RetrainingPlan, schedule: Retraining) -> str:
    period = describe_period(plan.cost, plan.settings, len(schedule.starts))
    basis = "partly forecast" if schedule.has_forecasts else "from the runs"
    return (
        f"{format_lowest_accuracy(schedule)} at the lowest, "
        f"for {format_cost(plan, schedule)} ({plan.cost.title} over {period}, {basis})"
    )


def _describe_rule(schedule: Retraining) -> str:
    """Return a schedule's rule in words, unless the rule never retrains in these runs."""
    return describe_rule(schedule.rule) if schedule.updates else _describe_updates(schedule)


def _describe_updates(schedule: Retraining) -> str:
    """Return in words at which tasks a schedule retrains."""
    if schedule.segments.lacks_retraining:
        return "with no retraining tried"
    return describe_rule(JointUpdates(tasks=schedule.updates))


def describe_schedule(schedule: Retraining) -> Tile:
    """Return how the recommended schedule retrains, and the option that asks for it."""
    if schedule.group.is_order_free:
        return NO_RETRAINING_NEEDED
    if schedule.segments.lacks_retraining:
        reason = "No run of this setting retrained on all photos."
        return Tile("Not tried", [f"{reason} {HOW_TO_TRY_RETRAINING}"])

    details = [f"The option is `--joint-update {schedule.rule}`."]
    if schedule.updates:
        details.append(f"In these runs, that is at: {format_task_numbers(schedule.updates)}.")
    return Tile(_describe_rule(schedule).capitalize(), details)


# Doubts and notes


def accuracy_warnings(plan: RetrainingPlan) -> list[str]:
    """Return the doubts about the recommended schedule's accuracy."""
    schedule = plan.recommended
    warnings = [
        too_high_warning([schedule.group]),
        untested_warning(schedule.group),
        _interval_warning(plan, schedule),
    ]
    return [warning for warning in warnings if warning]


def _interval_warning(plan: RetrainingPlan, schedule: Retraining) -> str | None:
    """Return a warning if the schedule meets the target, but its interval reaches below it."""
    target = plan.settings.min_accuracy
    lowest = schedule.lowest_evidence
    if not target or lowest is None:
        return None
    if not lowest.interval[0] < target <= lowest.accuracy:
        return None
    return (
        f"The worst task's 95% interval ({lowest.span}) reaches below the target of {target:g}%. "
        "More labelled photos would narrow it."
    )


def coverage_caveats(all_segments: Sequence[Segments]) -> list[str]:
    """Return caveats about what the stored runs leave unknown or uncertain."""
    caveats = []
    untried = [segments.group.label for segments in all_segments if segments.lacks_retraining]
    if untried:
        caveats.append(
            f"No run of {list_some(untried)} has a joint update, so the plan cannot include one. "
            f"{HOW_TO_TRY_RETRAINING}"
        )

    has_updated_run = False
    has_several_seeds = False
    for segments in all_segments:
        finished = [run for run in segments.group.runs if run.is_complete]
        has_updated_run |= any(task.by_update for run in finished for task in run.tasks)
        has_several_seeds |= len({seed_and_order(run) for run in finished}) > 1
    if has_updated_run:
        caveats.append(
            "The commands repeat a run's original tasks, without those that `recil update` added."
        )
    if has_several_seeds:
        caveats.append(
            "The figures are means over seeds or class orders, so a single run will differ."
        )
    return caveats


def unfinished_settings_caveats(run_names: Sequence[str]) -> list[str]:
    if not run_names:
        return []
    return [f"Left out, as no run of their setting has finished: {list_some(run_names)}."]


def notes(plan: RetrainingPlan) -> list[str]:
    """Return the sentences that go below a plan's tables, and say how to read them."""
    noun = photo_noun(plan.segments[0].group.accuracy_key)
    sentences = [
        f"The plan is the best of several on the {noun}s, so its accuracy is a little optimistic. "
        "Set the target a little higher to allow for that."
    ]
    shown = [*best_schedules(plan).values(), *plan.front]
    if any(schedule.has_forecasts for schedule in shown):
        sentences.append(
            "~ marks a forecast, and ± is its standard deviation. A forecast must clear the "
            f"target by {plan.settings.margin:g} × that deviation (--margin)."
        )
    best_rule = plan.best_rule
    if best_rule and best_rule.rule.below_percent and best_rule.has_forecasts:
        sentences.append("A `below` rule may retrain at other tasks than those forecast.")
    if plan.cost.name == "energy":
        sentences.append(f"Energy is {energy_meaning(plan.runs)}.")
    if any(run.synthetic_data for run in plan.runs):
        sentences.append(SYNTHETIC)
    return sentences


# Numbers, for sentences and tables


def format_accuracy(schedule: Retraining, task: int) -> str:
    """Return a task's accuracy: with its interval if it was measured, or else as a forecast."""
    segments = schedule.segments
    start = schedule.starts[task]
    accuracy = segments.accuracy[start, task]
    if evidence := segments.evidence.get((start, task)):
        return evidence.model_copy(update={"accuracy": accuracy}).brief()
    if segments.is_measured[start, task]:
        return percent(accuracy)
    return _format_forecast(accuracy, segments.accuracy_sd[start, task], percent)


def format_lowest_accuracy(schedule: Retraining) -> str:
    return format_accuracy(schedule, schedule.worst_task)


def format_average_accuracy(schedule: Retraining) -> str:
    if schedule.has_forecasts:
        return _format_forecast(schedule.average_accuracy, schedule.average_accuracy_sd, percent)
    return percent(schedule.average_accuracy)


def format_cost(plan: RetrainingPlan, schedule: Retraining) -> str:
    """Return a schedule's total cost in the plan's common unit, with any price and CO₂."""
    is_energy = plan.cost.name == "energy"
    if is_energy and schedule.cost <= schedule.cost_noise:
        return f"an amount {TOO_SMALL}"

    format_number = column_formatter([other.cost for other in plan.front], plan.cost.units)
    if schedule.has_forecasts:
        amounts = [_format_forecast(schedule.cost, schedule.cost_sd, format_number)]
    else:
        amounts = [format_number(schedule.cost)]
    if is_energy:
        amounts += price_and_co2(schedule.cost, plan.settings)
    return ", ".join(amounts)


def format_saving(plan: RetrainingPlan, schedule: Retraining) -> str:
    """Return how a schedule's cost compares with retraining at every task: "~40% less"."""
    always = plan.retraining_always(schedule)
    if always is None or always.cost <= 0:
        return "unknown"

    saved_share = 1 - schedule.cost / always.cost
    if round(100 * saved_share) == 0:
        text = "about the same"
    else:
        mark = "~" if schedule.has_forecasts or always.has_forecasts else ""
        direction = "less" if saved_share >= 0 else "more"
        text = f"{mark}{abs(saved_share):.0%} {direction}"
    if always.segments is not schedule.segments:
        text += f" with {always.label}"
    return text


def _format_forecast(value: float, sd: float, format_number: Callable[[float], str]) -> str:
    return f"~{format_number(value)} ± {format_number(sd)}"


def plan_records(plan: RetrainingPlan) -> list[dict[str, object]]:
    """Return the rows of plan.csv: the best schedules, then the whole Pareto front."""
    with_roles = [(heading.lower(), best) for heading, best in best_schedules(plan).items()]
    with_roles += [("front", schedule) for schedule in plan.front]
    return [
        {
            "role": role,
            "setting": schedule.label,
            "joint_update": str(schedule.rule),
            "accuracy_lowest": min(schedule.accuracies),
            "accuracy_assured": schedule.assured_accuracy(plan.settings.margin),
            "accuracy_avg": schedule.average_accuracy,
            "accuracy_avg_sd": schedule.average_accuracy_sd,
            "accuracy_metric": schedule.group.accuracy_key,
            "accuracy_is_upper_bound": bool(too_high_warning([schedule.group])),
            "cost": schedule.cost,
            "cost_sd": schedule.cost_sd,
            "cost_metric": plan.cost.key,
            "predictions_per_task": plan.cost.predictions_per_task,
            "tasks_forecast": schedule.is_measured.count(False),
            "energy_source": schedule.group.settings["energy_source"],
            "synthetic_data": schedule.group.runs[0].synthetic_data,
            "command": schedule.command,
        }
        for role, schedule in with_roles
    ]
