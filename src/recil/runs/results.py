"""The format of `results.json`."""

import math
from collections.abc import Callable
from typing import Any, Literal
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, Field

from recil import metric
from recil.config.settings import SETTINGS_CLASSES, Kind, Settings
from recil.energy.origin import EnergyOrigin
from recil.runs.accuracy import Accuracy
from recil.runs.error_threshold import ErrorThreshold

FORMAT_VERSION = 3

Status = Literal["running", "finished", "interrupted", "failed"]
Precision = Literal["fp32", "int8"]


def status_after(error: BaseException) -> Status:
    return "failed" if isinstance(error, Exception) else "interrupted"


class PhaseRecord(BaseModel):
    """The training curves of one phase of a task. Each list has one mean per epoch, over images."""

    name: str
    losses: dict[str, list[float]]  # each term, as weighted in the sum
    accuracy: list[float]  # on the training batches, in percent; empty if there were no logits

    @property
    def epochs(self) -> int:
        return len(self.total_loss)

    @property
    def total_loss(self) -> list[float]:
        """The sum of the weighted loss terms, for each epoch."""
        return [sum(terms) for terms in zip(*self.losses.values(), strict=True)]


class ClassChanges(BaseModel):
    """What an update changed about the classes that the run had already."""

    added_photos: dict[str, int] = {}  # by class, including those that were moved to it
    moved_photos: dict[str, int] = {}  # by the class that they left
    deleted_photos: dict[str, int] = {}
    replaced_photos: dict[str, int] = {}  # overwritten; the new ones are among the added
    retired: list[str] = []
    restored: list[str] = []
    renamed: dict[str, str] = {}  # old name -> new name


class Finding(BaseModel):
    """A reason to hold a model back."""

    code: Literal[
        "min_accuracy",
        "worse",
        "class_worse",
        "not_learned",
        "blank",
        "duplicate",
        "less_automated",
    ]
    text: str  # a clause about the model
    cause: str | None = None  # a sentence on what probably went wrong, with the remedy


class Misfile(BaseModel):
    """A photo that probably lies in the wrong class."""

    file: str
    class_name: str
    likely_class: str
    nearest: dict[str, list[str]]  # the most similar files of each of the two classes


class Need(BaseModel):
    """The photos that would help a class most."""

    code: Literal["more", "context", "session", "views"]
    text: str  # a phrase that can follow "Photograph it"


class TaskResult(BaseModel):
    """What a pipeline knows of a task. The recorder adds what it has measured."""

    kind: Literal["joint", "incremental"]
    classes: list[str]  # the classes that this task introduced
    metrics: dict[str, float]
    flags: list[str] = []  # reasons to doubt the metrics
    accuracy_by_task: list[float | None]  # on the classes that task 0, 1, ... introduced
    accuracy_by_class: dict[str, Accuracy] = {}  # on the validation photos
    test_accuracy_by_class: dict[str, Accuracy] = {}
    one_session_classes: int = 0  # validated on their training session, so their figure is too high
    seen_test_photos: int = 0  # test photos that also occur in training, or in its session
    is_cross_validated: bool = False  # each photo was scored by a fit that had left it out
    precision: Precision = "fp32"  # of its model
    # The threshold in its model, or else what the usual limits on wrong answers would give.
    promises: list[ErrorThreshold] = []
    needs: dict[str, Need] | None = None  # by class, the most urgent first; the others have enough

    # Of an experiment:
    keeps_all_old_data: bool = False  # every old training image was an exemplar
    phases: list[PhaseRecord] = []
    diagnosis: dict[str, str] = {}  # why the model is poor and what to change, by symptom

    # Of a classifier:
    recipe: dict[str, Any] = {}  # the method settings of the closed form, as given or chosen
    misfiled: list[Misfile] | None = None  # the likeliest first

    # Of an update:
    changes: ClassChanges = ClassChanges()
    lingering_photos: dict[str, int] = {}  # by class: taken out, but still in the network's weights

    def accuracy(self, key: str) -> Accuracy | None:
        """Return an `accuracy/` metric with its evidence, or None if the task lacks either."""
        return Accuracy.in_metrics(self.metrics, key)

    @property
    def error_threshold(self) -> ErrorThreshold | None:
        """The threshold of --max-error, if the task's model has one."""
        return self.promises[0] if metric.PROMISE_MAX_ERROR in self.metrics else None


class TaskRecord(TaskResult):
    """The record of one finished task: its `metrics`, and `flags` that cast doubt on them."""

    task: int
    started: AwareDatetime
    energy: EnergyOrigin | None
    shared_with: str | None = None  # the run that did, and metered, the training in this task
    sha256: dict[str, str] = {}  # of its "model" and its "checkpoint"
    by_update: bool = False
    replaced_settings: dict[str, Any] = {}  # the settings that an update replaced, for undo
    held_back: bool = False  # not deployed, since it failed an update's gate
    findings: list[Finding] = []  # why it was held back
    deployed_before: int | None = None  # the task that was deployed when this one ended

    @property
    def window_s(self) -> float:
        """The length of its own metered window, which lacks any training that it shared."""
        return self.metrics[metric.TIME_TRAIN_S] - self.metrics.get(metric.TIME_SHARED_S, 0)

    @property
    def is_deployable(self) -> bool:
        """Whether the task's model was exported to ONNX and is not held back."""
        return metric.MODEL_ONNX_MB in self.metrics and not self.held_back


