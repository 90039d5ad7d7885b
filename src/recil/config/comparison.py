"""The options of the commands that compare runs: `compare`, `plan` and `sweep`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from recil.config.carbon import CarbonSettings
from recil.config.values import AbsolutePath
from recil.errors import InputError

# The run settings that a study chooses for each of its runs, so that the user cannot give them.
SETTINGS_SET_BY_STUDY = (
    "experiment",
    "method",
    "increments",
    "sequence",
    "joint_update",
    "memory_total",
    "memory_mb",
    "scenario",
    "context",
    "train_context",
)


class CostSettings(CarbonSettings):
    """The options that say what counts as a run's cost, and what it is priced at."""

    cost: Literal["auto", "energy", "time", "flops"] = Field(
        default="auto",
        title="Cost",
        description="the cost to rank by; auto is net energy if it is comparable, else FLOPs",
    )
    predictions_per_day: float | None = Field(
        default=None,
        gt=0,
        description="add the cost of this many predictions a day to that of training",
    )
    days_per_task: float = Field(default=7, gt=0, description="days of predictions after each task")
    price_per_kwh: float | None = Field(
        default=None,
        ge=0,
        description="also report money, at this price",
    )
    hours_per_day: float | None = Field(
        default=None,
        ge=0,
        le=24,
        description="add the workstation's idle power for so long to the bill",
    )
    price_per_error: float | None = Field(
        default=None,
        ge=0,
        description="add each wrong one of --predictions-per-day to it, at this price",
    )
    currency: str = Field(default="EUR", description="the currency of those prices")

    @model_validator(mode="after")
    def _require_predictions_for_error_price(self) -> Self:
        if self.price_per_error is not None and not self.predictions_per_day:
            raise InputError(
                "--price-per-error needs the number of answers.", "Add --predictions-per-day."
            )
        return self

    @property
    def predictions_per_task(self) -> float:
        return (self.predictions_per_day or 0) * self.days_per_task


class CompareSettings(CostSettings):
    """The options of `recil compare`."""

    out: AbsolutePath | None = Field(
        default=None,
        title="Output",
        description="the report's folder; by default a new one under RECIL_HOME/reports",
    )
    log: bool | None = Field(
        default=None,
        description="also log the report to MLflow; on by default under `mlflow run`",
    )


class PlanSettings(CostSettings):
    """The options of `recil plan`."""

    min_accuracy: float | None = Field(
        default=None,
        ge=1,
        le=100,
        title="Target",
        description="the top-1 accuracy, in percent, that every task must reach",
    )
    budget_kwh: float | None = Field(
        default=None,
        gt=0,
        description="the limit on all tasks' net energy",
    )
    margin: float = Field(
        default=1,
        ge=0,
        description="by how many standard deviations a forecast must clear the target",
    )
    out: AbsolutePath | None = Field(
        default=None,
        title="Output",
        description="the folder for the plan's page, CSV table and figure",
    )


class SweepSettings(CostSettings):
    """The options of `recil sweep` itself, besides those that it passes on to its runs."""

    out: AbsolutePath | None = Field(
        default=None,
        title="The sweep",
        description="the sweep's folder; under RECIL_HOME/runs, by experiment and data",
    )
    ray: str | None = Field(
        default=None,
        description="a Ray cluster to run on: ADDRESS:PORT, or auto",
    )
    share: bool = Field(
        default=True,
        description="train a first task once for all the cells in which it is identical",
    )
    dry_run: bool = Field(default=False, description="only check the cells, and forecast each")
