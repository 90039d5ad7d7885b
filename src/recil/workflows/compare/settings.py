"""The settings of `compare`, `plan` and `sweep`."""

from typing import Literal

from pydantic import Field

from recil.config.settings import AbsolutePath, Declared


class CostSettings(Declared):
    cost: Literal["auto", "energy", "time", "flops"] = Field(
        "auto", description="what to rank by; auto is net energy if all of it has one source"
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
        None, description="the report's folder; a new one under RECIL_HOME/reports unless given"
    )
    log: bool | None = Field(
        None, description="log the report to MLflow too, as is the default under `mlflow run`"
    )


class SweepSettings(CostSettings):
    out: AbsolutePath | None = Field(
        None, description="the sweep's folder; under RECIL_HOME/runs, by experiment and data"
    )
    ray: str | None = Field(None, description="a Ray cluster to run on: ADDRESS:PORT, or auto")
    dry_run: bool = Field(False, description="only check the cells, and forecast each")


class PlanSettings(CostSettings):
    min_accuracy: float | None = Field(
        None, ge=1, le=100, description="the top-1 accuracy, in percent, that every task must hold"
    )
    budget_kwh: float | None = Field(None, gt=0, description="the most net energy for all tasks")
    margin: float = Field(
        1, ge=0, description="by how many standard deviations a forecast must clear the target"
    )
    out: AbsolutePath | None = Field(
        None, description="a folder for the front, as CSV and as a figure"
    )
