"""Learn the classes that the data has gained, as one more task of a finished run."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_run, add_settings
from recil.config.routine_settings import UpdateSettings


def declare(parser: ArgumentParser) -> None:
    add_run(parser)
    add_settings(parser, UpdateSettings)
    parser.epilog = "The exit status is 1 if the new model ends below --min-accuracy."


def execute(arguments: Namespace) -> int:
    return 1 if recil.update(**vars(arguments)).is_held_back else 0
