"""The `recil docker` command, and the parsing of a line that is to run in a container."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recil.cli.parsing import TEXT, command
from recil.config.settings import RunRequest
from recil.errors import InputError

if TYPE_CHECKING:
    from recil.container.needs import CommandLine


@command(
    click.Argument(["action"], metavar="build|exec|COMMAND"),
    click.Argument(["rest"], nargs=-1, metavar="...", type=TEXT),
    example="recil docker run exp4 --data photos",
    allow_interspersed_args=False,
)
def docker(action: str, rest: Sequence[str]) -> int:
    """Build the container image, or run another command in it.

    `build NAME=VALUE ...` takes the Dockerfile's arguments, and `exec PROGRAM ...` runs any
    program. Any other word starts a recil command.
    """
    from recil.container.launcher import build_image, run_container
    from recil.container.plan import plan_container

    if action == "build":
        if not all("=" in argument for argument in rest):
            raise InputError(
                "A build argument has no value.", "Write NAME=VALUE, such as BASE=ubuntu:24.04."
            )
        for text in build_image(dict(argument.split("=", 1) for argument in rest)):
            print(text, end="", flush=True)
        return 0
    if rest[:1] == ("--",):
        rest = rest[1:]
    words = rest if action == "exec" else ["recil", action, *rest]
    if not words:
        raise InputError("No program is named.", "Write: recil docker exec PROGRAM ...")
    overview = click.get_current_context().find_root().command
    return run_container(plan_container(read_command_line(overview, words)), words, flags={})


def read_command_line(overview: click.Command, words: Sequence[str]) -> "CommandLine":
    """Parse a line as recil in the container will, to learn what that needs of the host."""
    from recil.container.needs import CommandLine
    from recil.studies.grid import read_grid

    assert isinstance(overview, click.Group)
    names = [word for word in words[1:] if word in overview.commands]
    if not names or Path(words[0]).name != "recil":
        return CommandLine(None, _options_of_any_program(words))
    name = names[0]
    arguments = list(words[words.index(name) + 1 :])
    parsed = overview.commands[name].make_context(f"recil {name}", arguments)
    given = {option: value for option, value in parsed.params.items() if value}
    if name not in ("sweep", "study"):
        return CommandLine(name, given)
    grid = read_grid(given)
    fixed = {"config": given.get("config"), **grid.fixed}
    grid_values = [{axis: value} for axis, values in grid.axes.items() for value in values]
    return CommandLine(name, given, [fixed, *grid_values])


def _options_of_any_program(words: Sequence[str]) -> dict[str, str]:
    """Return the options that are named like a run's settings, so that their paths are mounted."""
    separated = []
    for word in words:
        separated += word.split("=", 1) if word.startswith("--") else [word]
    known = {*RunRequest.model_fields, "config", "tracking_uri"}
    options = {}
    for word, value in pairwise(separated):
        name = word.removeprefix("--").replace("-", "_")
        if word.startswith("--") and name in known:
            options[name] = value
    return options
