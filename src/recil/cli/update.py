"""The `recil update` command."""

from typing import Any

import recil
from recil.cli.parsing import RUN, command, options_of
from recil.workflows.update.settings import UpdateSettings


@command(RUN, *options_of(UpdateSettings), example="recil update line1 --min-accuracy 80")
def update(**options: Any) -> int:
    """Learn the classes that a run's data has gained, as one more task.

    RUN is a run's folder, or its MLflow run id. The exit status is 1 if the new model ends
    below --min-accuracy.
    """
    done = recil.update(**options)
    from recil.experiment.terminal import print_outcome

    if done.classes or done.is_joint:
        print_outcome(done.forecast or done.run)
    return 1 if done.is_held_back else 0
