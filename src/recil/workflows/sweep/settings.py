"""The options that `recil sweep` has besides those of a run."""

from pydantic import Field

from recil.config.values import AbsolutePath
from recil.workflows.compare.settings import CostSettings

DECIDED_BY_A_STUDY = (
    *("experiment", "method", "increments", "sequence", "joint_update"),
    *("memory_total", "context", "train_context"),
)


class SweepSettings(CostSettings):
    out: AbsolutePath | None = Field(
        None,
        title="The sweep",
        description="the sweep's folder; under RECIL_HOME/runs, by experiment and data",
    )
    ray: str | None = Field(None, description="a Ray cluster to run on: ADDRESS:PORT, or auto")
    share: bool = Field(
        True, description="train a first task once for all the cells in which it is identical"
    )
    dry_run: bool = Field(False, description="only check the cells, and forecast each")
