"""States a comparison's conclusion in words. A lead within the spread is not called a win."""

from collections.abc import Iterator
from math import isnan
from statistics import fmean

from recil import metric
from recil.support.units import percent
from recil.workflows.compare.comparison import Comparison, accuracy
from recil.workflows.compare.costs import bill
from recil.workflows.compare.groups import RunGroup

_LEAST_SHARE_FOR_NEW_CLASSES = 1 / 3


def finding(comparison: Comparison) -> list[str]:
    """Return the sentences of a comparison's conclusion, the main one first."""
    groups = comparison.groups
    if len(groups) == 1:
        sentences = [f"{groups[0].label} {_figures(comparison, groups[0])}."]
    elif not comparison.has_one_sequence:
        sentences = ["These runs learned different tasks, so there is no best setting."]
        sentences += [f"{group.label} {_figures(comparison, group)}." for group in groups]
    else:
        sentences = [_most_accurate(comparison), *_cheaper(comparison), *_beaten(comparison)]
    sentences += _neglecting_new_classes(comparison)
    if len(groups) > 1 and (single := [one for one in groups if accuracy(one).sd is None]):
        who = "Each setting" if len(single) == len(groups) else f"{_listed(single)} each"
        sentences.append(
            f"{single[0].label if len(single) == 1 else who} ran with one seed and class order, "
            "so the spread is unknown, and a lead may be chance."
        )
    if comparison.cost.name == "energy":
        sentences += [f"Energy is {comparison.energy_meaning}.", *_bills(comparison)]
    if any(run.synthetic_data for run in comparison.runs):
        sentences.append("The data is synthetic, so this says nothing about real photos.")
    return sentences


def _most_accurate(comparison: Comparison) -> str:
    best, *others = comparison.groups
    unbeaten = [one for one in others if not accuracy(best).clearly_exceeds(accuracy(one))]
    figures = _figures(comparison, best)
    if not unbeaten:
        return f"{best.label} wins on accuracy: it {figures}."
    within = [one for one in unbeaten if None not in (accuracy(one).sd, accuracy(best).sd)]
    tie = f" Its lead over {_listed(within)} is within the spread." if within else ""
    return f"{best.label} has the highest accuracy: it {figures}.{tie}"


def _cheaper(comparison: Comparison) -> list[str]:
    """Compare the other settings on the Pareto front with the most accurate one."""
    *cheaper, best = comparison.front
    title, best_total = comparison.cost.title, comparison.total(best)
    if not cheaper:
        rivals = [one for one in comparison.groups if one is not best]
        close = [one for one in rivals if _is_close_in_cost(comparison, best, one)]
        tie = f", though within the spread of {_listed(close)}" if close else ""
        return [f"It also takes the least {title}{tie}."]
    sentences = []
    for group in reversed(cheaper):
        total = comparison.total(group)
        if _is_close_in_cost(comparison, group, best) or total.mean <= 0:
            saving = f"with {title} within the spread of {best.label}'s"
        else:
            saving = f"for {total.mean / best_total.mean:.0%} of {best.label}'s {title}"
        points = accuracy(best).mean - accuracy(group).mean
        sentences.append(
            f"{group.label} averages {accuracy(group).spelled(percent)}, {points:.1f} points less, "
            f"{saving} ({_cost(comparison, group)})."
        )
    return sentences


def _beaten(comparison: Comparison) -> list[str]:
    """Name the settings that are not on the Pareto front."""

    def is_clearly_beaten(group: RunGroup) -> bool:
        return any(
            accuracy(other).clearly_exceeds(accuracy(group))
            and comparison.total(group).clearly_exceeds(comparison.total(other))
            for other in comparison.groups
        )

    behind = [group for group in comparison.groups if group not in comparison.front]
    clear = [group for group in behind if is_clearly_beaten(group)]
    unclear = [group for group in behind if group not in clear]
    return [
        f"{words}: {_listed(groups)}."
        for words, groups in (
            ("Beaten on both accuracy and cost", clear),
            (
                "Behind on both accuracy and cost, though one gap or both may be chance",
                unclear,
            ),
        )
        if groups
    ]


def _neglecting_new_classes(comparison: Comparison) -> Iterator[str]:
    """Name the settings that fail on new classes, which are too few to show in the average."""
    for group in comparison.groups:
        later = [one.mean for one in group.series(metric.ACCURACY_NEW)[1:] if not isnan(one.mean)]
        if later and fmean(later) < _LEAST_SHARE_FOR_NEW_CLASSES * accuracy(group).mean:
            yield (
                f"{group.label} hardly recognises a class in the task that brings it: "
                f"{percent(fmean(later))} on average."
            )


def _is_close_in_cost(comparison: Comparison, cheaper: RunGroup, costlier: RunGroup) -> bool:
    low, high = comparison.total(cheaper), comparison.total(costlier)
    return None not in (low.sd, high.sd) and not high.clearly_exceeds(low)


def _figures(comparison: Comparison, group: RunGroup) -> str:
    average = accuracy(group).spelled(percent)
    return f"averages {average}, for {_cost(comparison, group)} ({comparison.cost.title})"


def _cost(comparison: Comparison, group: RunGroup) -> str:
    return comparison.total(group).spelled(comparison.cost.spell)


def _bills(comparison: Comparison) -> list[str]:
    """State the price and the CO₂ of each setting on the Pareto front."""
    priced = [
        f"{' and '.join(items)} for {group.label}"
        for group in reversed(comparison.front)
        if (items := bill(comparison.total(group).mean, comparison.settings))
    ]
    return [f"That energy comes to {'; '.join(priced)}."] if priced else []


def _listed(groups: list[RunGroup]) -> str:
    *others, last = [group.label for group in groups]
    separator = "; " if any("," in label for label in others) else ", "
    return f"{separator.join(others)} and {last}" if others else last