TaskHook = Callable[[TaskRecord], object]


class Attempt(BaseModel):
    """A task that has started, but is not yet recorded as finished."""

    task: int
    started: AwareDatetime
    energy: EnergyOrigin | None


class LostWork(Attempt):
    """The time and energy spent on a task that was interrupted, failed or was undone."""

    seconds: float | None  # None if the run was killed and no power log shows when
    metrics: dict[str, float]  # the `energy/` metrics
    undone: AwareDatetime | None = None  # when a finished task was undone


class InferenceRecord(BaseModel):
    """A metered window in which the model of `task` predicted one image at a time."""

    task: int
    started: AwareDatetime
    seconds: float
    images: int
    energy: EnergyOrigin
    net_j: float | None
    cpu_s: float | None = None  # None if it was metered by a release that used all cores
    flags: list[str]


class JobRecord(BaseModel):
    """One call of `run`, `resume` or `update`, from its start-up to its last upload."""

    tasks: list[int]  # those that it finished
    started: AwareDatetime
    energy: EnergyOrigin | None
    metrics: dict[str, float]  # the `job/` metrics


class TriedModel(BaseModel):
    """One of the models among which `--effort high` has chosen."""

    backbone: str
    image_size: int
    pooling: str
    is_tuned: bool = False
    accuracy: float  # the cross-validated mean over the classes; if tuned, on a held-out tenth
    latency_ms: float | None
    inference_j: float | None
    is_chosen: bool


class Results(BaseModel):
    """The contents of `results.json`: a run's settings, a record per task, and their summary."""

    format_version: int = FORMAT_VERSION
    kind: Kind
    status: Status = "running"
    name: str
    id: str = Field(default_factory=lambda: uuid4().hex, pattern=r"^\w+$")
    settings: dict[
        str, Any
    ]  # untyped, since releases differ in their settings; see `typed_settings`
    environment: dict[str, Any]
    synthetic_data: bool
    increments: list[int]  # new classes per task, as fitted to the data
    mlflow: dict[str, str] | None = None  # the store, the experiment and, once known, the run_id
    checkpoint: str | None = None  # the last task's, relative to the run folder
    deployed: int | None = None  # the task whose model is `model.onnx`
    backbone_sha256: str | None = None  # of the exported backbone, if the run keeps one
    backbone_licence: str | None = None  # as the publisher of its weights tags them
    data_warnings: list[str] = []
    tasks: list[TaskRecord] = []
    attempt: Attempt | None = None
    lost_work: list[LostWork] = []
    inference: InferenceRecord | None = None  # back to back, without decoding
    station: InferenceRecord | None = None  # at --predictions-per-second, with decoding
    jobs: list[JobRecord] = []
    tried: list[TriedModel] = []
    summary: dict[str, float] = {}

    def as_json(self) -> str:
        return self.model_dump_json(indent=2)

    @property
    def typed_settings(self) -> Settings:
        """The settings, in the class of the run's kind. Any that it lacks has its default."""
        return SETTINGS_CLASSES[self.kind].model_construct(**self.settings | {"out": None})

    @property
    def last_accuracy(self) -> float | None:
        """The last task's top-1 accuracy in percent, or None if there is none."""
        return self.tasks[-1].metrics.get(metric.ACCURACY_TOP1) if self.tasks else None

    @property
    def is_complete(self) -> bool:
        """Whether all of the run's tasks have finished."""
        return len(self.tasks) == len(self.increments)

    @property
    def deployed_task(self) -> TaskRecord | None:
        """The task whose model is in `model.onnx`, or None if no task is deployable."""
        return None if self.deployed is None else self.tasks[self.deployed]

    @property
    def use_windows(self) -> list[InferenceRecord]:
        return [window for window in (self.inference, self.station) if window]

    def holds_for_last_model(self, window: InferenceRecord) -> bool:
        """Return whether the window metered the last task's model, or one that costs the same."""
        metered, last = self.tasks[window.task], self.tasks[-1]
        flops = (task.metrics.get(metric.FLOPS_INFERENCE, math.nan) for task in (metered, last))
        is_alike = metered.precision == last.precision and math.isclose(*flops, rel_tol=0.02)
        return metered is last or (is_alike and window.cpu_s is not None)

    @property
    def title(self) -> str:
        """The run's name, with a note if its data is synthetic."""
        return self.name + (" (synthetic data)" if self.synthetic_data else "")

    @property
    def energy_source(self) -> str | None:
        """The energy source that all tasks share, or None if they differ or have none."""
        sources = {task.energy.source if task.energy else None for task in self.tasks}
        return sources.pop() if len(sources) == 1 else None
