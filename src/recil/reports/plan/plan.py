"""Makes a retraining plan from stored runs, and writes its page, table and figure."""

from collections.abc import Sequence
from pathlib import Path

from recil.config.comparison import PlanSettings
from recil.errors import InputError, writing_to
from recil.reports.compare.bill import yearly_cost
from recil.reports.compare.costs import ENERGY
from recil.reports.compare.decision import HOW_TO_TRY, ORDER_FREE, Decision, main_caveat, ranges
from recil.reports.compare.rules import plan_rules
from recil.reports.outputs import claim_for_output
from recil.reports.page import embedded, write_page
from recil.reports.plan import wording
from recil.reports.plan.choice import RetrainingPlan, make_plan
from recil.reports.plan.figures import draw_plan
from recil.reports.plan.schedule import Retraining
from recil.reports.plan.segments import segments_of
from recil.reports.plot_style import save
from recil.reports.tables import write_csv
from recil.runs.tracking.collect import collect_runs

_TABLE, _FIGURES = "plan.csv", ("plan.png", "plan.pdf")
PAGE = "plan.html"


def plan_from_runs(names: Sequence[str | Path], settings: PlanSettings) -> RetrainingPlan:
    """Return the plan for the named runs, and write it to `settings.out` if that is given."""
    if not (settings.min_accuracy or settings.budget_kwh):
        raise InputError("A plan needs a target.", "Give --min-accuracy, --budget-kwh or both.")
    if settings.budget_kwh and settings.cost in ("time", "flops"):
        raise InputError(f"A budget in kWh cannot limit {settings.cost}.", "Leave --cost out.")
    plan = make_plan(collect_runs(names), settings)
    if folder := settings.out:
        claim_for_output(folder, [PAGE, _TABLE, *_FIGURES])
        with writing_to(folder):
            write_csv(folder / _TABLE, wording.plan_records(plan))
            for name in _FIGURES:
                save(draw_plan(plan), folder / name)
            _write_page(plan, folder / _FIGURES[0])
    return plan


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
        yearly_cost(
            [one.results for one in finished], task_kwh, schedule.accuracies[-1], plan.settings
        ),
        _retraining(schedule),
        (alike or finished)[0],
        main_caveat(group, wording.warnings(plan), plan.caveats),
    )


def _write_page(plan: RetrainingPlan, figure: Path) -> None:
    """Write the page beside `figure`, which it shows."""
    answers = wording.answers(plan)
    write_page(
        figure.with_name(PAGE),
        "plan.html",
        verdict=wording.verdict(plan),
        decision=decide(plan),
        caveats=[*wording.warnings(plan), *plan.caveats],
        figure=embedded(figure.read_bytes(), "png"),
        answers=wording.answers_table(plan) if answers else None,
        front=wording.front_table(plan),
        commands={heading: schedule.command for heading, schedule in answers.items()},
        notes=wording.notes(plan),
        rules=plan_rules(),
    )


def _retraining(schedule: Retraining) -> tuple[str, list[str]]:
    if schedule.segments.group.is_order_free:
        return "None needed", [ORDER_FREE]
    if schedule.segments.lacks_retraining:
        return "Not tried", [f"No run of this setting retrained on all photos. {HOW_TO_TRY}"]
    details = [f"The option is `--joint-update {schedule.rule}`."]
    if schedule.updates:
        details.append(f"In these runs, that is at: {ranges(schedule.updates)}.")
    return wording.in_words(schedule).capitalize(), details
