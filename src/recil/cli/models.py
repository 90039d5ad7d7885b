"""The commands that use a model or examine photos: `predict`, `serve`, `evaluate` and others."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

import recil
from recil.cli.parsing import RUN, TEXT, Option, command, options_of
from recil.config.commands import (
    EvaluateSettings,
    ExplainSettings,
    InspectSettings,
    PredictSettings,
)
from recil.errors import InputError, list_some
from recil.station.settings import ServeSettings


def _format_option(*formats: str) -> Option:
    return Option("format", "[table]", type=click.Choice(formats), choices=formats, default="table")


@command(
    click.Argument(["data"], type=TEXT),
    *options_of(InspectSettings),
    example="recil inspect photos --out photos.html",
)
def inspect(**options: Any) -> None:
    """Write a page about a data set: counts, look-alikes, duplicates and blur.

    DATA is a folder or zip of class folders, demo, invar100 or a benchmark.
    """
    from recil.reports.terminal.console import say

    found = recil.inspect(**options)
    lines = [
        f"{found.title}: {found.headline}",
        f"{found.class_origin}.",
        found.upper_bound,
        *found.problems,
    ]
    for line in lines:
        if line:
            say(line)
    say(f"The page: {found.page}")


@command(
    RUN,
    click.Argument(["photos"], metavar="FOLDER", type=TEXT),
    _format_option("table", "json"),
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


@command(
    RUN,
    click.Argument(["images"], nargs=-1, required=True, metavar="IMAGE...", type=TEXT),
    _format_option("table", "csv", "json"),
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
    if unreadable := [prediction for prediction in predictions if prediction.fault]:
        faults = [f"{prediction.file} ({prediction.fault})" for prediction in unreadable]
        raise InputError(
            f"These photos cannot be decoded ({len(faults):,}): {list_some(faults)}.",
            "Replace or remove them. The others have their answers.",
        )


@command(RUN, *options_of(ServeSettings), example="recil serve line1 --watch camera")
def serve(**options: Any) -> None:
    """Run the station: answer photos over HTTP, with a page on which an operator teaches it.

    RUN is a run's folder, or its MLflow run id. The station follows its updates and rollbacks.
    """
    with suppress(KeyboardInterrupt):  # that is how it ends
        recil.serve(**options)
