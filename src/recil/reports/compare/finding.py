"""States a comparison's conclusion in words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isnan
from statistics import fmean

from recil import metric
from recil.reports.compare.commands import commands_for_longer_training
from recil.reports.compare.comparison import Comparison, accuracy
from recil.reports.compare.costs import bill, period
from recil.reports.compare.gaps import accuracy_gap
from recil.reports.compare.groups import RunGroup
from recil.reports.wording import coverage_warning, optimism_warning, photo_noun
from recil.runs.net_energy import TOO_SMALL
from recil.units import percent

SYNTHETIC = "The data is synthetic, so this says nothing about real photos."
TOO_HIGH = "maybe too high: new photos may score far lower"
_LEAST_SHARE_FOR_NEW_CLASSES = 1 / 3
# Another seed seldom moves an average accuracy by more than this.
_SEED_POINTS = 5


def finding(comparison: Comparison) -> list[str]:
    """Return the sentences of a comparison's conclusion, the recommendation first."""
    groups = comparison.groups
    sentences = [recommendation(comparison), *filter(None, [too_high_warning(groups)])]
    if comparison.choices:
        sentences += how_to_train_longer([one for one in groups if one not in comparison.choices])
    sentences += _reasons(comparison)
    if comparison.cost.name == "energy":
        sentences += [f"Energy is {comparison.energy_meaning}.", *_bills(comparison)]
    if comparison.is_synthetic:
        sentences.append(SYNTHETIC)
    return sentences


def recommendation(comparison: Comparison) -> str:
    if (chosen := comparison.recommended) is None:
        is_bound = too_high_warning(comparison.groups)
        bound = ", and their accuracies may be too high" if is_bound else ""
        return f"These runs differ in their tasks or photos, so there is no best setting{bound}."
    key = chosen.accuracy_key
    last = chosen.last_accuracy(key)
    figure = last.in_words(photo_noun(key)) if last else percent(chosen.series(key)[-1].mean)
    bound = f", which is {TOO_HIGH}" if too_high_warning([chosen]) else ""
    first, *equals = dict.fromkeys(map(_without_needless_retraining, comparison.choices))
    if len(comparison.groups) == 1:
        subject = first
    elif equals:
        subject = f"Choose {' or '.join([first, *equals])}: they tie on accuracy and cost. {first}"
    else:
        subject = f"Choose {first}. It"
    sentences = [f"{subject} ends at {figure}{bound}.", untested_warning(chosen)]
    if chosen.is_order_free and chosen.retrains:
        sentences.append("Leave its joint updates out, since they cannot change its model.")
    rivals = [one for one in comparison.groups if one not in comparison.choices]
    sentences.append(undertrained_warning(rivals))
    if key != metric.ACCURACY_TEST and (tested := chosen.last_accuracy(metric.ACCURACY_TEST)):
        sentences.append(f"On the test photos it has {tested.brief()}.")
    return " ".join(filter(None, sentences))


def _without_needless_retraining(group: RunGroup) -> str:
    if not group.is_order_free:
        return group.name
    return replace(group, label=re.sub(r", joint_update=\S+(?<!,)", "", group.label)).name


def undertrained_warning(rivals: Sequence[RunGroup]) -> str | None:
    if not (poor := [one for one in rivals if one.is_undertrained]):
        return None
    were = "was" if len(poor) == 1 else "were"
    return f"But {_listed(poor)} {were} undertrained, and may win with more epochs."


def how_to_train_longer(rivals: Sequence[RunGroup]) -> list[str]:
    commands = commands_for_longer_training([one for one in rivals if one.is_undertrained])
    return [f"To train twice as long: `{command}`" for command in commands]


def untested_warning(group: RunGroup) -> str | None:
    """Return a warning if the photos that the group is scored on lack some of its classes."""
    tasks = [run.tasks[-1] for run in group.runs if run.tasks]
    warnings = (coverage_warning(task, group.accuracy_key) for task in tasks)
    return next(filter(None, warnings), None)


def too_high_warning(groups: Sequence[RunGroup]) -> str | None:
    """Return why the groups' accuracy may be too high, with the remedy, or else None."""
    tasks = [run.tasks[-1] for group in groups for run in group.runs if run.tasks]
    warnings = (optimism_warning(task, groups[0].accuracy_key) for task in tasks)
    return next(filter(None, warnings), None)


def _reasons(comparison: Comparison) -> list[str]:
    """Return the sentences that weigh the settings against each other."""
    groups, chosen = comparison.groups, comparison.recommended
    if chosen is None or len(groups) == 1:
        sentences = [f"{group.name} {_figures(comparison, group)}." for group in groups]
    else:
        sentences = [
            *_most_accurate(comparison, chosen),
            *_less_accurate(comparison, chosen),
            *one_seed_warning(comparison),
        ]
    return [*sentences, *_neglecting_new_classes(comparison)]


