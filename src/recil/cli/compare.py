"""Compare runs, and write a report that says which setting to choose."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_runs, add_settings, split_runs
from recil.config.decision_settings import CompareSettings


def declare(parser: ArgumentParser) -> None:
    add_runs(parser)
    add_settings(parser, CompareSettings)


def execute(arguments: Namespace) -> int:
    runs, options = split_runs(arguments)
    recil.compare(*runs, **options)
    return 0
