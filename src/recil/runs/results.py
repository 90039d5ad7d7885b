"""The format of `results.json`. Each field's name is a key in that file."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, Field

from recil import metric
from recil.config.carbon import CarbonRate
from recil.config.settings import SETTINGS_CLASSES, Kind, Settings
from recil.config.values import GraphUse
from recil.energy.origin import EnergyOrigin
from recil.errors import InputError
from recil.runs.accuracy import Accuracy
from recil.runs.error_threshold import ErrorThreshold
from recil.runs.manual_classes import ClassOnTrial, manual_classes

FORMAT_VERSION = 3

# Two models whose FLOPs differ by less than this share cost the same energy for a prediction.
_SAME_FLOPS_TOLERANCE = 0.02

Status = Literal["running", "finished", "interrupted", "failed"]


def status_after(error: BaseException) -> Status:
    """Return the status of a run that `error` has stopped."""
    return "failed" if isinstance(error, Exception) else "interrupted"


class PhaseRecord(BaseModel):
    """The training curves of one phase of a task. Each list has one mean per epoch, over images."""

    name: str
    losses: dict[str, list[float]]  # each term, as weighted in the sum
    accuracy: list[float]  # on the training batches, in percent; empty if there were no logits
    cuda_graph: GraphUse | None = None  # None unless the run has asked for CUDA graphs on a GPU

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
    """A reason for an update's gate to hold a model back."""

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
    """What a pipeline knows of a task. The recorder adds its measurements to make a `TaskRecord`.

    Attributes:
        kind: "joint" if the task learned all photos so far, or else "incremental".
        classes: The classes that the task introduced.
        metrics: The task's figures, under the keys that MLflow shows, such as "accuracy/top1".
            Accuracies are in percent, and other keys end in their unit.
        flags: Reasons to doubt the metrics.
        accuracy_by_task: The accuracy in percent on the classes that task 0, 1, ... introduced.
            It is None where one of those classes has no validation photo. In a domain-incremental
            run, it is the accuracy in each task's context.
        accuracy_by_class: Each class's accuracy on the validation photos.
        test_accuracy_by_class: The same on the test photos.
        one_session_classes: How many classes were validated on photos from their training
            session, which makes their accuracy too high.
        seen_test_photos: How many test photos also occur in training, or in its session.
        is_cross_validated: Whether each photo was scored by a fit that had left it out.
        precision: The precision of the task's exported model.
        promises: The error threshold in the task's model or, if it has none, those that the usual
            limits on wrong answers would give.
        on_trial: After an update, the classes that are not trusted yet.
        needs: The photos to take next, by class, the most urgent first. Other classes have enough.
        keeps_all_old_data: In an experiment, whether every old training image was an exemplar.
        phases: In an experiment, the training curves.
        diagnosis: In an experiment, why the model is poor and what to change, by symptom.
        recipe: For a classifier, the settings of its closed-form method and its second opinion.
        misfiled: For a classifier, the photos that may be in the wrong class, the likeliest first.
        changes: For an update, what changed about the known classes.
        lingering_photos: For an update, how many photos of each class were taken out, but still
            affect the network's weights.
    """

    kind: Literal["joint", "incremental"]
    classes: list[str]
    metrics: dict[str, float]
    flags: list[str] = []
    accuracy_by_task: list[float | None]
    accuracy_by_class: dict[str, Accuracy] = {}
    test_accuracy_by_class: dict[str, Accuracy] = {}
    one_session_classes: int = 0
    seen_test_photos: int = 0
    is_cross_validated: bool = False
    precision: Literal["fp32", "int8"] = "fp32"
    promises: list[ErrorThreshold] = []
    on_trial: dict[str, ClassOnTrial] = {}
    needs: dict[str, Need] | None = None

    keeps_all_old_data: bool = False
    phases: list[PhaseRecord] = []
    diagnosis: dict[str, str] = {}

    recipe: dict[str, Any] = {}
    misfiled: list[Misfile] | None = None

    changes: ClassChanges = ClassChanges()
    lingering_photos: dict[str, int] = {}

    def accuracy(self, key: str) -> Accuracy | None:
        """Return an `accuracy/` metric with its evidence, or None if the task lacks either."""
        return Accuracy.in_metrics(self.metrics, key)

    @property
    def error_threshold(self) -> ErrorThreshold | None:
        """The threshold of --max-error, if the task's model has one."""
        return self.promises[0] if metric.PROMISE_MAX_ERROR in self.metrics else None

    @property
    def manual_classes(self) -> dict[str, str]:
        """The classes that go to a person, each with why, and with what would change that."""
        return manual_classes(self.on_trial, self.error_threshold)


