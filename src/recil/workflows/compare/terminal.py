"""Prints a comparison."""

from recil.analysis.comparison import Comparison
from recil.analysis.finding import finding
from recil.analysis.tables import differing_settings, overview_table
from recil.terminal.console import say, warn
from recil.terminal.tables import print_table


def print_comparison(comparison: Comparison) -> None:
    say(f"\n{comparison.title}")
    print_table(overview_table(comparison))
    if names := differing_settings(comparison):
        say(f"The runs differ in: {', '.join(names)}")
    say("\n" + "\n".join(finding(comparison)))
    for caveat in comparison.caveats:
        warn(caveat)
