"""Words a comparison: its conclusion, its yearly bill, its advice on retraining, and its rules.

The choice itself is made in `comparison.py`. A plan uses several of these sentences too.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from recil import metric
from recil.config.comparison import CostSettings
from recil.config.schedules import JointUpdates
from recil.reports.compare.bill import YearlyBill, YearlyEnergy
from recil.reports.compare.caveats import SYNTHETIC, too_high_warning, untested_warning
from recil.reports.compare.commands import commands_for_longer_training
from recil.reports.compare.comparison import WIDEST_TIE_POINTS, Comparison
from recil.reports.compare.cost_choice import VISIBLE_GAP_SHARE
from recil.reports.compare.costs import FLAGGED_NOISE_SHARE, NOISE_SHARE, Cost
from recil.reports.compare.gaps import accuracy_gap
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.networks import SAME_FLOPS_SHARE
from recil.reports.wording import photo_noun
from recil.runs.net_energy import TOO_SMALL
from recil.units import counted, mass, money, percent, significant

# Below this share of its average accuracy, a setting's accuracy on new classes is pointed out.
_MIN_SHARE_ON_NEW_CLASSES = 1 / 3
# Another seed seldom moves an average accuracy by more than this.
_SEED_NOISE_POINTS = 5


class Tile(NamedTuple):
    """A box at the top of a page: a few words, and sentences that explain them."""

    headline: str
    details: Sequence[str]


TOO_HIGH = "maybe too high: new photos may score far lower"
HOW_TO_TRY_RETRAINING = "To try it, add a run with --joint-update every:N."
NO_RETRAINING_NEEDED = Tile(
    "None needed", ["Learning class by class gives this method the same model as retraining would."]
)

COST_RULES = (
    "The cost is net energy if all runs have one source of it, and their power rose above idle. "
    "Otherwise it is FLOPs, or time if a tracked run lacks those. `--cost` overrides that.",
    f"It is FLOPs too if energy is too noisy: if its noise exceeds {VISIBLE_GAP_SHARE:.0%}, and "
    "hides the gap between two settings that are accurate enough and whose FLOPs differ by more.",
    f"Two costs tie within their noise: {NOISE_SHARE:.0%} of each metered window, "
    f"{FLAGGED_NOISE_SHARE:.0%} of a flagged one, or the idle power's noise if that is more. "
    "FLOPs have no noise.",
    f"Models of one backbone, size and precision whose FLOPs agree within {SAME_FLOPS_SHARE:.0%} "
    "get one energy of use, from all their windows. Only their training tells their costs apart.",
    "Settings of one method and network that train with as many FLOPs, in the same way, cost "
    "the same, whatever was measured.",
    "A method whose model does not depend on the order of the classes is never told to retrain.",
)
COMPARISON_RULES = (
    "The settings are ordered by their accuracy, averaged over the tasks and the seeds.",
    "A setting ties with the first unless the gap exceeds what chance gives 1 time in 20, "
    "judged by their answers on the same photos and by their seeds. A gap of over "
    f"{WIDEST_TIE_POINTS} points is never a tie.",
    "The choice is the cheapest of those that tie. All that cost the same are named, the most "
    "accurate first. The spread over seeds adds to a cost's noise.",
    *COST_RULES,
    "The idle workstation and wrong answers are on the bill, but do not decide the choice.",
)


# The conclusion


def finding(comparison: Comparison) -> list[str]:
    """Return the sentences of a comparison's conclusion, the recommendation first."""
    sentences = [recommendation(comparison)]
    if warning := too_high_warning(comparison.groups):
        sentences.append(warning)
    if comparison.choices:
        sentences += how_to_train_longer(_rivals(comparison))

    sentences += _reasons(comparison)
    sentences += _failures_on_new_classes(comparison)
    if comparison.cost.name == "energy":
        sentences.append(f"Energy is {comparison.energy_meaning}.")
        sentences += _prices_on_the_front(comparison)
    if comparison.is_synthetic:
        sentences.append(SYNTHETIC)
    return sentences


