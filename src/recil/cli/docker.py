"""The `recil docker` command."""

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
    from recil.container.engine import DockerLine, build_image, start_container

    if action == "build":
        if not all("=" in argument for argument in rest):
            raise InputError(
                "A build argument has no value.", "Write NAME=VALUE, such as BASE=ubuntu:24.04."
            )
        build_image(dict(argument.split("=", 1) for argument in rest))
        return 0
    rest = rest[1:] if rest[:1] == ("--",) else rest
    words = rest if action == "exec" else ["recil", action, *rest]
    overview = click.get_current_context().find_root().command
    return start_container(DockerLine(words), read_command_line(overview, words))


def read_command_line(overview: click.Command, words: Sequence[str]) -> "CommandLine":
    """Parse a line as recil in the container will, to learn what that needs of the host."""
    from recil.container.needs import CommandLine
    from recil.studies.grid import read_grid

    assert isinstance(overview, click.Group)
    name = next((word for word in words[1:] if word in overview.commands), None)
    if not name or Path(words[0]).name != "recil":
        return CommandLine(None, _options_of_any_program(words))
    parsed = overview.commands[name].make_context(
        f"recil {name}", [*words[words.index(name) + 1 :]]
    )
    given = {option: value for option, value in parsed.params.items() if value}
    if name not in ("sweep", "study"):
        return CommandLine(name, given)
    grid = read_grid(given)
    axes = ({axis: one} for axis, values in grid.axes.items() for one in values)
    return CommandLine(name, given, [{"config": given.get("config"), **grid.fixed}, *axes])


def _options_of_any_program(words: Sequence[str]) -> dict[str, str]:
    """Return the options that are named like a run's settings, so that their paths are mounted."""
    parts = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    names = {f"--{name}": name for name in (*RunRequest.model_fields, "config", "tracking_uri")}
    typed = (
        ("--" + word[2:].replace("-", "_"), value)
        for word, value in pairwise(parts)
        if word[:2] == "--"
    )
    return {names[option]: value for option, value in typed if option in names}
