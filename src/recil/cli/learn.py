"""The `recil learn` command."""

from typing import Any

import click

import recil
from recil.cli.parsing import CONFIG, TEXT, command, options_of
from recil.config.presets import RECOMMENDED
from recil.config.settings import RunRequest
from recil.errors import InputError


@command(
    click.Argument(["photos"], required=False, metavar="[DATA]", type=TEXT),
    CONFIG,
    *options_of(RunRequest, defaults={**RECOMMENDED, "data": None, "effort": "normal"}),
    example="recil learn photos --out line1",
)
def learn(photos: str | None, data: str | None, **options: Any) -> None:
    """Learn a model from your photos, in the recommended way.

    DATA is a folder or zip with a folder for each class. --data can name it instead.
    """
    if photos and data:
        raise InputError(f"The data is named twice: {photos} and {data}.", "Leave --data out.")
    outcome = recil.learn(photos or data, **options)
    from recil.reports.terminal.run import print_model, print_outcome
    from recil.runs.forecast import Forecast

    print_outcome(outcome)
    if not isinstance(outcome, Forecast):
        print_model(outcome)
