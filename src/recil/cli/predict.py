"""The `recil predict` command."""

from collections.abc import Sequence
from typing import Any

import click

import recil
from recil.cli.parsing import RUN, TEXT, Option, command, options_of
from recil.config.commands import PredictSettings
from recil.errors import InputError, name_some

_FORMATS = ("table", "csv", "json")


@command(
    RUN,
    click.Argument(["images"], nargs=-1, required=True, metavar="IMAGE...", type=TEXT),
    Option("format", "[table]", type=click.Choice(_FORMATS), choices=_FORMATS, default="table"),
    *options_of(PredictSettings),
    example="recil predict line1 new-photos --format csv",
)
def predict(run: str, images: Sequence[str], format: str, **options: Any) -> None:
    """Classify photos with a run's deployed model.

    RUN is a run's folder or MLflow id, or a model.onnx. IMAGE is a photo, or a folder of them.
    """
    from recil.reports.terminal.prediction import PRINTERS

    predictions = recil.predict(run, *images, **options)
    PRINTERS[format](predictions)
    if faults := [f"{one.file} ({one.fault})" for one in predictions if one.fault]:
        raise InputError(
            f"These photos cannot be decoded ({len(faults):,}): {name_some(faults)}.",
            "Replace or remove them. The others have their answers.",
        )
