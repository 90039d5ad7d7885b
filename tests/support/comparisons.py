"""Compares and plans made-up results in memory, which is far quicker than writing a report."""

import shlex

from recil.cli.main import overview
from recil.config.comparison import CostSettings, PlanSettings
from recil.reports.compare.comparison import compare_results
from recil.reports.plan.plan import make_plan
from tests.support.results import runs_without_folder


def comparison_of(all_results, **settings):
    return compare_results(runs_without_folder(all_results), CostSettings(**settings))


def plan_of(all_results, **settings):
    return make_plan(runs_without_folder(all_results), PlanSettings(**settings))


def parse_command(command):
    """Return the subcommand of a `recil` command line, and the options that it gives."""
    _, subcommand, *arguments = shlex.split(command)
    options = overview.commands[subcommand].make_context(subcommand, arguments).params
    return subcommand, {name: value for name, value in options.items() if value is not None}
