"""Run an experiment, and record each task's accuracy and cost."""

from argparse import ArgumentParser, Namespace
from typing import get_args

import recil
from recil.cli.options import add_config, add_settings
from recil.config.settings import Experiment, Settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment",
        metavar="|".join(get_args(Experiment)),
        help="the paper's: constant increments, variable ones, one context, six months; or yours",
    )
    add_config(parser)
    add_settings(parser, Settings)


def execute(arguments: Namespace) -> int:
    recil.run(**vars(arguments))
    return 0