class TaskRecord(TaskResult):
    """The record of one finished task: its `metrics`, and `flags` that cast doubt on them.

    It has all the attributes of a `TaskResult`, and these.

    Attributes:
        task: The task's number, from 0.
        started: When its training started.
        energy: The meter and the idle baseline behind its energy figures, or None if it has none.
        shared_with: The run that did, and metered, the training in this task, if that is another.
        sha256: The digests of its "model" and its "checkpoint".
        by_update: Whether `recil update` added the task.
        replaced_settings: The settings that the update replaced, which an undo restores.
        held_back: Whether its model was not deployed, since it failed the update's gate.
        findings: Why it was held back. They stay if the user has deployed it nevertheless.
        refitted: When `evaluate --refit` last changed its thresholds, if it has.
        deployed_before: The number of the task that was deployed when this one ended.
    """

    task: int
    started: AwareDatetime
    energy: EnergyOrigin | None
    shared_with: str | None = None
    sha256: dict[str, str] = {}
    by_update: bool = False
    replaced_settings: dict[str, Any] = {}
    held_back: bool = False
    findings: list[Finding] = []
    refitted: AwareDatetime | None = None
    deployed_before: int | None = None

    @property
    def thresholds_fitted(self) -> datetime:
        """The time since which its model has answered as it does now."""
        return self.refitted or self.started

    @property
    def window_s(self) -> float:
        """The length of its metered window in seconds, without any training that it shared."""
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
    cpu_s: float | None = None  # of its single thread; None if it ran on all cores
    flags: list[str]


class JobRecord(BaseModel):
    """One call of `run`, `learn`, `resume`, `update` or `track`, from start-up to last upload."""

    tasks: list[int]  # those that it finished
    started: AwareDatetime
    energy: EnergyOrigin | None
    metrics: dict[str, float]  # the `job/` metrics


class TriedModel(BaseModel):
    """One of the models among which `--effort high` chose, in a run of format 2."""

    backbone: str
    image_size: int
    pooling: str
    is_tuned: bool = False
    accuracy: float  # the cross-validated mean over the classes; if tuned, on a held-out tenth
    latency_ms: float | None
    inference_j: float | None
    is_chosen: bool


