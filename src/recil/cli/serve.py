"""The `recil serve` command."""

from contextlib import suppress
from typing import Any

import recil
from recil.cli.parsing import RUN, command, options_of
from recil.station.settings import ServeSettings


@command(RUN, *options_of(ServeSettings), example="recil serve line1 --watch camera")
def serve(**options: Any) -> None:
    """Run the station: answer photos over HTTP, with a page on which an operator teaches it.

    RUN is a run's folder, or its MLflow run id. The station follows its updates and rollbacks.
    """
    with suppress(KeyboardInterrupt):  # that is how it ends
        recil.serve(**options)
