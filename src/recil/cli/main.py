"""The `recil` command, which lists the others and runs one."""

import gc
import os
import sys
from collections.abc import Sequence

import click
from click.shell_completion import shell_complete

from recil.cli.baseline import baseline
from recil.cli.docker import docker, read_command_line
from recil.cli.exit_status import exit_status_of
from recil.cli.learn import learn
from recil.cli.parsing import CONTEXT_SETTINGS, QUIET, with_switch_values
from recil.cli.predict import predict
from recil.cli.resume import resume
from recil.cli.reviews import evaluate, explain, inspect
from recil.cli.run import run
from recil.cli.serve import serve
from recil.cli.studies import compare, contexts, plan, study, sweep
from recil.cli.update import rollback, update
from recil.cli.upkeep import cache, calibrate, doctor, plug_sim, sync
from recil.host import PLAIN_VARIABLE, require_same_source
from recil.version import __version__

_COMMANDS = {
    "I have photos": (inspect, learn, evaluate, predict, serve, explain, update, rollback),
    "I compare methods": (run, sweep, study, compare, plan, contexts),
    "Set-up and recovery": (doctor, baseline, calibrate, plug_sim, docker, resume, sync, cache),
}
_COMPLETION_VARIABLE = "_RECIL_COMPLETE"


class _Overview(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_switch_values(ctx, args))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(str(one.name), one.get_short_help_str(200)) for one in commands]
                )


@click.group(
    cls=_Overview,
    commands=[one for commands in _COMMANDS.values() for one in commands],
    params=[QUIET],
    context_settings=CONTEXT_SETTINGS,
    no_args_is_help=False,
    epilog="`recil COMMAND --help` has a command's options and an example. A switch "
    "such as --quiet may stand without its value.",
)
@click.version_option(__version__, message="recil %(version)s")
def overview(quiet: bool) -> None:
    """Class-incremental learning experiments that record what each task costs."""
    if hosts_digest := os.environ.get("RECIL_HOST_SOURCE"):
        require_same_source(hosts_digest)


def main(argv: Sequence[str] | None = None) -> int:
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return shell_complete(overview, {}, "recil", _COMPLETION_VARIABLE, instruction)

    # The libraries make a million lasting objects, and looking through them again takes seconds.
    gc.set_threshold(100_000)

    # Click's own `main` would give an interruption and a closed pipe other exit statuses.
    def execute() -> int:
        words = list(sys.argv[1:] if argv is None else argv)
        if PLAIN_VARIABLE in os.environ:
            _enter_plain_container(words)
        with overview.make_context("recil", words) as ctx:
            return overview.invoke(ctx) or 0

    return exit_status_of(execute)


def _enter_plain_container(words: Sequence[str]) -> None:
    from recil.container.plain import enter_plain_container

    warning = enter_plain_container(read_command_line(overview, ["recil", *words]), words)
    print(f"Warning: {warning}", file=sys.stderr)
