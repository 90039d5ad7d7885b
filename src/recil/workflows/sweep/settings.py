"""The options that `recil sweep` has besides those of a run."""

from pydantic import Field

from recil.config.settings import AbsolutePath
from recil.workflows.compare.settings import CostSettings


class SweepSettings(CostSettings):
    out: AbsolutePath | None = Field(
        None,
        title="The sweep",
        description="the sweep's folder; under RECIL_HOME/runs, by experiment and data",
    )
    ray: str | None = Field(None, description="a Ray cluster to run on: ADDRESS:PORT, or auto")
    dry_run: bool = Field(False, description="only check the cells, and forecast each")
