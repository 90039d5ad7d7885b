"""The `recil track` command."""

from collections.abc import Sequence
from typing import Any

import click

from recil.cli.parsing import TEXT, command, options_of
from recil.config.resolve import resolve_options, resolve_tracking
from recil.config.tracking import PatternSettings, TrackSettings


@command(
    click.Argument(["words"], nargs=-1, required=True, metavar="-- COMMAND...", type=TEXT),
    *options_of(PatternSettings),
    *options_of(TrackSettings),
    example="recil track --method der --log-format pycil -- python main.py --config exps/der.json",
    allow_interspersed_args=False,
)
def track(words: Sequence[str], **options: Any) -> int:
    """Meter a program of your own, whose output marks its tasks.

    Its output, signals and exit status pass through. Without a pattern, all of it is one task.
    """
    pattern_options = {name: options.pop(name) for name in PatternSettings.model_fields}
    patterns = resolve_options(PatternSettings, pattern_options)
    settings = resolve_tracking(options)

    from recil.reports.terminal.console import console
    from recil.tracker.command import track_command

    console.stderr = True  # the standard output is the program's
    try:
        exit_status, run = track_command(words, settings, patterns)
        if run and run.results.tasks:
            from recil.reports.terminal.run import print_run

            print_run(run)
    finally:
        console.stderr = False
    return exit_status
