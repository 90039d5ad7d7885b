"""The `recil plan` command."""

from collections.abc import Sequence
from typing import Any

import recil
from recil.cli.parsing import RUNS, command, options_of
from recil.config.paths import comma_separated
from recil.workflows.plan.settings import PlanSettings


@command(*RUNS, *options_of(PlanSettings), example="recil plan study --min-accuracy 85")
def plan(names: Sequence[str], runs: str | None, **options: Any) -> int:
    """Find the method and the retraining schedule that meet a target.

    RUN is a run's folder or MLflow id, a folder of runs, or an MLflow experiment's name or id.
    Without any, it takes the current experiment. The exit status is 1 if no schedule meets it.
    """
    from recil.workflows.plan.terminal import print_plan

    found = recil.plan(*names, *comma_separated(runs or ""), **options)
    print_plan(found)
    return 0 if found.best else 1
