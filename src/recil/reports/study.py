"""Tests each of the paper's findings on a study's runs, and writes the study's page."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from recil import metric
from recil.config.settings import RunRequest
from recil.errors import writing_to
from recil.reports.compare.compare import OVERVIEW_PNG, Report
from recil.reports.compare.comparison import Comparison, differing_tasks
from recil.reports.compare.costs import Cost
from recil.reports.compare.gaps import Gap, accuracy_gap, cost_gap
from recil.reports.compare.groups import RunGroup
from recil.reports.compare.tables import overview_table
from recil.reports.compare.wording import finding
from recil.reports.page import data_url, write_page
from recil.units import percent

# The names of a study's sweeps, one for each of the paper's experiments.
CONSTANT = "constant"
VARIABLE = "variable"
MEMORY = "memory"
UPDATE = "update"
CONTEXTS = "contexts"

INCREMENTAL_METHODS = ("podnet", "der", "foster", "pod-aanet")

_WHY_LEFT_OUT = {
    VARIABLE: "The classes are too few for increments other than the constant ones.",
    CONTEXTS: "It needs validation photos in two contexts. --context-map finds them in file names.",
}

Verdict = Literal["holds", "does not hold", "too close to tell", "not run"]
Comparisons = Mapping[str, Comparison]  # by the sweep's name


class PaperFinding(NamedTuple):
    """One of the paper's findings, and whether a study's runs confirm it."""

    claim: str
    published: str  # the paper's figures
    ours: list[str]  # the study's figures, or why it has none
    verdict: Verdict


class _Observation(NamedTuple):
    """A gap that is above 0 if a claim is true, and its figures as a sentence."""

    gap: Gap
    text: str


class _Claim(NamedTuple):
    text: str
    published: str
    sweep: str  # the sweep whose runs test it
    observe: Callable[[Comparisons], Iterator[_Observation]]


def findings_of(comparisons: Comparisons, failed: Container[str] = ()) -> list[PaperFinding]:
    """Return the verdict on each of the paper's findings.

    Args:
        comparisons: The comparison of each sweep that has finished runs, by the sweep's name.
        failed: The names of the sweeps in which a cell has failed.
    """
    findings = []
    for claim in _CLAIMS:
        has_runs = claim.sweep in comparisons
        observations = list(claim.observe(comparisons)) if has_runs else []

        sentences = [observation.text for observation in observations]
        if claim.sweep in failed:
            sentences.append("A run of this experiment has failed, and is left out.")
        elif not has_runs and claim.sweep in _WHY_LEFT_OUT:
            sentences.append(_WHY_LEFT_OUT[claim.sweep])

        verdict = verdict_on([observation.gap for observation in observations])
        findings.append(PaperFinding(claim.text, claim.published, sentences, verdict))
    return findings


def verdict_on(gaps: Sequence[Gap]) -> Verdict:
    """Judge a claim by the gaps that are all above 0 if it is true."""
    if not gaps:
        return "not run"
    if any(gap.size < -gap.margin for gap in gaps):
        return "does not hold"
    if all(gap.is_clear for gap in gaps):
        return "holds"
    return "too close to tell"


def write_study_page(
    path: Path,
    settings: RunRequest,
    findings: Sequence[PaperFinding],
    main_report: Report,
    reports: Mapping[str, Report],
    faults: Mapping[str, str],
) -> None:
    """Write the page with a study's verdicts, its recommendation and links to its reports.

    Args:
        path: The HTML file to write.
        settings: The settings that all the study's runs share.
        findings: The verdicts, from `findings_of`.
        main_report: The report whose recommendation and figure the page repeats.
        reports: Each sweep's report, by the sweep's name.
        faults: Why a cell has failed, by the cell's name.
    """
    comparison = main_report.comparison
    with writing_to(path.parent):
        overview_png = (main_report.folder / OVERVIEW_PNG).read_bytes()
        write_page(
            path,
            "study.html",
            data_name=Path(settings.data).name,
            settings=settings,
            seeds=sorted({run.typed_settings.seed for run in comparison.runs}),
            faults=faults,
            paper_findings=findings,
            comparison=comparison,
            conclusion=finding(comparison),
            overview=overview_table(comparison),
            picture=data_url(overview_png, "png"),
            reports=reports,
        )


def _joint_is_most_accurate(comparisons: Comparisons) -> Iterator[_Observation]:
    return _leads_over_incremental_methods(comparisons[CONSTANT], "joint")


def _der_is_most_accurate(comparisons: Comparisons) -> Iterator[_Observation]:
    return _leads_over_incremental_methods(comparisons[CONSTANT], "der")


def _der_leads_under_variable_increments(comparisons: Comparisons) -> Iterator[_Observation]:
    return _leads_over_incremental_methods(comparisons[VARIABLE], "der")


def _podnet_is_cheapest(comparisons: Comparisons) -> Iterator[_Observation]:
    comparison = comparisons[CONSTANT]
    cost = comparison.cost
    for podnet, rival in _comparable_pairs(comparison, "podnet", [*INCREMENTAL_METHODS, "joint"]):
        podnet_total = cost.format_value(comparison.total(podnet).mean)
        rival_total = cost.format_value(comparison.total(rival).mean)
        text = f"{podnet.name} against {rival.name}: {podnet_total} against {rival_total}."
        yield _Observation(cost_gap(rival, podnet, cost), text)


def _costs_grow(comparisons: Comparisons) -> Iterator[_Observation]:
    comparison = comparisons[CONSTANT]
    cost = comparison.cost.without_use
    for group in _groups_of(comparison, ["joint", "der"]):
        first = _task_cost(group, 1, cost)
        last = _task_cost(group, -1, cost)
        first_cost = cost.format_value(first.size)
        figures = f"{first_cost} in task 1, and {cost.format_value(last.size)} in the last"
        yield _Observation(_difference(last, first), f"{group.name}: {figures}.")


def _memory_narrows_the_gap(comparisons: Comparisons) -> Iterator[_Observation]:
    """Compare each method's run with a large memory to its run under constant increments."""
    if CONSTANT not in comparisons:
        return
    for large_joint, large in _comparable_pairs(comparisons[MEMORY], "joint", INCREMENTAL_METHODS):
        method = large.settings["method"]
        for small_joint, small in _comparable_pairs(comparisons[CONSTANT], "joint", [method]):
            if differing_tasks([large, small]):  # only their gaps to joint training are comparable
                narrow = accuracy_gap(large_joint, large)
                wide = accuracy_gap(small_joint, small)
                gain = _difference(wide, narrow)
                behind = f"{narrow.size:.1f} behind joint training, against {wide.size:.1f}"
                yield _Observation(gain, f"{large.name}: {_points(gain)}. It is {behind}.")
            else:
                sizes = f"{_exemplars(large):,.0f} exemplars against {_exemplars(small):,.0f}"
                yield _accuracy_lead(large, small, f"{large.name} with {sizes}")


