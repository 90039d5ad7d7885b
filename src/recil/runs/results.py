"""The format of `results.json`."""

from collections.abc import Callable
from typing import Any, Literal
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, Field

from recil import metric
from recil.config.settings import Settings

FORMAT_VERSION = 1

Status = Literal["running", "finished", "interrupted", "failed"]


def status_after(error: BaseException) -> Status:
    return "failed" if isinstance(error, Exception) else "interrupted"


class EnergyOrigin(BaseModel):
    """Where a task's energy figures come from."""

    source: str
    meter: str
    host: str
    baseline_w: float
    baseline_measured: AwareDatetime | None  # None if the user stated it


class PhaseRecord(BaseModel):
    """A gradient phase of a task. Each list has a mean over the images of each epoch."""

    name: str
    losses: dict[str, list[float]]  # each term, as weighted in the sum
    accuracy: list[float]  # on the training batches, in percent; empty if there were no logits

    @property
    def epochs(self) -> int:
        return len(self.total_loss)

    @property
    def total_loss(self) -> list[float]:
        return [sum(terms) for terms in zip(*self.losses.values(), strict=True)]


class TaskRecord(BaseModel):
    task: int
    kind: Literal["joint", "incremental"]
    classes: list[str]  # the new ones
    started: AwareDatetime
    energy: EnergyOrigin | None
    metrics: dict[str, float]
    flags: list[str]
    accuracy_by_task: list[float | None]  # on the classes that task 0, 1, ... brought
    keeps_all_old_data: bool  # every old training image was an exemplar
    by_update: bool = False
    replaced_settings: dict[str, Any] = {}  # what the update's options replaced, for undo
    held_back: bool = False  # it ended below an update's `min_accuracy`
    phases: list[PhaseRecord] = []
    diagnosis: dict[str, str] = {}  # why the model is poor and what to change, by symptom

    @property
    def is_deployable(self) -> bool:
        return metric.MODEL_ONNX_MB in self.metrics and not self.held_back


TaskHook = Callable[[TaskRecord], object]


class Attempt(BaseModel):
    """A task that has been started, and not recorded."""

    task: int
    started: AwareDatetime
    energy: EnergyOrigin | None


class LostWork(Attempt):
    seconds: float | None  # None after a kill with no power log to tell when that was
    metrics: dict[str, float]  # under `energy/`
    undone: AwareDatetime | None = None  # when it was taken back, if it had been finished


class InferenceRecord(BaseModel):
    """A window in which the model that `task` left predicted one image after another."""

    task: int
    started: AwareDatetime
    seconds: float
    images: int
    energy: EnergyOrigin
    net_j: float | None
    flags: list[str]


class Results(BaseModel):
    format_version: int = FORMAT_VERSION
    status: Status = "running"
    name: str
    id: str = Field(default_factory=lambda: uuid4().hex, pattern=r"^\w+$")
    settings: dict[str, Any]  # as stored, since a release may know more or fewer; see `recipe`
    environment: dict[str, Any]
    synthetic_data: bool
    increments: list[int]  # as fitted to the data
    mlflow: dict[str, str] | None = None  # the store, the experiment and, once known, the run_id
    checkpoint: str | None = None  # of the last task
    data_warnings: list[str] = []
    tasks: list[TaskRecord] = []
    attempt: Attempt | None = None
    lost_work: list[LostWork] = []
    inference: InferenceRecord | None = None
    summary: dict[str, float] = {}

    def as_json(self) -> str:
        return self.model_dump_json(indent=2)

    @property
    def recipe(self) -> Settings:
        """The stored settings as a type. One that the run's release lacked has its default."""
        return Settings.model_construct(**self.settings | {"out": None})

    @property
    def is_complete(self) -> bool:
        return len(self.tasks) == len(self.increments)

    @property
    def deployed_task(self) -> TaskRecord | None:
        """The one whose model `model.onnx` is."""
        return next((task for task in reversed(self.tasks) if task.is_deployable), None)

    @property
    def title(self) -> str:
        return self.name + (" (synthetic data)" if self.synthetic_data else "")

    @property
    def energy_source(self) -> str | None:
        """The one source of all tasks' energy, if there is one."""
        sources = {task.energy.source if task.energy else None for task in self.tasks}
        return sources.pop() if len(sources) == 1 else None
