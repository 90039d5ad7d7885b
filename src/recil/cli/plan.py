"""Find the method and the retraining schedule that meet a target."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_runs, add_settings, split_runs
from recil.config.decision_settings import PlanSettings


def declare(parser: ArgumentParser) -> None:
    add_runs(parser)
    add_settings(parser, PlanSettings)
    parser.epilog = "The exit status is 1 if no schedule meets the target."


def execute(arguments: Namespace) -> int:
    runs, options = split_runs(arguments)
    return 0 if recil.plan(*runs, **options).best else 1
