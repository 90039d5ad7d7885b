"""The `recil sync` command."""

import recil
from recil.cli.parsing import RUN, Option, command


@command(
    RUN,
    Option("tracking_uri", "another store than the run's own", metavar="URI"),
    example="recil sync line1",
)
def sync(run: str, tracking_uri: str | None) -> None:
    """Upload a run's missing results to MLflow.

    RUN is a run's folder, or its MLflow run id.
    """
    recil.sync(run, tracking_uri)