def _update_raises_accuracy(comparisons: Comparisons) -> Iterator[_Observation]:
    for method in INCREMENTAL_METHODS:
        for updated, plain in _with_and_without_update(comparisons[UPDATE], method):
            yield _accuracy_lead(updated, plain, f"{updated.name} against no update")


def _update_lowers_ders_cost(comparisons: Comparisons) -> Iterator[_Observation]:
    comparison = comparisons[UPDATE]
    cost = comparison.cost.without_use
    for updated, plain in _with_and_without_update(comparison, "der"):
        last_update = max(task.task for task in updated.runs[0].tasks if task.kind == "joint")
        with_update = _task_cost(updated, last_update + 1, cost)
        without_update = _task_cost(plain, last_update + 1, cost)
        text = (
            f"The task after it takes {cost.format_value(with_update.size)}, "
            f"against {cost.format_value(without_update.size)} without it."
        )
        yield _Observation(_difference(without_update, with_update), text)


def _trained_context_is_better(comparisons: Comparisons) -> Iterator[_Observation]:
    groups = {group.settings["train_context"]: group for group in comparisons[CONTEXTS].groups}
    contexts = sorted(groups)
    for context in contexts:
        key = metric.ACCURACY_CONTEXT + context
        seen = groups[context].last_accuracy(key)
        for other_context in contexts:
            unseen = groups[other_context].last_accuracy(key)
            if other_context == context or seen is None or unseen is None:
                continue
            gap = _difference(
                Gap(seen.accuracy, margin=seen.accuracy - seen.interval[0]),
                Gap(unseen.accuracy, margin=unseen.interval[1] - unseen.accuracy),
            )
            text = (
                f"On {context}: {_points(gap)}. {percent(seen.accuracy)} if trained on it, "
                f"{percent(unseen.accuracy)} if trained on {other_context}."
            )
            yield _Observation(gap, text)


