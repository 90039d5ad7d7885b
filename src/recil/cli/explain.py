"""The `recil explain` command."""

from collections.abc import Sequence
from typing import Any

import click

import recil
from recil.cli.parsing import RUN, TEXT, command, options_of
from recil.workflows.explain.settings import ExplainSettings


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
    from recil.workflows.explain.terminal import print_explanation

    print_explanation(recil.explain(run, *images, **options))
