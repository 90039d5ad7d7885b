"""The `recil sweep` command."""

from typing import Any

import click

import recil
from recil.cli.parsing import CONFIG, Option, command, options_of
from recil.config.settings import Settings
from recil.workflows.sweep.settings import SweepSettings


@command(
    click.Argument(["typed_experiment"], required=False, metavar="[EXPERIMENT]"),
    Option("experiment", "as `mlflow run -P` passes it on", hidden=True),
    Option(
        "grid",
        "values of any setting, a method's own too, such as joint_update=none,[13,20]",
        metavar="NAME=A,B,...",
        multiple=True,
    ),
    CONFIG,
    *options_of(Settings, without=SweepSettings.model_fields),
    *options_of(SweepSettings),
    example="recil sweep exp4 --data photos --method podnet,der --seed 1,2,3 --out study",
)
def sweep(typed_experiment: str | None, experiment: str | None, **options: Any) -> int:
    """Run a grid of settings, here or on a Ray cluster, and compare the runs.

    EXPERIMENT is exp1 to exp4, or custom. Commas give a setting several values. The exit status
    is 1 if a cell failed.
    """
    done = recil.sweep(typed_experiment or experiment, **options)
    from recil.workflows.sweep.terminal import print_sweep

    print_sweep(done)
    return 1 if done.faults else 0
