"""The commands that keep a model current: `update` and `rollback`."""

from typing import Any

import recil
from recil.cli.parsing import RUN, command, options_of, switch
from recil.config.commands import RollbackSettings, UpdateSettings


@command(RUN, *options_of(UpdateSettings), example="recil update line1")
def update(**options: Any) -> int:
    """Learn what has been added to a run's data, and unlearn what has gone.

    RUN is a run's folder, or its MLflow run id. The exit status is 1 while the run's last model is
    held back.
    """
    done = recil.update(**options)
    if done.forecast or done.has_task:
        from recil.reports.terminal.run import print_outcome, print_photo_advice

        print_outcome(done.forecast or done.run)
        if done.has_task:
            print_photo_advice(done.run)
    return 1 if done.is_held_back else 0


@command(
    RUN,
    *options_of(RollbackSettings),
    switch("list", "only show the models that the run has kept"),
    example="recil rollback line1 --to 3",
)
def rollback(run: str, to: str | None, **switches: bool | None) -> None:
    """Deploy an earlier task's model, until the photos change.

    RUN is a run's folder, or its MLflow run id. The later tasks stay in the run.
    """
    if switches["list"]:
        from recil.reports.terminal.run import print_versions
        from recil.runs.tracking.lookup import find_run

        print_versions(find_run(run))
    else:
        recil.rollback(run, to=to)  # type: ignore[arg-type]
