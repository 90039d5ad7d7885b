"""Train on each context in turn and validate on all: the paper's Table 2."""

from argparse import ArgumentParser, Namespace

from recil.cli.options import add_config, add_settings
from recil.config.settings import Settings


def declare(parser: ArgumentParser) -> None:
    add_config(parser)
    add_settings(parser, Settings, without=("context", "train_context", "sequence", "dry_run"))
    parser.epilog = "The method is joint unless given, and --out is the folder for all the runs."


def execute(arguments: Namespace) -> int:
    from recil.studies.contexts import study_contexts

    study_contexts(vars(arguments))
    return 0
