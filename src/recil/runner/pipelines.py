"""Chooses between the two pipelines. Each is imported only when needed, since one loads torch."""

from pathlib import Path
from typing import Any, Protocol

from recil.config.settings import ClassifierSettings, ExperimentSettings, RunRequest, Settings
from recil.data.inputs import Inputs
from recil.data.pixel_cap import using_pixels
from recil.errors import explaining_memory
from recil.host import Gpu
from recil.logs import Progress
from recil.recording.recorder import Recorder
from recil.recording.task_files import LearnedTask
from recil.runs.folder import Run
from recil.runs.forecast import Stopwatch, TaskForecast
from recil.runs.results import TaskHook


class Pipeline(Protocol):
    """What `resume`, `update` and a dry run need of either pipeline."""

    gpu: Gpu | None
    computing: str  # what it computes with, as text for a message

    @property
    def inputs(self) -> Inputs: ...

    def environment(self) -> dict[str, Any]: ...

    def rehearse(self) -> None: ...

    def learn_remaining_tasks(self, recorder: Recorder, on_task: TaskHook | None) -> None: ...

    def learn_task(self, recorder: Recorder, progress: Progress) -> LearnedTask: ...

    def finish(self, recorder: Recorder) -> None: ...

    def forecast(self, first: int, stopwatch: Stopwatch) -> list[TaskForecast]: ...


@using_pixels()
@explaining_memory()
def start_run(
    request: RunRequest,
    on_task: TaskHook | None = None,
    publishes: bool = True,
    shared_folder: Path | None = None,
) -> Run:
    """Learn all tasks of a new run. `run_experiment` explains the arguments."""
    settings = request.settings()
    if isinstance(settings, ClassifierSettings):
        from recil.classifier.pipeline import learn_classifier

        return learn_classifier(settings, on_task, publishes)
    from recil.experiments.pipeline import run_experiment

    return run_experiment(settings, on_task, publishes, shared_folder)


def new_pipeline(settings: ExperimentSettings | ClassifierSettings) -> Pipeline:
    if isinstance(settings, ClassifierSettings):
        from recil.classifier.pipeline import ClassifierPipeline

        return ClassifierPipeline.for_new_run(settings)
    from recil.experiments.pipeline import ExperimentPipeline

    return ExperimentPipeline.for_new_run(settings)


def stored_pipeline(run: Run, inputs: Inputs) -> Pipeline:
    if run.results.kind == "classifier":
        from recil.classifier.pipeline import ClassifierPipeline

        return ClassifierPipeline.for_stored_run(run, inputs)
    from recil.experiments.pipeline import ExperimentPipeline

    return ExperimentPipeline.for_stored_run(run, inputs)


def gpu_for(settings: Settings) -> Gpu | None:
    """Return the GPU that a run will compute on, whose meter must be opened before all else."""
    if isinstance(settings, ClassifierSettings):
        return None
    from recil.training.device import choose_device, gpu_of

    return gpu_of(choose_device(settings.device))


def is_always_joint(settings: Settings) -> bool:
    """Return whether the run's method trains on all photos in every task."""
    if isinstance(settings, ClassifierSettings):
        return False
    from recil.training.method_lookup import find_method

    return find_method(settings.method).always_joint
