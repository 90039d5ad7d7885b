"""Write one HTML page about a data set, before any energy is spent on learning it."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_settings
from recil.config.routine_settings import InspectSettings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a folder or zip of class folders, demo or invar100"
    )
    add_settings(parser, InspectSettings)


def execute(arguments: Namespace) -> int:
    recil.inspect(**vars(arguments))
    return 0
