"""Parses the command line, and turns errors into a message and an exit status."""

import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType
from typing import NoReturn

from recil.config.host import require_same_source
from recil.errors import InputError, RecilError, suggest
from recil.version import __version__

# Only the chosen one's module is imported, so that --help answers at once.
_COMMANDS = {
    "learn": "learn a model from your photos, in the recommended way",
    "run": "run an experiment, and record each task's accuracy and cost",
    "sweep": "run a grid of settings, here or on a Ray cluster, and compare the runs",
    "compare": "compare runs, and write a report",
    "plan": "find the method and the retraining schedule that meet a target",
    "inspect": "write a page about a data set: counts, look-alikes, duplicates, blur",
    "update": "learn the classes that a run's data has gained",
    "predict": "classify photos with a run's model",
    "explain": "draw class activation maps, and list the most confused classes",
    "resume": "go on with a run after its last finished task",
    "sync": "publish to MLflow what it lacks of a run",
    "doctor": "check the device, Docker, the meter, the store, the data and the disk",
    "contexts": "train on each context in turn, and validate on all",
    "baseline": "measure the idle power, and store it for this host and meter",
    "plug-sim": "serve a simulated Shelly plug",
    "docker": "build the container image, or run another command in it",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.", f"See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    def execute() -> int:
        command, arguments = _parse(sys.argv[1:] if argv is None else argv)
        if hosts_digest := os.environ.get("RECIL_HOST_SOURCE"):
            require_same_source(hosts_digest)
        return command.execute(arguments)

    return exit_status_of(execute)


def exit_status_of(execute: Callable[[], int]) -> int:
    if isinstance(sys.stdout, TextIOWrapper):  # a name that it cannot show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _interrupt_once_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        return execute()
    except RecilError as error:
        print(f"recil: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # `recil predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("recil: interrupted", file=sys.stderr)
        return 130


def _parse(argv: Sequence[str]) -> tuple[ModuleType, Namespace]:
    overview = _Parser(
        prog="recil",
        description="Class-incremental learning experiments that record what each task costs.",
    )
    overview.add_argument("--version", action="version", version=f"recil {__version__}")
    commands = overview.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = overview.parse_args(argv[:1]).command

    command = import_module(f"recil.cli.{name.replace('-', '_')}")
    parser = _Parser(prog=f"recil {name}", description=command.__doc__, allow_abbrev=False)
    command.declare(parser)
    # Options may stand between names, except where the rest of the line is another command.
    parse = parser.parse_known_args if name == "docker" else parser.parse_known_intermixed_args
    arguments, unknown = parse(argv[1:])
    if unknown:
        option = unknown[0].partition("=")[0]
        known = re.findall(r"--[\w-]+", parser.format_usage())
        raise InputError(
            f"`{parser.prog}` does not take {option}.",
            suggest(option, known, f"See {parser.prog} --help."),
        )
    return command, arguments


def _interrupt_once_on(*signals: signal.Signals) -> None:
    """`mlflow run` follows Ctrl-C with SIGTERM, which must not cut short the saving of the run."""

    terminals = list(filter(os.isatty, (1, 2)))

    def interrupt(received: int, _: object) -> NoReturn:
        if received == signal.SIGHUP:  # writing to a closed terminal would fail the run
            for descriptor in terminals:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # nohup
            signal.signal(number, interrupt)