def recommendation(comparison: Comparison) -> str:
    """Return which setting to choose and how accurate it ends, with the gravest doubts."""
    chosen = comparison.recommended
    if chosen is None:
        text = "These runs differ in their tasks or photos, so there is no best setting"
        if too_high_warning(comparison.groups):
            text += ", and their accuracies may be too high"
        return f"{text}."

    sentences = [_choice_and_last_accuracy(comparison, chosen)]
    if warning := untested_warning(chosen):
        sentences.append(warning)
    if chosen.retrains_needlessly:
        sentences.append("Leave its joint updates out, since they cannot change its model.")
    if warning := undertrained_warning(_rivals(comparison)):
        sentences.append(warning)
    on_test_photos = chosen.last_accuracy(metric.ACCURACY_TEST)
    if on_test_photos and chosen.accuracy_key != metric.ACCURACY_TEST:
        sentences.append(f"On the test photos it has {on_test_photos.brief()}.")
    return " ".join(sentences)


def _choice_and_last_accuracy(comparison: Comparison, chosen: RunGroup) -> str:
    key = chosen.accuracy_key
    if last := chosen.last_accuracy(key):
        accuracy = last.in_words(photo_noun(key))
    else:
        accuracy = percent(chosen.series(key)[-1].mean)
    if too_high_warning([chosen]):
        accuracy += f", which is {TOO_HIGH}"

    names = list(dict.fromkeys(_name_to_recommend(group) for group in comparison.choices))
    if len(comparison.groups) == 1:
        return f"{names[0]} ends at {accuracy}."
    if len(names) == 1:
        return f"Choose {names[0]}. It ends at {accuracy}."
    return (
        f"Choose {' or '.join(names)}: they tie on accuracy and cost. "
        f"{names[0]} ends at {accuracy}."
    )


def _name_to_recommend(group: RunGroup) -> str:
    """Return a group's name, without its joint updates if they cannot change its model."""
    if not group.is_order_free:
        return group.name
    label = re.sub(r", joint_update=\S+(?<!,)", "", group.label)
    return replace(group, label=label).name


def _rivals(comparison: Comparison) -> list[RunGroup]:
    return [group for group in comparison.groups if group not in comparison.choices]


def undertrained_warning(rivals: Sequence[RunGroup]) -> str | None:
    """Return a warning if any of the settings that lost were undertrained."""
    undertrained = [group for group in rivals if group.is_undertrained]
    if not undertrained:
        return None
    verb = "was" if len(undertrained) == 1 else "were"
    return f"But {_join_names(undertrained)} {verb} undertrained, and may win with more epochs."


def how_to_train_longer(rivals: Sequence[RunGroup]) -> list[str]:
    """Return sentences with the commands that give the undertrained settings twice the epochs."""
    undertrained = [group for group in rivals if group.is_undertrained]
    commands = commands_for_longer_training(undertrained)
    return [f"To train twice as long: `{command}`" for command in commands]


# The reasons for the choice


def _reasons(comparison: Comparison) -> list[str]:
    """Return the sentences that weigh the settings against each other."""
    groups = comparison.groups
    chosen = comparison.recommended
    if chosen is None or len(groups) == 1:
        return [f"{group.name} {_accuracy_and_cost(comparison, group)}." for group in groups]

    if len(comparison.leaders) == 1:
        sentences = _sole_leader(comparison)
    else:
        sentences = _tied_leaders(comparison, chosen)
    return sentences + _less_accurate(comparison, chosen) + one_seed_warning(comparison)


def _sole_leader(comparison: Comparison) -> list[str]:
    best, *others = comparison.groups
    if all(accuracy_gap(best, other).is_clear for other in others):
        verdict = "wins on accuracy"
    else:
        verdict = "is far ahead, though the photos are too few or too alike to prove it"
    runner_up = others[0]
    return [
        f"{best.name} {verdict}: it {_accuracy_and_cost(comparison, best)}.",
        f"It leads {runner_up.name} by {_lead(best, runner_up)}.",
    ]


