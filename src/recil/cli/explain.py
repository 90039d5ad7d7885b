"""Draw what a run's last model looks at, and list the classes that it confuses."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_run, add_settings
from recil.config.routine_settings import ExplainSettings


def declare(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "images",
        nargs="*",
        metavar="IMAGE",
        help="a photo, or a folder of them; without any, misclassified validation photos",
    )
    add_settings(parser, ExplainSettings)


def execute(arguments: Namespace) -> int:
    options = dict(vars(arguments))
    recil.explain(options.pop("run"), *options.pop("images"), **options)
    return 0
