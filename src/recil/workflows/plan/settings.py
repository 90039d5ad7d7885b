"""The options of `recil plan`."""

from pydantic import Field

from recil.config.settings import AbsolutePath
from recil.workflows.compare.settings import CostSettings


class PlanSettings(CostSettings):
    min_accuracy: float | None = Field(
        None,
        ge=1,
        le=100,
        title="Target",
        description="the top-1 accuracy, in percent, that every task must hold",
    )
    budget_kwh: float | None = Field(None, gt=0, description="the most net energy for all tasks")
    margin: float = Field(
        1, ge=0, description="by how many standard deviations a forecast must clear the target"
    )
    out: AbsolutePath | None = Field(
        None, title="Output", description="a folder for the front, as CSV and as a figure"
    )
