"""Publish to MLflow what it lacks of a run, once."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_option, add_run


def declare(parser: ArgumentParser) -> None:
    add_run(parser)
    add_option(parser, "tracking_uri", metavar="URI", help="another store than the run's own")


def execute(arguments: Namespace) -> int:
    recil.sync(**vars(arguments))
    return 0
