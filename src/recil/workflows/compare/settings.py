"""The options of `recil compare`, and the cost options that `plan` and `sweep` share with it."""

from typing import Literal

from pydantic import Field

from recil.config.settings import AbsolutePath, Declared


class CostSettings(Declared):
    cost: Literal["auto", "energy", "time", "flops"] = Field(
        "auto",
        title="Cost",
        description="the cost to rank by; auto is net energy if it is comparable, else FLOPs",
    )
    predictions_per_day: float | None = Field(
        None, gt=0, description="add the cost of this many predictions a day to that of training"
    )
    days_per_task: float = Field(7, gt=0, description="days of predictions after each task")
    price_per_kwh: float | None = Field(None, ge=0, description="also report money, at this price")
    currency: str = Field("EUR", description="the currency of that price")
    co2_g_per_kwh: float | None = Field(None, ge=0, description="also report CO2, at this rate")

    @property
    def predictions_per_task(self) -> float:
        return (self.predictions_per_day or 0) * self.days_per_task


class CompareSettings(CostSettings):
    out: AbsolutePath | None = Field(
        None,
        title="Output",
        description="the report's folder; by default a new one under RECIL_HOME/reports",
    )
    log: bool | None = Field(
        None, description="also log the report to MLflow; on by default under `mlflow run`"
    )
