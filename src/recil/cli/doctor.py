"""Check all that a run with these settings needs, and give a remedy for each fault."""

from argparse import ArgumentParser, Namespace

from recil.cli.options import add_config, add_settings
from recil.config.resolve import resolve_settings
from recil.config.settings import Settings


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment", nargs="?", metavar="EXPERIMENT", help="exp1 to exp4, or custom [custom]"
    )
    add_config(parser)
    add_settings(parser, Settings)
    parser.epilog = "The exit status is 1 if a run could not start."


def execute(arguments: Namespace) -> int:
    options = vars(arguments)
    settings = resolve_settings(options.pop("experiment"), options)

    from recil.doctor.checks import examine
    from recil.doctor.findings import print_findings

    return int(print_findings(examine(settings)))
