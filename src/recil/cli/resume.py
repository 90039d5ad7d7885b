"""The `recil resume` command."""

from typing import Any

import recil
from recil.cli.parsing import RUN, command, options_of
from recil.config.settings import ResumeSettings


@command(RUN, *options_of(ResumeSettings), example="recil resume line1 --data /mnt/photos")
def resume(**options: Any) -> None:
    """Go on with a run after its last finished task.

    RUN is a run's folder, or its MLflow run id. It keeps its folder and its MLflow run.
    """
    run = recil.resume(**options)
    from recil.reports.terminal.run import print_run

    print_run(run)
