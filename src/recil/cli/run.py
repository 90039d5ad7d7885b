"""The `recil run` command."""

from typing import Any, get_args

import click

import recil
from recil.cli.parsing import CONFIG, command, completing, options_of
from recil.config.settings import RunRequest
from recil.config.values import Experiment

_NAMES = get_args(Experiment)
EXPERIMENT = click.Argument(
    ["experiment"], metavar="|".join(_NAMES), shell_complete=completing(_NAMES)
)


@command(
    EXPERIMENT,
    CONFIG,
    *options_of(RunRequest),
    example="recil run custom --data photos --increments 10,5... --method der",
)
def run(**options: Any) -> None:
    """Run an experiment, and record each task's accuracy and cost.

    The paper's experiments have constant increments (exp1), variable ones (exp2), one context
    (exp3) or six months of parts (exp4). With custom you choose the increments.
    """
    outcome = recil.run(**options)
    from recil.reports.terminal.run import print_outcome

    print_outcome(outcome)
