"""Prints a comparison."""

from recil.support.console import print_table, say
from recil.support.logs import log
from recil.workflows.compare.compare import Report
from recil.workflows.compare.decision import decide
from recil.workflows.compare.finding import finding
from recil.workflows.compare.tables import differing_settings, overview_table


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