def _tied_leaders(comparison: Comparison, chosen: RunGroup) -> list[str]:
    leaders = comparison.leaders
    best = leaders[0]
    rival = leaders[1] if chosen is best else chosen
    tie = f"{_join_names(leaders)} tie on accuracy"
    if round(best.accuracy.mean - rival.accuracy.mean, 1) != 0:
        tie += f": {best.name} leads {rival.name} by {_lead(best, rival)}"

    others = [group for group in leaders if group is not chosen]
    as_cheap = [group for group in others if not comparison.costs_more(group, chosen)]
    if as_cheap:
        reason = f"costs the same as {_join_names(as_cheap)}, within the noise, and scored no lower"
    else:
        reason = "is the cheapest of them"
    return [f"{tie}.", f"{chosen.name} {reason}: it {_accuracy_and_cost(comparison, chosen)}."]


def _less_accurate(comparison: Comparison, chosen: RunGroup) -> list[str]:
    """Offer the settings on the Pareto front that save something, and name the others."""
    bargains = [group for group in comparison.front if comparison.costs_more(chosen, group)]
    sentences = [_saving(comparison, group, chosen) for group in reversed(bargains)]

    costlier = []
    as_costly = []
    cheaper = []
    for group in comparison.groups:
        if group in comparison.leaders or group in bargains:
            continue
        if comparison.costs_more(group, chosen):
            costlier.append(group)
        elif comparison.costs_more(chosen, group):
            cheaper.append(group)
        else:
            as_costly.append(group)

    groups_by_verdict = {
        "Less accurate, and more expensive": costlier,
        "Less accurate, at a cost that is the same within the noise": as_costly,
        f"Cheaper than {chosen.name}, but behind another cheap setting": cheaper,
    }
    for verdict, groups in groups_by_verdict.items():
        if groups:
            sentences.append(f"{verdict}: {_join_names(groups)}.")
    return sentences


def _saving(comparison: Comparison, group: RunGroup, chosen: RunGroup) -> str:
    cost_share = comparison.total(group).mean / comparison.total(chosen).mean
    points_less = chosen.accuracy.mean - group.accuracy.mean
    return (
        f"{group.name} averages {group.accuracy.as_text(percent)}, {points_less:.1f} points less, "
        f"for {cost_share:.0%} of {chosen.name}'s {comparison.cost.title} "
        f"({_total_cost(comparison, group)})."
    )


def one_seed_warning(comparison: Comparison) -> list[str]:
    """Return a warning if a win is small enough to come from a seed that was never varied."""
    best, *others = comparison.groups
    close_behind = []
    for group in others:
        has_one_seed = best.accuracy.sd is None or group.accuracy.sd is None
        is_close = best.accuracy.mean - group.accuracy.mean < _SEED_NOISE_POINTS
        if has_one_seed and is_close and group not in comparison.leaders:
            close_behind.append(group)
    if not close_behind:
        return []
    return [
        f"The lead of {best.name} over {_join_names(close_behind)} rests on one seed, and another "
        "seed can move a few points. To be sure, add --seed 1,2,3."
    ]


def _failures_on_new_classes(comparison: Comparison) -> list[str]:
    """Name the settings that fail on new classes, which are too few to show in the average."""
    sentences = []
    for group in comparison.groups:
        later_tasks = group.series(metric.ACCURACY_NEW)[1:]
        accuracies = [point.mean for point in later_tasks if not math.isnan(point.mean)]
        if accuracies and fmean(accuracies) < _MIN_SHARE_ON_NEW_CLASSES * group.accuracy.mean:
            sentences.append(
                f"{group.name} hardly recognises a class in the task that brings it: "
                f"{percent(fmean(accuracies))} on average."
            )
    return sentences


