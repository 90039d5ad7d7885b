"""The `recil doctor` command."""

import logging
from typing import Any

import click

from recil.cli.parsing import CONFIG, Option, command, options_of
from recil.config.resolve import resolve_settings
from recil.config.settings import Settings
from recil.support.logs import log, result_log


@command(
    click.Argument(["experiment"], required=False),
    Option(
        "test_gpu",
        "only train briefly on the GPU, and print lines for a bug report",
        type=bool,
        metavar="[true|false]",
    ),
    CONFIG,
    *options_of(Settings),
    example="recil doctor exp4 --data photos --meter http://PLUG_ADDRESS",
)
def doctor(experiment: str | None, test_gpu: bool | None, **options: Any) -> int:
    """Check the device, Docker, the meter, the store, the data and the disk.

    It checks what a run with these settings needs, and gives a remedy for each fault. EXPERIMENT
    is exp1 to exp4, or custom. The exit status is 1 if the run could not start.
    """
    settings = resolve_settings(experiment, options)
    from recil.workflows.container.engine import describe_image
    from recil.workflows.doctor.checks import examine, examine_gpu
    from recil.workflows.doctor.terminal import print_findings

    if test_gpu:
        log.setLevel(logging.ERROR)  # the runs' own lines would bury the findings
        result_log.setLevel(logging.ERROR)
    findings = examine_gpu(settings) if test_gpu else examine(settings, describe_image)
    return 1 if print_findings(findings) else 0
