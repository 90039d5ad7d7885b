"""The options of `recil plan`."""

from pydantic import Field

from recil.config.values import AbsolutePath
from recil.workflows.compare.settings import CostSettings


class PlanSettings(CostSettings):
    min_accuracy: float | None = Field(
        None,
        ge=1,
        le=100,
        title="Target",
        description="the top-1 accuracy, in percent, that every task must reach",
    )
    budget_kwh: float | None = Field(None, gt=0, description="the limit on all tasks' net energy")
    margin: float = Field(
        1, ge=0, description="by how many standard deviations a forecast must clear the target"
    )
    out: AbsolutePath | None = Field(
        None, title="Output", description="a folder for the plan's page, CSV table and figure"
    )
