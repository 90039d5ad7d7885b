"""Turns errors and signals into a message and an exit status."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import NoReturn

import click

from recil.errors import InputError, RecilError, explaining_missing_packages, suggest
from recil.recording.job_start import Usage, job_starting

_PROCESS_START = Usage.at_process_start()


def exit_status_of(execute: Callable[[], int], start: Usage = _PROCESS_START) -> int:
    """Run a command, print any error of recil's, and return the exit status."""
    if isinstance(sys.stdout, TextIOWrapper):  # a name that it cannot show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _interrupt_once_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        with explaining_usage(), explaining_missing_packages(), job_starting(start):
            return execute()
    except click.exceptions.Exit as stop:  # after --help
        return stop.exit_code
    except RecilError as error:
        print(f"recil: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # `recil predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("recil: interrupted", file=sys.stderr)
        return 130


def _interrupt_once_on(*signals: signal.Signals) -> None:
    """Turn the first of these signals into `KeyboardInterrupt`, and ignore any later one.

    `mlflow run` follows Ctrl-C with SIGTERM, which must not cut short the saving of the run.
    """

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


@contextmanager
def explaining_usage() -> Iterator[None]:
    """Turn Click's usage errors into an `InputError` with a remedy."""
    try:
        yield
    except click.UsageError as error:
        typed = error.ctx.command_path if error.ctx else "recil"
        cause = error.format_message()
        remedy = f"See {typed} --help."
        # Click's own guesses are too loose: it offers --help for --model.
        if isinstance(error, click.NoSuchOption) and error.ctx:
            known = [name for parameter in error.ctx.command.params for name in parameter.opts]
            cause = f"`{typed}` does not take {error.option_name}."
            remedy = suggest(error.option_name, known, remedy)
        raise InputError(cause, remedy) from None
