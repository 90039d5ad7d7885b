"""Class-incremental learning experiments that record what each task costs.

Each function does what the command of its name does, and takes that command's options with
underscores. Nothing is printed: progress and warnings go to the logger "recil". Bad input raises
`InputError` before anything is measured.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from recil import options as typed
from recil.config.commands import (
    EvaluateSettings,
    ExplainSettings,
    InspectSettings,
    PredictSettings,
    RollbackSettings,
    UpdateSettings,
)
from recil.config.comparison import CompareSettings, PlanSettings, SweepSettings
from recil.config.resolve import (
    resolve_learning,
    resolve_options,
    resolve_settings,
    resolve_tracking,
)
from recil.config.settings import ResumeSettings, RunRequest
from recil.config.signatures import takes_options
from recil.config.tracking import TrackSettings
from recil.errors import InputError, RecilError
from recil.recording.job_start import Usage, job_starting
from recil.runs.results import TaskHook, TaskRecord
from recil.station.settings import ServeSettings
from recil.version import __version__

# The functions import the rest late, so that a mistyped option is refused without loading torch.
if TYPE_CHECKING:
    from recil.inference.deployed import Predictor
    from recil.inference.predictor import Prediction
    from recil.inference.scorecard import Scorecard
    from recil.reports.compare.compare import Report
    from recil.reports.explain.explanation import Explanation
    from recil.reports.inspect.findings import Inspection
    from recil.reports.plan.choice import RetrainingPlan
    from recil.runs.folder import Run
    from recil.runs.forecast import Forecast
    from recil.studies.study import Study
    from recil.studies.sweep import Sweep
    from recil.tracker.tracker import Tracker
    from recil.updates.request import Update

# These libraries report their use to their makers, unless told otherwise before they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = [
    "InputError",
    "Predictor",
    "RecilError",
    "TaskRecord",
    "__version__",
    "compare",
    "evaluate",
    "explain",
    "inspect",
    "learn",
    "plan",
    "predict",
    "resume",
    "rollback",
    "run",
    "serve",
    "study",
    "sweep",
    "sync",
    "track",
    "update",
]


@overload
def run(  # type: ignore[overload-overlap]
    experiment: str, *, dry_run: Literal[True], **options: Unpack[typed.RunOptions]
) -> "Forecast": ...
@overload
def run(
    experiment: str,
    *,
    dry_run: bool = False,
    on_task: TaskHook | None = None,
    **options: Unpack[typed.RunOptions],
) -> "Run": ...
@takes_options(RunRequest)
def run(
    experiment: str,
    *,
    dry_run: bool | None = None,
    on_task: TaskHook | None = None,
    **options: Unpack[typed.RunOptions],
) -> "Run | Forecast":
    """Run an experiment, and record each task's accuracy and cost.

        run = recil.run("custom", data="photos", increments=[10, 5, 5], on_task=print)
        run.results.summary[metric.SUMMARY_ACCURACY_AVG]

    Args:
        experiment: One of the paper's, `exp1` to `exp4`, or `custom`.
        dry_run: Train nothing, and return a forecast of the time, energy, memory and disk.
        on_task: Called with each task's `TaskRecord`, once that is saved.
        **options: Those of `recil run`.

    Returns:
        The finished run, with its `folder` and its `results`.
    """
    return _start(resolve_settings(experiment, {**options, "dry_run": dry_run}), on_task)


@overload
def learn(  # type: ignore[overload-overlap]
    data: str | Path | None = None, *, dry_run: Literal[True], **options: Unpack[typed.LearnOptions]
) -> "Forecast": ...
@overload
def learn(
    data: str | Path | None = None,
    *,
    dry_run: bool = False,
    on_task: TaskHook | None = None,
    **options: Unpack[typed.LearnOptions],
) -> "Run": ...
@takes_options(RunRequest)
def learn(
    data: str | Path | None = None,
    *,
    dry_run: bool | None = None,
    on_task: TaskHook | None = None,
    **options: Unpack[typed.LearnOptions],
) -> "Run | Forecast":
    """Learn a model for production, with the recommended method, backbone and image size.

        run = recil.learn("photos", out="line1")
        recil.predict(run.folder, "part.jpg")

    Args:
        data: A folder or zip with a folder of photos for each class.
        dry_run: Train nothing, and return a forecast of the time, energy, memory and disk.
        on_task: Called with each task's `TaskRecord`, once that is saved.
        **options: Those of `recil learn`.

    Returns:
        The finished run. Its model is `model.onnx` in `run.folder`.
    """
    return _start(resolve_learning({**options, "data": data, "dry_run": dry_run}), on_task)


@takes_options(RunRequest, SweepSettings)
def sweep(experiment: str | None = None, **options: Unpack[typed.SweepOptions]) -> "Sweep":
    """Run each combination of the options' values, and compare the runs.

        sweep = recil.sweep("exp4", data="photos", method=["podnet", "der"], seed=[1, 2, 3])

    Args:
        experiment: As for `run`. By default that of the settings file, or `custom`.
        **options: Those of `recil sweep`. An option with a list of values is varied.

    Returns:
        The sweep's `runs` and its `report`. A cell that fails raises nothing: `faults` has its
        cause.
    """
    from recil.studies.sweep import run_sweep

    return run_sweep({"experiment": experiment, **options})


@takes_options(RunRequest, SweepSettings)
def study(**options: Unpack[typed.SweepOptions]) -> "Study":
    """Run the paper's kinds of experiment on any photos, and test each of its findings.

    Args:
        **options: Those of `recil study`.

    Returns:
        The study, with its `folder` and its `page`.
    """
    from recil.studies.study import run_study

    return run_study(options)


@takes_options(TrackSettings)
def track(method: str, **options: Unpack[typed.TrackOptions]) -> "Tracker":
    """Start a run that your own code trains, with the same meters and record as any other.

        with recil.track("my-method", out="runs/mine", data="cifar100", seed=1) as run:
            for classes in tasks:
                with run.task(classes):
                    train(network, classes)
                run.log(accuracy=score(network), model=network, example=images)

    It first measures the idle power, unless that is stored or given. If your code has an MLflow
    run open, the figures go there.

    Args:
        method: The method's name in reports and in MLflow.
        **options: Those of `recil track`, without its patterns.

    Returns:
        The tracker, whose `task` meters a task, and whose `log` adds your figures to it.
    """
    settings = resolve_tracking({**options, "method": method})
    from recil.tracker.surroundings import is_first_rank
    from recil.tracker.tracked_run import tracked_run
    from recil.tracker.tracker import Tracker

    return Tracker(tracked_run(settings, is_command=False) if is_first_rank() else None)


@takes_options(CompareSettings)
def compare(*runs: str | Path, **options: Unpack[typed.CompareOptions]) -> "Report":
    """Compare runs by accuracy and cost, and write a report.

    Args:
        *runs: Run folders, folders of them, MLflow run ids or MLflow experiments.
        **options: Those of `recil compare`.

    Returns:
        The report, with its `page`, and its conclusion as `finding`.
    """
    from recil.publishing.comparison import compare_runs

    return compare_runs(runs, resolve_options(CompareSettings, options))


@takes_options(PlanSettings)
def plan(*runs: str | Path, **options: Unpack[typed.PlanOptions]) -> "RetrainingPlan":
    """Find the method and the retraining schedule that meet a target.

    Args:
        *runs: Run folders, folders of them, MLflow run ids or MLflow experiments.
        **options: Those of `recil plan`. The target is `min_accuracy`, in percent, or
            `budget_kwh`.

    Returns:
        The plan. Its `best` is None if no schedule meets the target.
    """
    from recil.reports.plan.plan import plan_from_runs

    return plan_from_runs(runs, resolve_options(PlanSettings, options))


@takes_options(InspectSettings)
def inspect(data: str | Path, **options: Unpack[typed.InspectOptions]) -> "Inspection":
    """Look for flaws in a data set, and write a page about it.

    Args:
        data: A folder or zip of class folders, `demo`, `invar100` or a benchmark's name.
        **options: Those of `recil inspect`.

    Returns:
        What was found, with the path of the `page`.
    """
    settings = resolve_options(InspectSettings, options)
    from recil.reports.inspect.inspect import inspect_data

    return inspect_data(data, settings)


@takes_options(UpdateSettings)
def update(
    run: str | Path, *, on_task: TaskHook | None = None, **options: Unpack[typed.UpdateOptions]
) -> "Update":
    """Learn what has been added to a run's data, and unlearn what has gone, as one more task.

        recil.update("line1", retire=["old bolt"], rename={"nut": "nut M6"}, min_accuracy=80)

    Args:
        run: The run's folder, or its MLflow run id.
        on_task: Called with the task's `TaskRecord`, once that is saved.
        **options: Those of `recil update`.

    Returns:
        What was done. A model that fails the gate raises nothing: `is_held_back` says so.
    """
    settings = resolve_options(UpdateSettings, options)
    folder = _folder_of(run)
    with job_starting(Usage.now()):
        from recil.updates.update import update_run

        return update_run(folder, settings, on_task)


@takes_options(RollbackSettings)
def rollback(run: str | Path, **options: Unpack[typed.RollbackOptions]) -> "Run":
    """Deploy an earlier task's model, in the folder and in MLflow, until the photos change.

    Args:
        run: The run's folder, or its MLflow run id.
        **options: `to` is the task's number. By default it is the one before the deployed.

    Returns:
        The run, whose `results.deployed` is that task.
    """
    from recil.updates.rollback import roll_back

    return roll_back(_folder_of(run), resolve_options(RollbackSettings, options))


@takes_options(PredictSettings)
def predict(
    run: str | Path, *images: str | Path, **options: Unpack[typed.PredictOptions]
) -> "list[Prediction]":
    """Classify photos with a deployed model.

    Args:
        run: A run's folder or MLflow run id, or the path of a `model.onnx`.
        *images: Photos, and folders of them.
        **options: Those of `recil predict`.

    Returns:
        A prediction for each photo. One that cannot be read raises nothing, and has a `fault`.
    """
    from recil.inference.predict import predict_with

    return predict_with(run, images, resolve_options(PredictSettings, options))


@takes_options(ServeSettings)
def serve(run: str | Path, **options: Unpack[typed.ServeOptions]) -> None:
    """Run the station until it is interrupted: the HTTP service, and the operator's page.

    Args:
        run: The run's folder, or its MLflow run id.
        **options: Those of `recil serve`.
    """
    settings = resolve_options(ServeSettings, options)
    from recil.station.serve import serve_run

    serve_run(_folder_of(run), settings)


@takes_options(EvaluateSettings)
def evaluate(
    run: str | Path, photos: str | Path, **options: Unpack[typed.EvaluateOptions]
) -> "Scorecard":
    """Score a deployed model on labelled photos, and write a page about it.

        scorecard = recil.evaluate("line1", "photos-of-another-day")
        scorecard.accuracy, scorecard.interval, scorecard.classes["bolt"].accuracy

    Args:
        run: A run's folder or MLflow run id, or the path of a `model.onnx`.
        photos: A folder or zip with a folder for each class.
        **options: Those of `recil evaluate`.

    Returns:
        The scorecard. Its accuracies are in percent, with 95% intervals.
    """
    settings = resolve_options(EvaluateSettings, options)
    from recil.updates.refit import evaluate_and_refit

    return evaluate_and_refit(run, photos, settings)


@takes_options(ExplainSettings)
def explain(
    run: str | Path, *images: str | Path, **options: Unpack[typed.ExplainOptions]
) -> "Explanation":
    """Draw class activation maps, and list the classes that a run's last model confuses.

    Args:
        run: The run's folder, or its MLflow run id.
        *images: The photos to draw. By default, misclassified validation photos.
        **options: Those of `recil explain`.

    Returns:
        The explanation, with the `folder` that has its pictures.
    """
    settings = resolve_options(ExplainSettings, options)
    from recil.classifier.checkpoint import stored_solution
    from recil.recording.bookkeeping import in_current_format
    from recil.reports.explain.explain import explain_run
    from recil.runs.tracking.lookup import find_run

    return explain_run(in_current_format(find_run(run)), images, settings, stored_solution)


@takes_options(ResumeSettings)
def resume(
    run: str | Path, *, on_task: TaskHook | None = None, **options: Unpack[typed.ResumeOptions]
) -> "Run":
    """Go on with a run after its last finished task.

    Args:
        run: The run's folder, or its MLflow run id.
        on_task: Called with each task's `TaskRecord`, once that is saved.
        **options: Those of `recil resume`, which say what has moved or changed since.

    Returns:
        The finished run.
    """
    changes = resolve_options(ResumeSettings, options)
    folder = _folder_of(run)
    with job_starting(Usage.now()):
        from recil.runner.resume import resume_run

        return resume_run(folder, changes, on_task=on_task)


def sync(run: str | Path, tracking_uri: str | None = None) -> "Run":
    """Publish what MLflow lacks of a run.

    Args:
        run: The run's folder, or its MLflow run id.
        tracking_uri: Another store than the run's own, to be used from now on.

    Returns:
        The run, whose `results.mlflow` names its MLflow run.
    """
    from recil.recording.sync import sync_run

    return sync_run(_folder_of(run), tracking_uri)


def __getattr__(name: str) -> "type[Predictor]":
    if name != "Predictor":
        raise AttributeError(f"module 'recil' has no attribute {name!r}")
    from recil.inference.deployed import Predictor

    return Predictor


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _start(request: RunRequest, on_task: TaskHook | None) -> "Run | Forecast":
    with job_starting(Usage.now()):
        from recil.runner.dry_run import forecast_run
        from recil.runner.pipelines import start_run

        if request.dry_run:
            return forecast_run(request)
        return start_run(request, on_task)


def _folder_of(run: str | Path) -> Path:
    from recil.runs.tracking.lookup import find_folder

    return find_folder(run)
