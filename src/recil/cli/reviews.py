"""The commands that review a data set or a model: `inspect`, `evaluate` and `explain`."""

from collections.abc import Sequence
from typing import Any

import click

import recil
from recil.cli.parsing import RUN, TEXT, Option, command, options_of
from recil.config.commands import EvaluateSettings, ExplainSettings, InspectSettings

_FORMATS = ("table", "json")


@command(
    click.Argument(["data"], type=TEXT),
    *options_of(InspectSettings),
    example="recil inspect photos --out photos.html",
)
def inspect(**options: Any) -> None:
    """Write a page about a data set: counts, look-alikes, duplicates and blur.

    DATA is a folder or zip of class folders, demo or invar100.
    """
    from recil.reports.terminal.console import say

    found = recil.inspect(**options)
    lines = [
        f"{found.title}: {found.headline}",
        f"{found.class_origin}.",
        found.upper_bound,
        *found.problems,
    ]
    say("\n".join([*filter(None, lines), f"The page: {found.page}"]))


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
    from recil.reports.terminal.evaluation import PRINTERS

    PRINTERS[format](recil.evaluate(run, photos, **options))


@command(
    RUN,
    click.Argument(["images"], nargs=-1, metavar="[IMAGE]...", type=TEXT),
    *options_of(ExplainSettings),
    example="recil explain line1 --count 6",
)
def explain(run: str, images: Sequence[str], **options: Any) -> None:
    """Draw what a run's last model looks at, and list the classes that it confuses.

    RUN is a run's folder, or its MLflow run id. IMAGE is a photo, or a folder of them.
    Without any, it draws misclassified validation photos.
    """
    from recil.reports.terminal.explanation import print_explanation

    print_explanation(recil.explain(run, *images, **options))
