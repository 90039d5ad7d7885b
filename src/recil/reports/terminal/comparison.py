"""Prints a comparison or a plan. Caveats go to the log, as warnings."""

from collections.abc import Sequence
from pathlib import Path

from recil.logs import log
from recil.reports.compare.caveats import too_high_warning
from recil.reports.compare.compare import Report
from recil.reports.compare.tables import overview_table
from recil.reports.compare.wording import bill_line, recommendation
from recil.reports.plan.choice import RetrainingPlan
from recil.reports.plan.plan import decision_for_plan
from recil.reports.plan.wording import accuracy_warnings, verdict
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


def print_plan(plan: RetrainingPlan, page: Path) -> None:
    """Print the verdict, the bill, where the page with the rest is, and the command to run."""
    say("\n".join(verdict(plan) + accuracy_warnings(plan)))
    _warn_of(plan.caveats)
    say(bill_line(decision_for_plan(plan).bill))
    say(f"The page, with each task's accuracy and the alternatives: {page}")
    if plan.best:
        say(f"Next, run it: {plan.recommended.command}")
