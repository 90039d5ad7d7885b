"""The `recil doctor` command."""

from typing import Any

import click

from recil.cli.parsing import CONFIG, command, options_of
from recil.config.resolve import resolve_settings
from recil.config.settings import Settings


@command(
    click.Argument(["experiment"], required=False),
    CONFIG,
    *options_of(Settings),
    example="recil doctor exp4 --data photos --meter http://PLUG_ADDRESS",
)
def doctor(experiment: str | None, **options: Any) -> int:
    """Check the device, Docker, the meter, the store, the data and the disk.

    It checks what a run with these settings needs, and gives a remedy for each fault. EXPERIMENT
    is exp1 to exp4, or custom. The exit status is 1 if the run could not start.
    """
    settings = resolve_settings(experiment, options)
    from recil.workflows.container.engine import describe_image
    from recil.workflows.doctor.checks import examine
    from recil.workflows.doctor.terminal import print_findings

    return 1 if print_findings(examine(settings, describe_image)) else 0
