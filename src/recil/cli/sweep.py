"""Run a grid of settings, and compare the runs."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import get_args

import recil
from recil.cli.options import add_config, add_option, add_settings
from recil.config.decision_settings import SweepSettings
from recil.config.settings import Experiment, Settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment", nargs="?", default=SUPPRESS, metavar="|".join(get_args(Experiment))
    )
    add_option(parser, "experiment", help=SUPPRESS)  # as `mlflow run -P` passes it on
    add_option(
        parser,
        "grid",
        action="append",
        metavar="NAME=A,B,...",
        help="values of any setting, a method's own too, such as joint_update=none,[13,20]",
    )
    add_config(parser)
    add_settings(parser, SweepSettings)
    add_settings(parser, Settings, without=SweepSettings.model_fields)
    parser.epilog = (
        "Commas give a setting several values: --method podnet,der --seed 1,2,3. "
        "The exit status is 1 if a cell failed."
    )


def execute(arguments: Namespace) -> int:
    return 1 if recil.sweep(**vars(arguments)).faults else 0
