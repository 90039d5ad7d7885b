"""Prints a comparison or a plan. Caveats go to the log, as warnings."""

from collections.abc import Sequence

from recil.logs import log
from recil.reports.compare.caveats import too_high_warning
from recil.reports.compare.compare import Report
from recil.reports.compare.tables import overview_table
from recil.reports.compare.wording import bill_line, recommendation
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.plan import PLAN_PAGE, decision_for_plan
from recil.reports.plan.tables import best_schedules_table, front_table, tasks_table
from recil.reports.plan.wording import accuracy_warnings, best_schedules, notes, verdict
from recil.reports.terminal.console import print_table, say
from recil.units import counted

_CAVEATS_SHOWN = 3


def print_report(report: Report) -> None:
    """Print the overview of the settings, the verdict, and where the page with the rest is."""
    comparison = report.comparison
    say(f"\n{comparison.title}")
    print_table(overview_table(comparison).first_lines())

    say(recommendation(comparison))
    if warning := too_high_warning(comparison.groups):
        say(warning)
    if any(run.energy_source for run in comparison.runs):
        say(f"Energy is {comparison.energy_meaning}.")
    _warn_of(comparison.caveats)
    say(f"The report, with the reasons, the figures and the bill: {report.page}")


def _warn_of(caveats: Sequence[str]) -> None:
    """Log the first caveats, which are the gravest."""
    for caveat in caveats[:_CAVEATS_SHOWN]:
        log.warning(caveat)
    if further := caveats[_CAVEATS_SHOWN:]:
        log.warning(f"the page has {counted(len(further), 'further caveat')}")


def print_plan(plan: RetrainingPlan) -> None:
    """Print the verdict, the best schedules with their commands, and the alternatives."""
    say("\n".join(verdict(plan) + accuracy_warnings(plan)))
    for caveat in plan.caveats:
        log.warning(caveat)
    say(f"{bill_line(decision_for_plan(plan).bill)}\n")

    schedules = best_schedules(plan)
    if schedules:
        print_table(best_schedules_table(plan))
        say("\nAccuracy, task by task")
        print_table(tasks_table(plan))
    say("\nAlternatives on the Pareto front: what it costs to raise the worst task's accuracy")
    print_table(front_table(plan))

    for heading, schedule in schedules.items():
        say(f"\n{heading}:\n{schedule.command}")
    say("\n" + "\n".join(notes(plan)))
    if plan.settings.out:
        page = plan.settings.out / PLAN_PAGE
        say(f"The page (its table and figure are in the same folder): {page}")
