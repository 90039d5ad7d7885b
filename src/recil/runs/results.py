"""The format of `results.json`."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel

FORMAT_VERSION = 1

Status = Literal["running", "finished", "interrupted", "failed"]


class EnergyOrigin(BaseModel):
    """Where a task's energy figures come from."""

    source: str
    meter: str
    host: str
    baseline_w: float
    baseline_measured: AwareDatetime | None  # None if the user stated it


class TaskRecord(BaseModel):
    task: int
    kind: Literal["joint", "incremental"]
    classes: list[str]  # the new ones
    started: AwareDatetime
    energy: EnergyOrigin | None
    metrics: dict[str, float]
    flags: list[str]
    accuracy_by_task: list[float]  # on the classes that task 0, 1, ... brought
    keeps_all_old_data: bool  # every old training image was an exemplar


class Results(BaseModel):
    format_version: int = FORMAT_VERSION
    status: Status = "running"
    name: str
    settings: dict[str, Any]
    environment: dict[str, Any]
    synthetic_data: bool
    increments: list[int]  # as fitted to the data
    mlflow: dict[str, str] | None = None  # tracking_uri and run_id
    checkpoint: str | None = None  # of the last task
    tasks: list[TaskRecord] = []
    summary: dict[str, float] = {}

    @property
    def title(self) -> str:
        return self.name + (" (synthetic data)" if self.synthetic_data else "")

    @property
    def energy_source(self) -> str | None:
        """The one source of all tasks' energy, if there is one."""
        sources = {task.energy.source if task.energy else None for task in self.tasks}
        return sources.pop() if len(sources) == 1 else None
