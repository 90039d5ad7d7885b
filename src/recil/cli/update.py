"""The `recil update` command."""

from typing import Any

import recil
from recil.cli.parsing import RUN, command, options_of
from recil.workflows.update.settings import UpdateSettings


@command(RUN, *options_of(UpdateSettings), example="recil update line1 --min-accuracy 80")
def update(**options: Any) -> int:
    """Learn the classes and photos that a run's data has gained, as one more task.

    RUN is a run's folder, or its MLflow run id. The exit status is 1 while the run's last model is
    held back.
    """
    done = recil.update(**options)
    if done.forecast or done.has_task:
        from recil.experiment.terminal import print_outcome

        print_outcome(done.forecast or done.run)
    return 1 if done.is_held_back else 0
