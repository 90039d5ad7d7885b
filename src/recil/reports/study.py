"""Tests each of the paper's findings on a study's runs."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from recil import metric
from recil.reports.compare.comparison import Comparison, differing_tasks
from recil.reports.compare.gaps import Gap, accuracy_gap, cost_gap
from recil.reports.compare.groups import RunGroup
from recil.studies.design import CONSTANT, CONTEXTS, INCREMENTAL_METHODS, MEMORY, UPDATE, VARIABLE
from recil.units import percent

Verdict = Literal["holds", "does not hold", "too close to tell", "not run"]
Comparisons = Mapping[str, Comparison]  # by the sweep's name
# Gaps that are all above 0 if the finding is true, each with its figures in words.
Evidence = Iterator[tuple[Gap, str]]
_WHY_LEFT_OUT = {
    VARIABLE: "The classes are too few for increments other than the constant ones.",
    CONTEXTS: "It needs validation photos in two contexts. --context-map finds them in file names.",
}


class Finding(NamedTuple):
    claim: str
    published: str
    ours: list[str]
    verdict: Verdict


def verdict_on(gaps: Sequence[Gap]) -> Verdict:
    if not gaps:
        return "not run"
    if any(-gap.size > gap.margin for gap in gaps):
        return "does not hold"
    return "holds" if all(gap.is_clear for gap in gaps) else "too close to tell"


def findings_of(comparisons: Comparisons, failed: Container[str] = ()) -> list[Finding]:
    """Return the verdicts. `failed` names the sweeps in which a cell has failed."""
    findings = []
    for claim, published, sweep, test in _CLAIMS:
        evidence = [*test(comparisons[sweep], comparisons)] if sweep in comparisons else []
        gaps, words = [gap for gap, _ in evidence], [text for _, text in evidence]
        if sweep in failed:
            words.append("A run of this experiment has failed, and is left out.")
        elif sweep not in comparisons and sweep in _WHY_LEFT_OUT:
            words.append(_WHY_LEFT_OUT[sweep])
        findings.append(Finding(claim, published, words, verdict_on(gaps)))
    return findings


def _of(comparison: Comparison, *methods: str) -> list[RunGroup]:
    return [one for one in comparison.groups if one.settings["method"] in methods]


def _pairs(
    comparison: Comparison, method: str, rivals: Sequence[str]
) -> Iterator[tuple[RunGroup, RunGroup]]:
    for own in _of(comparison, method):
        for rival in _of(comparison, *rivals):
            if rival is not own and not differing_tasks([own, rival]):
                yield own, rival


def _points(gap: Gap) -> str:
    return f"{gap.size:+.1f} ± {gap.margin:.1f} points"


def _lead(own: RunGroup, rival: RunGroup, names: str = "") -> tuple[Gap, str]:
    gap = accuracy_gap(own, rival)
    last = " and ".join(percent(one.series(one.accuracy_key)[-1].mean) for one in (own, rival))
    names = names or f"{own.name} against {rival.name}"
    return gap, f"{names}: {_points(gap)} on average. They end at {last}."


def _leads(method: str) -> Callable[[Comparison, Comparisons], Evidence]:
    return lambda own, _: (_lead(*pair) for pair in _pairs(own, method, INCREMENTAL_METHODS))


def _podnet_is_cheapest(comparison: Comparison, _: Comparisons) -> Evidence:
    spell = comparison.cost.spell
    for own, rival in _pairs(comparison, "podnet", (*INCREMENTAL_METHODS, "joint")):
        totals = " against ".join(spell(comparison.total(one).mean) for one in (own, rival))
        yield cost_gap(rival, own, comparison.cost), f"{own.name} against {rival.name}: {totals}."


def _task_gap(comparison: Comparison, *tasks: tuple[RunGroup, int]) -> tuple[Gap, list[str]]:
    """Return how much more the first of two tasks costs to train, and both costs in words."""
    cost = comparison.cost.without_use
    first, second = (group.series(cost.key)[task].mean for group, task in tasks)
    noises = (
        fmean(cost.noise_of_task(run, run.tasks[task]) for run in group.runs)
        for group, task in tasks
    )
    return Gap(first - second, math.hypot(*noises)), [cost.spell(first), cost.spell(second)]


def _costs_grow(comparison: Comparison, _: Comparisons) -> Evidence:
    for group in _of(comparison, "joint", "der"):
        gap, (last, first) = _task_gap(comparison, (group, -1), (group, 1))
        yield gap, f"{group.name}: {first} in task 1, and {last} in the last."


def _exemplars(group: RunGroup) -> str:
    return f"{group.series(metric.MEMORY_EXEMPLARS)[-1].mean:,.0f}"


def _memory_helps(comparison: Comparison, others: Comparisons) -> Evidence:
    if CONSTANT not in others:
        return
    for joint, large in _pairs(comparison, "joint", INCREMENTAL_METHODS):
        for its_joint, small in _pairs(others[CONSTANT], "joint", [large.settings["method"]]):
            if not differing_tasks([large, small]):
                sizes = f"{_exemplars(large)} exemplars against {_exemplars(small)}"
                yield _lead(large, small, f"{large.name} with {sizes}")
                continue
            wide, narrow = accuracy_gap(its_joint, small), accuracy_gap(joint, large)
            gap = Gap(wide.size - narrow.size, math.hypot(wide.margin, narrow.margin))
            behind = f"{narrow.size:.1f} behind joint training, against {wide.size:.1f}"
            yield gap, f"{large.name}: {_points(gap)}. It is {behind}."


def _with_and_without_update(
    comparison: Comparison, methods: Sequence[str]
) -> Iterator[tuple[RunGroup, RunGroup]]:
    for method in methods:
        yield from (pair for pair in _pairs(comparison, method, [method]) if pair[0].retrains)


def _update_lifts(comparison: Comparison, _: Comparisons) -> Evidence:
    for updated, plain in _with_and_without_update(comparison, INCREMENTAL_METHODS):
        yield _lead(updated, plain, f"{updated.name} against no update")


def _update_resets_cost(comparison: Comparison, _: Comparisons) -> Evidence:
    for updated, plain in _with_and_without_update(comparison, ["der"]):
        after = 1 + max(task.task for task in updated.runs[0].tasks if task.kind == "joint")
        gap, (without, since) = _task_gap(comparison, (plain, after), (updated, after))
        yield gap, f"The task after it takes {since}, against {without} without it."


def _context_matters(comparison: Comparison, _: Comparisons) -> Evidence:
    by_context = {one.settings["train_context"]: one for one in comparison.groups}
    for context, group in sorted(by_context.items()):
        own = group.last_accuracy(metric.ACCURACY_CONTEXT + context)
        for name, other in sorted(by_context.items()):
            unseen = other.last_accuracy(metric.ACCURACY_CONTEXT + context)
            if own and unseen and other is not group:
                reaches = own.accuracy - own.interval[0], unseen.interval[1] - unseen.accuracy
                figures = f"{percent(own.accuracy)} if trained on it, {percent(unseen.accuracy)}"
                gap = Gap(own.accuracy - unseen.accuracy, math.hypot(*reaches))
                yield gap, f"On {context}: {_points(gap)}. {figures} if trained on {name}."


# The paper's figures are read off its plots, of ImageNet-Subset unless they say otherwise.
_CLAIMS: list[tuple[str, str, str, Callable[[Comparison, Comparisons], Evidence]]] = [
    (
        "Joint training is the most accurate",
        "It ends at 79%, and the best of the others at 61%.",
        CONSTANT,
        _leads("joint"),
    ),
    (
        "DER is the most accurate of the four incremental methods",
        "DER ends at 61%, POD-AANet at 58%, FOSTER at 51% and PODNet at 49%.",
        CONSTANT,
        _leads("der"),
    ),
    (
        "PODNet costs the least of the five methods",
        "A task takes it 0.3 to 0.4 kWh, FOSTER 0.4 to 0.5, and POD-AANet 1.1 to 1.3.",
        CONSTANT,
        _podnet_is_cheapest,
    ),
    (
        "Joint training and DER cost more with every task",
        "Joint training rises from 0.5 to 3.3 kWh, and DER from 0.3 to 1.5.",
        CONSTANT,
        _costs_grow,
    ),
    (
        "DER also leads under variable increments",
        "It ends at 66% under both sequences, and the others at 44 to 53%.",
        VARIABLE,
        _leads("der"),
    ),
    (
        "A large memory narrows the gap to joint training",
        "That is the premise of its third experiment, whose figures were not available.",
        MEMORY,
        _memory_helps,
    ),
    (
        "A joint update raises the accuracy",
        "It lifts each curve to that of joint training.",
        UPDATE,
        _update_lifts,
    ),
    (
        "A joint update lowers DER's cost of a task",
        "The cost returns to its starting level.",
        UPDATE,
        _update_resets_cost,
    ),
    (
        "A context is recognised far better if it was trained on",
        "On InVar-100: 88 to 99% if it was, and 1 to 35% if not.",
        CONTEXTS,
        _context_matters,
    ),
]