class Results(BaseModel):
    """The contents of `results.json`: a run's settings, a record per task, and their summary.

    Attributes:
        format_version: The version of this format.
        kind: "experiment", "classifier" or, if the user's own code has trained it, "tracked".
        status: "running", "finished", "interrupted" or "failed".
        name: The run's name.
        id: A random id, which stays the same if the run is moved or renamed.
        settings: All settings by name, as stored. `typed_settings` has them as attributes.
        environment: The machine and the software that the run started with.
        synthetic_data: Whether it has learned generated photos.
        increments: The number of new classes in each task, as fitted to the data. It is 0 where
            a tracked program does not say.
        carbon: The CO₂ for each kilowatt-hour and the source of that, if a rate was given.
        mlflow: The store, the experiment and, once it is known, the `run_id` in MLflow.
        checkpoint: The last task's checkpoint, relative to the run folder.
        deployed: The number of the task whose model is `model.onnx`.
        backbone_sha256: The digest of the exported backbone, if the run keeps one.
        backbone_licence: The backbone's licence, as the publisher of its weights tags it.
        data_warnings: What was found wrong with the photos.
        tasks: The record of each finished task.
        attempt: The task that has started but not finished, if there is one.
        lost_work: The time and energy of tasks that were interrupted, failed or were undone.
        inference: The metered predictions, back to back and without decoding.
        station: The metered predictions at --predictions-per-second, with decoding.
        jobs: The cost of each whole call of `run`, `learn`, `resume` or `update`.
        tried: In a run of format 2, the models among which `--effort high` chose.
        summary: The `summary/` metrics, such as "summary/accuracy_avg".
    """

    format_version: int = FORMAT_VERSION
    kind: Kind
    status: Status = "running"
    name: str
    id: str = Field(default_factory=lambda: uuid4().hex, pattern=r"^\w+$")
    settings: dict[str, Any]  # untyped, since releases differ in their settings
    environment: dict[str, Any]
    synthetic_data: bool
    increments: list[int]
    carbon: CarbonRate | None = None
    mlflow: dict[str, str] | None = None
    checkpoint: str | None = None
    deployed: int | None = None
    backbone_sha256: str | None = None
    backbone_licence: str | None = None
    data_warnings: list[str] = []
    tasks: list[TaskRecord] = []
    attempt: Attempt | None = None
    lost_work: list[LostWork] = []
    inference: InferenceRecord | None = None
    station: InferenceRecord | None = None
    jobs: list[JobRecord] = []
    tried: list[TriedModel] = []
    summary: dict[str, float] = {}

    def deploy(self, task: TaskRecord) -> None:
        """Name a task's model as the deployed one at the user's wish, even if it was held back."""
        task.held_back = False
        self.deployed = task.task

    def require_trained_by_recil(self) -> None:
        """Raise `InputError` for a tracked run, whose photos and preprocessing are unknown."""
        if self.is_tracked:
            raise InputError(
                f"{self.name} was trained by your own code, which recil has only measured.",
                "Use that code to go on with it or to predict. `compare` and `sync` take the run.",
            )

    def as_json(self) -> str:
        """Return the text of `results.json`."""
        return self.model_dump_json(indent=2)

    @property
    def title(self) -> str:
        """The run's name, with a note if its data is synthetic."""
        return f"{self.name} (synthetic data)" if self.synthetic_data else self.name

    @property
    def typed_settings(self) -> Settings:
        """The settings, in the class of the run's kind. Any that it lacks has its default.

        A tracked run has none of the settings that train or predict, and raises `InputError`.
        """
        self.require_trained_by_recil()
        settings = self.settings | {"out": None}
        return SETTINGS_CLASSES[self.kind].model_construct(**settings)

    @property
    def is_tracked(self) -> bool:
        return self.kind == "tracked"

    @property
    def is_domain_incremental(self) -> bool:
        """Whether each task brings a context, and not classes."""
        return self.settings.get("scenario") == "domain"

    @property
    def joint_tasks(self) -> list[int]:
        """The numbers of the finished tasks that learned all photos so far."""
        return [task.task for task in self.tasks if task.kind == "joint"]

    @property
    def last_accuracy(self) -> float | None:
        """The last task's top-1 accuracy in percent, or None if there is none."""
        return self.tasks[-1].metrics.get(metric.ACCURACY_TOP1) if self.tasks else None

    @property
    def is_complete(self) -> bool:
        """Whether all of the run's tasks have finished."""
        if self.is_tracked:  # only its program knows how many there are
            return self.status == "finished"
        return len(self.tasks) == len(self.increments)

    @property
    def deployed_task(self) -> TaskRecord | None:
        """The task whose model is in `model.onnx`, or None if no task is deployable."""
        return None if self.deployed is None else self.tasks[self.deployed]

    @property
    def energy_source(self) -> str | None:
        """The energy source that all tasks share, or None if they differ or have none."""
        sources = {task.energy.source if task.energy else None for task in self.tasks}
        return sources.pop() if len(sources) == 1 else None

    @property
    def has_all_jobs(self) -> bool:
        """Whether every task's job has a record. One that was killed has none."""
        covered_tasks = {number for job in self.jobs for number in job.tasks}
        return bool(self.tasks) and all(task.task in covered_tasks for task in self.tasks)

    @property
    def use_windows(self) -> list[InferenceRecord]:
        """The windows in which predictions were metered."""
        return [window for window in (self.inference, self.station) if window]

    def holds_for_last_model(self, window: InferenceRecord) -> bool:
        """Return whether the window metered the last task's model, or one that costs the same."""
        metered = self.tasks[window.task]
        last = self.tasks[-1]
        if metered is last:
            return True
        if window.cpu_s is None or metered.precision != last.precision:
            return False
        return math.isclose(
            metered.metrics.get(metric.FLOPS_INFERENCE, math.nan),
            last.metrics.get(metric.FLOPS_INFERENCE, math.nan),
            rel_tol=_SAME_FLOPS_TOLERANCE,
        )
