"""Writes a plan as one page that opens with the decision."""

from pathlib import Path

from recil.support.page import embedded, write_page
from recil.workflows.compare.costs import ENERGY
from recil.workflows.compare.decision import Decision, main_caveat
from recil.workflows.compare.retraining import HOW_TO_TRY, ORDER_FREE, is_order_free, ranges
from recil.workflows.compare.yearly import yearly_cost
from recil.workflows.plan import wording
from recil.workflows.plan.choice import RetrainingPlan
from recil.workflows.plan.command import command_for
from recil.workflows.plan.schedule import Retraining
from recil.workflows.plan.segments import segments_of

PAGE = "plan.html"


def decide(plan: RetrainingPlan) -> Decision:
    schedule = wording.chosen(plan)
    group = schedule.segments.group
    finished = [one for one in group.evidence if one.results.is_complete]
    task_kwh = None
    if all(ENERGY.total(one.results) is not None for one in finished):
        task_kwh = schedule.along(segments_of(group, ENERGY).cost).tolist()
    # The last model depends only on the last joint task, so such a run has the plan's own.
    alike = [
        one
        for one in finished
        if max(task.task for task in one.results.tasks if task.kind == "joint")
        == schedule.starts[-1]
    ]
    return Decision(
        yearly_cost([one.results for one in finished], task_kwh, plan.settings),
        _retraining(schedule),
        (alike or finished)[0],
        main_caveat(group, wording.warnings(plan), plan.caveats),
    )


def write_plan_page(plan: RetrainingPlan, figure: Path) -> None:
    """Write the page beside `figure`, which it shows."""
    answers = wording.answers(plan)
    write_page(
        figure.with_name(PAGE),
        "workflows/plan/page.html",
        verdict=wording.verdict(plan),
        decision=decide(plan),
        caveats=[*wording.warnings(plan), *plan.caveats],
        figure=embedded(figure.read_bytes(), "png"),
        answers=wording.answers_table(plan) if answers else None,
        front=wording.front_table(plan),
        commands={heading: command_for(schedule) for heading, schedule in answers.items()},
        notes=wording.notes(plan),
    )


def _retraining(schedule: Retraining) -> tuple[str, list[str]]:
    if is_order_free(schedule.segments.group):
        return "None needed", [ORDER_FREE]
    if schedule.segments.lacks_retraining:
        return "Not tried", [f"No run of this setting retrained on all photos. {HOW_TO_TRY}"]
    details = [f"The option is `--joint-update {schedule.rule}`."]
    if schedule.updates:
        details.append(f"In these runs, that is at: {ranges(schedule.updates)}.")
    return wording.in_words(schedule).capitalize(), details