def _lead(first: RunGroup, second: RunGroup) -> str:
    gap = accuracy_gap(first, second)
    if gap.margin == 0 and (first.is_tracked or second.is_tracked):
        return f"{gap.size:.1f} points on average"
    return f"{gap.size:.1f} points on average, where chance can give {gap.margin:.1f}"


def _accuracy_and_cost(comparison: Comparison, group: RunGroup) -> str:
    cost = comparison.cost
    period = describe_period(cost, comparison.settings, len(group.increments))
    return (
        f"averages {group.accuracy.as_text(percent)}, "
        f"for {_total_cost(comparison, group)} ({cost.title} over {period})"
    )


def _join_names(groups: Sequence[RunGroup]) -> str:
    *others, last = [group.name for group in groups]
    return f"{', '.join(others)} and {last}" if others else last


# Costs and the yearly bill


def _total_cost(comparison: Comparison, group: RunGroup) -> str:
    if all(comparison.cost.is_too_small(run) for run in group.runs):
        return f"an amount {TOO_SMALL}"
    return comparison.total(group).as_text(comparison.cost.format_value)


def describe_period(cost: Cost, settings: CostSettings, task_count: int) -> str:
    """Return what a total cost covers, such as "3 tasks and 21 days of 500 predictions"."""
    tasks = counted(task_count, "task")
    if not cost.predictions_per_task:
        return tasks
    days = task_count * settings.days_per_task
    return f"{tasks} and {days:,.10g} days of {settings.predictions_per_day:,.10g} predictions"


def price_and_co2(kwh: float, settings: CostSettings) -> list[str]:
    """Return the price and the CO₂ of an energy as text, each only if its rate is given."""
    amounts = []
    if settings.price_per_kwh is not None:
        amounts.append(money(kwh * settings.price_per_kwh, settings.currency))
    if carbon := settings.carbon:
        amounts.append(f"{mass(kwh * carbon.g_per_kwh)} of CO₂")
    return amounts


def _prices_on_the_front(comparison: Comparison) -> list[str]:
    clauses = []
    for group in reversed(comparison.front):
        amounts = price_and_co2(comparison.total(group).mean, comparison.settings)
        if amounts:
            clauses.append(f"{' and '.join(amounts)} for {group.name}")
    if not clauses:
        return []
    return [f"That energy comes to {'; '.join(clauses)}."]


def bill_line(bill: YearlyBill) -> str:
    """Return a year's bill as one line for the terminal."""
    tile = describe_bill(bill)
    return f"Cost a year: {tile.headline}. {' '.join(tile.details)}"


def describe_bill(bill: YearlyBill) -> Tile:
    """Return a year's total energy and price, with a sentence on each of their parts."""
    settings = bill.settings
    totals = []
    if bill.energy is None:
        details = ["The runs have no energy total. Give them a --meter."]
    else:
        details = _energy_details(bill.energy, settings)

    if bill.kwh_by_item:
        total_kwh = sum(bill.kwh_by_item.values())
        totals.append(_format_kwh(total_kwh))
        if settings.price_per_kwh is None:
            price = f"{bill.price_per_kwh} {settings.currency} a kWh"
            details.append(f"The price is assumed: {price} (--price-per-kwh).")
        if carbon := settings.carbon:
            details.append(f"That is {mass(total_kwh * carbon.g_per_kwh)} of CO₂, at {carbon}.")
    if bill.wrong_answers_price is not None:
        price = money(bill.wrong_answers_price, settings.currency)
        details.append(f"{bill.wrong_answers:,.0f} wrong answers, at the last accuracy: {price}.")
    if bill.price_by_item:
        totals.append(money(sum(bill.price_by_item.values()), settings.currency))

    if totals:
        return Tile(", ".join(totals), details)
    if bill.energy is None:
        return Tile("Unknown", details)
    return Tile(TOO_SMALL.capitalize(), details)


