"""The `recil compare` command."""

from collections.abc import Sequence
from typing import Any

import recil
from recil.cli.parsing import RUNS, command, options_of
from recil.config.paths import comma_separated
from recil.workflows.compare.settings import CompareSettings


@command(*RUNS, *options_of(CompareSettings), example="recil compare study --price-per-kwh 0.28")
def compare(names: Sequence[str], runs: str | None, **options: Any) -> None:
    """Compare runs, and write a report that says which setting to choose.

    RUN is a run's folder or MLflow id, a folder of runs, or an MLflow experiment's name or id.
    Without any, it takes the current experiment.
    """
    from recil.workflows.compare.terminal import print_report

    print_report(recil.compare(*names, *comma_separated(runs or ""), **options))