def _groups_of(comparison: Comparison, methods: Sequence[str]) -> list[RunGroup]:
    return [group for group in comparison.groups if group.settings["method"] in methods]


def _comparable_pairs(
    comparison: Comparison, method: str, rival_methods: Sequence[str]
) -> Iterator[tuple[RunGroup, RunGroup]]:
    """Pair each group of `method` with each rival group that has learned the same tasks."""
    for group in _groups_of(comparison, [method]):
        for rival in _groups_of(comparison, rival_methods):
            if rival is not group and not differing_tasks([group, rival]):
                yield group, rival


def _with_and_without_update(
    comparison: Comparison, method: str
) -> Iterator[tuple[RunGroup, RunGroup]]:
    for group, other in _comparable_pairs(comparison, method, [method]):
        if group.retrains:
            yield group, other


def _leads_over_incremental_methods(comparison: Comparison, method: str) -> Iterator[_Observation]:
    for group, rival in _comparable_pairs(comparison, method, INCREMENTAL_METHODS):
        yield _accuracy_lead(group, rival, f"{group.name} against {rival.name}")


def _accuracy_lead(group: RunGroup, rival: RunGroup, title: str) -> _Observation:
    gap = accuracy_gap(group, rival)
    ends = f"{percent(_last_accuracy(group))} and {percent(_last_accuracy(rival))}"
    return _Observation(gap, f"{title}: {_points(gap)} on average. They end at {ends}.")


def _last_accuracy(group: RunGroup) -> float:
    return group.series(group.accuracy_key)[-1].mean


def _exemplars(group: RunGroup) -> float:
    return group.series(metric.MEMORY_EXEMPLARS)[-1].mean


def _task_cost(group: RunGroup, task: int, cost: Cost) -> Gap:
    """Return the mean cost of training one task, with its measurement noise as the margin."""
    mean = group.series(cost.key)[task].mean
    noise = fmean(cost.noise_of_task(run, run.tasks[task]) for run in group.runs)
    return Gap(mean, noise)


def _difference(first: Gap, second: Gap) -> Gap:
    """Subtract two figures whose errors are independent."""
    return Gap(first.size - second.size, math.hypot(first.margin, second.margin))


def _points(gap: Gap) -> str:
    return f"{gap.size:+.1f} ± {gap.margin:.1f} points"


# The paper's figures are read off its plots, of ImageNet-Subset unless they say otherwise.
_CLAIMS = [
    _Claim(
        "Joint training is the most accurate",
        published="It ends at 79%, and the best of the others at 61%.",
        sweep=CONSTANT,
        observe=_joint_is_most_accurate,
    ),
    _Claim(
        "DER is the most accurate of the four incremental methods",
        published="DER ends at 61%, POD-AANet at 58%, FOSTER at 51% and PODNet at 49%.",
        sweep=CONSTANT,
        observe=_der_is_most_accurate,
    ),
    _Claim(
        "PODNet costs the least of the five methods",
        published="A task takes it 0.3 to 0.4 kWh, FOSTER 0.4 to 0.5, and POD-AANet 1.1 to 1.3.",
        sweep=CONSTANT,
        observe=_podnet_is_cheapest,
    ),
    _Claim(
        "Joint training and DER cost more with every task",
        published="Joint training rises from 0.5 to 3.3 kWh, and DER from 0.3 to 1.5.",
        sweep=CONSTANT,
        observe=_costs_grow,
    ),
    _Claim(
        "DER also leads under variable increments",
        published="It ends at 66% under both sequences, and the others at 44 to 53%.",
        sweep=VARIABLE,
        observe=_der_leads_under_variable_increments,
    ),
    _Claim(
        "A large memory narrows the gap to joint training",
        published="That is the premise of its third experiment, whose figures were not available.",
        sweep=MEMORY,
        observe=_memory_narrows_the_gap,
    ),
    _Claim(
        "A joint update raises the accuracy",
        published="It lifts each curve to that of joint training.",
        sweep=UPDATE,
        observe=_update_raises_accuracy,
    ),
    _Claim(
        "A joint update lowers DER's cost of a task",
        published="The cost returns to its starting level.",
        sweep=UPDATE,
        observe=_update_lowers_ders_cost,
    ),
    _Claim(
        "A context is recognised far better if it was trained on",
        published="On InVar-100: 88 to 99% if it was, and 1 to 35% if not.",
        sweep=CONTEXTS,
        observe=_trained_context_is_better,
    ),
]
