"""Prints a comparison or a plan. Caveats go to the log, as warnings."""

from recil.logs import log
from recil.reports.compare.compare import Report
from recil.reports.compare.decision import decision_for
from recil.reports.compare.tables import differing_settings, overview_table
from recil.reports.compare.wording import bill_line, finding
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.plan import PLAN_PAGE, decision_for_plan
from recil.reports.plan.tables import best_schedules_table, front_table, tasks_table
from recil.reports.plan.wording import accuracy_warnings, best_schedules, notes, verdict
from recil.reports.terminal.console import print_table, say


def print_report(report: Report) -> None:
    """Print the overview of the settings, the conclusion, and where the page is."""
    comparison = report.comparison
    say(f"\n{comparison.title}")
    print_table(overview_table(comparison))
    if names := differing_settings(comparison):
        say(f"The runs differ in: {', '.join(names)}")

    say("\n" + "\n".join(finding(comparison)))
    if decision := decision_for(comparison):
        say(bill_line(decision.bill))
    for caveat in comparison.caveats:
        log.warning(caveat)
    say(f"Report (its CSV tables and figures are in the same folder): {report.page}")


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