def _energy_details(energy: YearlyEnergy, settings: CostSettings) -> list[str]:
    task = "an update" if energy.has_updates else "learning everything anew"
    training = TOO_SMALL if energy.training_is_too_small else _format_kwh(energy.training_kwh)
    details = [f"Training, with {task} every {settings.days_per_task:g} days: {training}."]
    if energy.overhead_kwh is not None:
        details.append(f"Start-up, evaluation and export: {_format_kwh(energy.overhead_kwh)}.")
    details.append(_predictions_detail(energy, settings))
    details.append(f"Net energy, {energy.meaning}.")
    details.append(_idle_detail(energy, settings))
    return details


def _predictions_detail(energy: YearlyEnergy, settings: CostSettings) -> str:
    if not energy.predictions_were_metered:
        return "Predictions are left out, since they were not metered."
    if energy.predictions_kwh is None:
        return f"Predictions are left out, since they were {TOO_SMALL}."

    count = f"{energy.predictions_per_day:,.10g}"
    kwh = _format_kwh(energy.predictions_kwh)
    if settings.predictions_per_day:
        return f"{count} predictions a day: {kwh}."
    return f"Predictions are left out: {count} a day would add {kwh} (--predictions-per-day)."


def _idle_detail(energy: YearlyEnergy, settings: CostSettings) -> str:
    idling = f"{energy.idle_w:.0f} W for {energy.idle_hours_per_day:g} hours a day"
    kwh = _format_kwh(energy.idle_kwh)
    if settings.hours_per_day is None:
        return f"The idle workstation is left out: {idling} would add {kwh} (--hours-per-day)."
    return f"The idle workstation, at {idling}: {kwh}."


def _format_kwh(kwh: float) -> str:
    return f"{significant(kwh)} kWh"


# Retraining


def describe_retraining(group: RunGroup, all_groups: Sequence[RunGroup]) -> Tile:
    """Return how the chosen group retrains, and what the other groups show about that."""
    if group.is_order_free:
        return NO_RETRAINING_NEEDED
    if group.is_tracked:
        return Tile(
            "Up to your code", ["recil plans retraining only for the methods that it runs."]
        )

    how_to_plan = "`recil plan RUNS --min-accuracy A` finds the cheapest schedule for a target."
    later_kinds = {task.kind for run in group.runs for task in run.tasks[1:]}
    if not later_kinds:
        return Tile("Not tried", ["The runs have one task. Give --increments to learn in several."])
    if later_kinds == {"joint"}:
        return Tile("Retrained every task", [how_to_plan])
    if not any(other.retrains for other in all_groups if other.method == group.method):
        reason = "No run of this method retrained on all photos."
        return Tile("Not tried", [f"{reason} {HOW_TO_TRY_RETRAINING}"])

    rule = JointUpdates.parse(group.settings["joint_update"])
    details = ["That is the best of the schedules that were run.", how_to_plan]
    return Tile(describe_rule(rule).capitalize(), details)


def describe_rule(rule: JointUpdates) -> str:
    """Return a value of --joint-update in words, such as "retrained every 4 tasks"."""
    if rule.below_percent:
        return f"retrained whenever accuracy has fallen below {rule.below_percent:g}%"
    if rule.every == 1:
        return "retrained every task"
    if rule.every:
        return f"retrained every {counted(rule.every, 'task')}"
    if not rule.tasks:
        return "never retrained"
    noun = "tasks" if len(rule.tasks) > 1 else "task"
    return f"retrained at {noun} {format_task_numbers(rule.tasks)}"


def format_task_numbers(tasks: Sequence[int]) -> str:
    """Return ascending numbers as text, with three or more in a row shortened: "1, 4–7"."""
    stretches: list[list[int]] = []
    for task in tasks:
        if stretches and task - stretches[-1][-1] <= 1:
            stretches[-1].append(task)
        else:
            stretches.append([task])

    parts = []
    for stretch in stretches:
        if len(stretch) >= 3:
            parts.append(f"{stretch[0]}–{stretch[-1]}")
        else:
            parts += [str(task) for task in stretch]
    return ", ".join(parts) or "none"
