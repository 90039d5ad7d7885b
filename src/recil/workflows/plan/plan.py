"""Plans from stored runs, and says what to run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recil.config.decision_settings import PlanSettings
from recil.config.spreadsheet import write_csv
from recil.config.validation import validate
from recil.errors import InputError, writing_to
from recil.figures.plan import draw_plan
from recil.figures.style import save
from recil.planning.plan import Plan, make_plan
from recil.planning.wording import plan_records
from recil.runs.claim import claim_for_output
from recil.terminal.console import say, warn
from recil.terminal.plan import print_plan
from recil.tracking.collect import collect_results

_TABLE, _FIGURES = "plan.csv", ("plan.png", "plan.pdf")


def plan_from_runs(names: Sequence[str | Path], options: Mapping[str, Any]) -> Plan:
    settings = validate(PlanSettings, options)
    if not (settings.min_accuracy or settings.budget_kwh):
        raise InputError("A plan needs a target.", "Give --min-accuracy, --budget-kwh or both.")
    if settings.budget_kwh and settings.cost in ("time", "flops"):
        raise InputError(f"A budget in kWh cannot limit {settings.cost}.", "Leave --cost out.")
    plan = make_plan(collect_results(names, warn), settings)
    print_plan(plan)
    if folder := settings.out:
        claim_for_output(folder, [_TABLE, *_FIGURES])
        with writing_to(folder):
            write_csv(folder / _TABLE, plan_records(plan))
            for name in _FIGURES:
                save(draw_plan(plan), folder / name)
        say(f"The whole front, as CSV and as a figure: {folder}")
    return plan
