"""The `recil` command, which lists the others and runs one."""

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from click.shell_completion import shell_complete

from recil.cli.docker import docker, read_command_line
from recil.cli.exit_status import exit_status_of
from recil.cli.models import evaluate, explain, inspect, predict, serve
from recil.cli.parsing import CONTEXT_SETTINGS, QUIET, with_switch_values
from recil.cli.runs import learn, resume, rollback, run, update
from recil.cli.studies import compare, contexts, plan, study, sweep
from recil.cli.track import track
from recil.cli.ui import ui
from recil.cli.upkeep import baseline, cache, calibrate, doctor, plug_sim, sync
from recil.host import is_on_host
from recil.version import __version__

_COMMANDS = {
    "I have photos": (inspect, learn, evaluate, predict, serve, explain, update, rollback),
    "I compare methods": (run, track, sweep, study, ui, compare, plan, contexts),
    "Set-up and recovery": (doctor, baseline, calibrate, plug_sim, docker, resume, sync, cache),
}
_COMPLETION_VARIABLE = "_RECIL_COMPLETE"


class _Overview(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_switch_values(ctx, args))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _COMMANDS.items():
            with formatter.section(heading):
                rows = [
                    (str(command.name), command.get_short_help_str(200)) for command in commands
                ]
                formatter.write_dl(rows)


@click.group(
    cls=_Overview,
    commands=[command for commands in _COMMANDS.values() for command in commands],
    params=[QUIET],
    context_settings=CONTEXT_SETTINGS,
    no_args_is_help=False,
    epilog="`recil COMMAND --help` has a command's options and an example. A switch "
    "such as --quiet may stand without its value.",
)
@click.version_option(__version__, message="recil %(version)s")
def overview(quiet: bool) -> None:
    """Class-incremental learning experiments that record what each task costs."""


def main(argv: Sequence[str] | None = None) -> int:
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return shell_complete(overview, {}, "recil", _COMPLETION_VARIABLE, instruction)

    # The libraries make a million lasting objects, and looking through them again takes seconds.
    gc.set_threshold(100_000)

    # Click's own `main` would give an interruption and a closed pipe other exit statuses.
    def execute() -> int:
        words = list(sys.argv[1:] if argv is None else argv)
        if "RECIL_STARTED_BY_MLFLOW" in os.environ:  # by the image's entry point
            _check_container(words)
        with overview.make_context("recil", words) as ctx:
            return overview.invoke(ctx) or 0

    return exit_status_of(execute)


def _check_container(words: Sequence[str]) -> None:
    from recil.container.checks import require_needs

    require_needs(read_command_line(overview, ["recil", *words]), words)
    if not is_on_host(Path.cwd()):
        print(
            "Warning: the container lacks your folder, since the project lies elsewhere. The "
            "results and model.onnx go to MLflow. To keep the run folder too, add --backend recil.",
            file=sys.stderr,
        )
