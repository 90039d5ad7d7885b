"""The `recil inspect` command."""

from typing import Any

import click

import recil
from recil.cli.parsing import TEXT, command, options_of
from recil.workflows.inspect.settings import InspectSettings


@command(
    click.Argument(["data"], type=TEXT),
    *options_of(InspectSettings),
    example="recil inspect photos --out photos.html",
)
def inspect(**options: Any) -> None:
    """Write a page about a data set: counts, look-alikes, duplicates and blur.

    DATA is a folder or zip of class folders, demo or invar100.
    """
    from recil.support.console import say

    found = recil.inspect(**options)
    lines = [
        f"{found.title}: {found.headline}",
        f"{found.class_origin}.",
        found.upper_bound,
        *found.problems,
    ]
    say("\n".join([*filter(None, lines), f"The page: {found.page}"]))