def one_seed_warning(comparison: Comparison) -> list[str]:
    """Return a warning if a win is small enough to come from a seed that was never varied."""
    best, *others = comparison.groups
    doubtful = [
        one
        for one in others
        if one not in comparison.leaders
        and None in (accuracy(best).sd, accuracy(one).sd)
        and accuracy(best).mean - accuracy(one).mean < _SEED_POINTS
    ]
    if not doubtful:
        return []
    return [
        f"The lead of {best.name} over {_listed(doubtful)} rests on one seed, and another seed "
        "can move a few points. To be sure, add --seed 1,2,3."
    ]


def _most_accurate(comparison: Comparison, chosen: RunGroup) -> Iterator[str]:
    best, *tied = comparison.leaders
    if not tied:
        second = comparison.groups[1]
        lead = "is far ahead, though the photos are too few or too alike to prove it"
        if all(accuracy_gap(best, one).is_clear for one in comparison.groups[1:]):
            lead = "wins on accuracy"
        yield f"{best.name} {lead}: it {_figures(comparison, best)}."
        yield f"It leads {second.name} by {_points(best, second)}."
        return
    rival = tied[0] if chosen is best else chosen
    lead = f": {best.name} leads {rival.name} by {_points(best, rival)}"
    is_level = round(accuracy(best).mean - accuracy(rival).mean, 1) == 0
    yield f"{_listed(comparison.leaders)} tie on accuracy{'' if is_level else lead}."
    others = [one for one in comparison.leaders if one is not chosen]
    if as_cheap := [one for one in others if not comparison.costs_more(one, chosen)]:
        why = f"costs the same as {_listed(as_cheap)}, within the noise, and scored no lower"
    else:
        why = "is the cheapest of them"
    yield f"{chosen.name} {why}: it {_figures(comparison, chosen)}."


def _less_accurate(comparison: Comparison, chosen: RunGroup) -> Iterator[str]:
    """Offer the settings on the Pareto front that save something, and name the others."""
    offered = [one for one in comparison.front if comparison.costs_more(chosen, one)]
    for group in reversed(offered):
        share = comparison.total(group).mean / comparison.total(chosen).mean
        points = accuracy(chosen).mean - accuracy(group).mean
        saving = f"{share:.0%} of {chosen.name}'s {comparison.cost.title}"
        yield (
            f"{group.name} averages {accuracy(group).spelled(percent)}, {points:.1f} points less, "
            f"for {saving} ({_cost(comparison, group)})."
        )
    rest = [one for one in comparison.groups if one not in (*comparison.leaders, *offered)]
    costlier = [one for one in rest if comparison.costs_more(one, chosen)]
    cheaper = [one for one in rest if comparison.costs_more(chosen, one)]
    level = [one for one in rest if one not in (*costlier, *cheaper)]
    for words, groups in (
        ("Less accurate, and more expensive", costlier),
        ("Less accurate, at a cost that is the same within the noise", level),
        (f"Cheaper than {chosen.name}, but behind another cheap setting", cheaper),
    ):
        if groups:
            yield f"{words}: {_listed(groups)}."


def _neglecting_new_classes(comparison: Comparison) -> Iterator[str]:
    """Name the settings that fail on new classes, which are too few to show in the average."""
    for group in comparison.groups:
        later = [one.mean for one in group.series(metric.ACCURACY_NEW)[1:] if not isnan(one.mean)]
        if later and fmean(later) < _LEAST_SHARE_FOR_NEW_CLASSES * accuracy(group).mean:
            yield (
                f"{group.name} hardly recognises a class in the task that brings it: "
                f"{percent(fmean(later))} on average."
            )


def _points(first: RunGroup, second: RunGroup) -> str:
    gap = accuracy_gap(first, second)
    return f"{gap.size:.1f} points on average, where chance can give {gap.margin:.1f}"


def _figures(comparison: Comparison, group: RunGroup) -> str:
    average = accuracy(group).spelled(percent)
    covered = period(comparison.cost, comparison.settings, len(group.increments))
    cost = f"{_cost(comparison, group)} ({comparison.cost.title} over {covered})"
    return f"averages {average}, for {cost}"


def _cost(comparison: Comparison, group: RunGroup) -> str:
    if all(map(comparison.cost.is_too_small, group.runs)):
        return f"an amount {TOO_SMALL}"
    return comparison.total(group).spelled(comparison.cost.spell)


def _bills(comparison: Comparison) -> list[str]:
    """State the price and the CO₂ of each setting on the Pareto front."""
    priced = [
        f"{' and '.join(items)} for {group.name}"
        for group in reversed(comparison.front)
        if (items := bill(comparison.total(group).mean, comparison.settings))
    ]
    return [f"That energy comes to {'; '.join(priced)}."] if priced else []


def _listed(groups: Sequence[RunGroup]) -> str:
    *others, last = [group.name for group in groups]
    return f"{', '.join(others)} and {last}" if others else last
