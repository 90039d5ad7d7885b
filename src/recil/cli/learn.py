"""Learn a model from photos, with the recommended method, backbone and image size."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_config, add_settings
from recil.config.presets import RECOMMENDED
from recil.config.settings import Settings
from recil.errors import InputError


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "photos", nargs="?", metavar="DATA", help="a folder or zip with a folder for each class"
    )
    add_config(parser)
    add_settings(parser, Settings, defaults={**RECOMMENDED, "data": None})


def execute(arguments: Namespace) -> int:
    options = vars(arguments)
    photos, named = options.pop("photos"), options.pop("data", None)
    if photos and named:
        raise InputError(f"The data is named twice: {photos} and {named}.", "Leave --data out.")
    recil.learn(photos or named, **options)
    return 0
