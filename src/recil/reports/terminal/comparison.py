"""Prints a comparison."""

from recil.logs import log
from recil.reports.compare.compare import Report
from recil.reports.compare.decision import decide
from recil.reports.compare.finding import finding
from recil.reports.compare.tables import differing_settings, overview_table
from recil.reports.plan import wording
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.plan import PAGE
from recil.reports.plan.plan import decide as decide_plan
from recil.reports.terminal.console import print_table, say


def print_report(report: Report) -> None:
    comparison = report.comparison
    say(f"\n{comparison.title}")
    print_table(overview_table(comparison))
    if names := differing_settings(comparison):
        say(f"The runs differ in: {', '.join(names)}")
    say("\n" + "\n".join(finding(comparison)))
    if decision := decide(comparison):
        say(str(decision.yearly))
    for caveat in comparison.caveats:
        log.warning(caveat)
    say(f"Report (its CSV tables and figures are in the same folder): {report.page}")


def print_plan(plan: RetrainingPlan) -> None:
    say("\n".join(wording.verdict(plan) + wording.warnings(plan)))
    for caveat in plan.caveats:
        log.warning(caveat)
    say(f"{decide_plan(plan).yearly}\n")
    if answers := wording.answers(plan):
        print_table(wording.answers_table(plan))
        say("\nAccuracy, task by task")
        print_table(wording.tasks_table(plan))
    say("\nAlternatives on the Pareto front: what it costs to raise the worst task's accuracy")
    print_table(wording.front_table(plan))
    for heading, schedule in answers.items():
        say(f"\n{heading}:\n{schedule.command}")
    say("\n" + "\n".join(wording.notes(plan)))
    if plan.settings.out:
        say(f"The page (its table and figure are in the same folder): {plan.settings.out / PAGE}")
