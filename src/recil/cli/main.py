"""Parses the command line, and turns errors into a message and an exit status."""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NoReturn

from recil import __version__
from recil.cli import baseline, docker, plug_sim, run
from recil.config.host import source_digest
from recil.errors import InputError, RecilError, suggest

# Each imports what is heavy only when it executes, so that --help answers at once.
_COMMANDS = {"run": run, "baseline": baseline, "plug-sim": plug_sim, "docker": docker}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.", f"See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(argv)
        _refuse_stale_image()
        _interrupt_once_on(signal.SIGINT, signal.SIGTERM)
        return _COMMANDS[arguments.command].execute(arguments)
    except RecilError as error:
        print(f"recil: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("recil: interrupted", file=sys.stderr)
        return 130


def _parse(argv: Sequence[str] | None) -> Namespace:
    parser = _Parser(
        prog="recil",
        description="Class-incremental learning experiments that record what each task costs.",
    )
    parser.add_argument("--version", action="version", version=f"recil {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        about = module.__doc__
        module.declare(commands.add_parser(name, help=about, description=about, allow_abbrev=False))

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        option = unknown[0].partition("=")[0]
        command = commands.choices[arguments.command]
        known = [word for word in command.format_usage().split("[") if word.startswith("--")]
        raise InputError(
            f"`{command.prog}` does not take {option}.",
            suggest(option, (word.split()[0] for word in known), f"See {command.prog} --help."),
        )
    return arguments


def _refuse_stale_image() -> None:
    """Otherwise old code would run, and be recorded under the clone's new commit."""
    hosts = os.environ.get("RECIL_HOST_SOURCE")
    if hosts and hosts != source_digest():
        raise InputError(
            "The container image is stale: it holds other code than the host's recil.",
            "Rebuild it with `make image` or `recil docker build`.",
        )


def _interrupt_once_on(*signals: signal.Signals) -> None:
    """`mlflow run` follows Ctrl-C with SIGTERM, which must not cut short the saving of the run."""

    def interrupt(*_: object) -> NoReturn:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)
