"""Go on with a run after its last finished task, in the same folder and MLflow run."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_run, add_settings
from recil.config.settings import ResumeSettings


def declare(parser: ArgumentParser) -> None:
    add_run(parser)
    add_settings(parser, ResumeSettings)


def execute(arguments: Namespace) -> int:
    recil.resume(**vars(arguments))
    return 0
