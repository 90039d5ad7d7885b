"""The options of `recil compare`, and the cost options that `plan` and `sweep` share with it."""

from typing import Literal

from pydantic import Field

from recil.config.settings import AbsolutePath, Declared


class CostSettings(Declared):
    cost: Literal["auto", "energy", "time", "flops"] = Field(
        "auto",
        title="Cost",
        description="what to rank by; auto is net energy if all of it has one source",
    )
    predictions_per_day: float | None = Field(
        None, gt=0, description="adds the model's use to the training's cost"
    )
    days_per_task: float = Field(7, gt=0, description="how long each task's model is in use")
    price_per_kwh: float | None = Field(None, ge=0, description="adds money")
    currency: str = Field("EUR", description="the price's")
    co2_g_per_kwh: float | None = Field(None, ge=0, description="carbon intensity; adds CO2")

    @property
    def predictions_per_task(self) -> float:
        return (self.predictions_per_day or 0) * self.days_per_task


class CompareSettings(CostSettings):
    out: AbsolutePath | None = Field(
        None,
        title="Output",
        description="the report's folder; a new one under RECIL_HOME/reports unless given",
    )
    log: bool | None = Field(
        None, description="log the report to MLflow too, as is the default under `mlflow run`"
    )
