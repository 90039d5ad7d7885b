"""Makes a retraining plan from stored runs, and writes its page, table and figure."""

from collections.abc import Sequence
from pathlib import Path

from recil.runs.tracking.collect import collect_runs
from recil.support.errors import InputError, writing_to
from recil.support.outputs import claim_for_output
from recil.support.plot_style import save
from recil.support.tables import write_csv
from recil.workflows.plan.choice import RetrainingPlan, make_plan
from recil.workflows.plan.figures import draw_plan
from recil.workflows.plan.page import PAGE, write_plan_page
from recil.workflows.plan.settings import PlanSettings
from recil.workflows.plan.wording import plan_records

_TABLE, _FIGURES = "plan.csv", ("plan.png", "plan.pdf")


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
            write_csv(folder / _TABLE, plan_records(plan))
            for name in _FIGURES:
                save(draw_plan(plan), folder / name)
            write_plan_page(plan, folder / _FIGURES[0])
    return plan
