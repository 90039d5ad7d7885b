"""The `recil evaluate` command."""

from typing import Any

import click

import recil
from recil.cli.parsing import RUN, TEXT, Option, command, options_of
from recil.workflows.evaluate.settings import EvaluateSettings

_FORMATS = ("table", "json")


@command(
    RUN,
    click.Argument(["photos"], metavar="FOLDER", type=TEXT),
    Option("format", "[table]", type=click.Choice(_FORMATS), choices=_FORMATS, default="table"),
    *options_of(EvaluateSettings),
    example="recil evaluate line1 photos-of-another-day --out scores",
)
def evaluate(run: str, photos: str, format: str, **options: Any) -> None:
    """Score a run's deployed model on labelled photos.

    RUN is a run's folder or MLflow id, or a model.onnx. FOLDER, or a zip, has a folder for each
    class.
    """
    from recil.workflows.evaluate.terminal import PRINTERS

    PRINTERS[format](recil.evaluate(run, photos, **options))
