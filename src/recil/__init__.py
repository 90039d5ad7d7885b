"""Class-incremental learning experiments that record what each task costs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from recil.errors import InputError, RecilError
from recil.version import __version__

if TYPE_CHECKING:
    from recil.inference.explanation import Explanation
    from recil.inference.prediction import Prediction
    from recil.inspection.findings import Inspection
    from recil.pipeline.update import Update
    from recil.planning.plan import Plan
    from recil.report.comparison import Report
    from recil.runs.folder import Run
    from recil.runs.forecast import Forecast
    from recil.studies.sweep.sweep import Sweep

__all__ = [
    "InputError",
    "RecilError",
    "__version__",
    "compare",
    "explain",
    "inspect",
    "learn",
    "plan",
    "predict",
    "resume",
    "run",
    "sweep",
    "sync",
    "update",
]


@overload
def run(experiment: str, *, dry_run: Literal[True], **options: Any) -> "Forecast": ...
@overload
def run(experiment: str, **options: Any) -> "Run": ...
def run(experiment: str, **options: Any) -> "Run | Forecast":
    """Run `exp1` to `exp4` or `custom`, as `recil run` does, and return the finished run.

    The options are the command's, with underscores:

        run = recil.run("custom", data="photos", increments=[10, 5, 5], epoch_scale=0.2)
        run.results.summary["summary/accuracy_avg"]

    With `dry_run=True` it returns the forecast instead.
    Raises `InputError`, before anything is measured, if the run cannot work as asked.
    """
    # Imported late, and in two steps: a mistyped setting is refused without waiting for torch.
    from recil.config.resolve import resolve_settings

    settings = resolve_settings(experiment, options)
    if settings.dry_run:
        from recil.pipeline.dry_run import forecast_run

        return forecast_run(settings)

    from recil.pipeline.run import run_experiment

    return run_experiment(settings)


@overload
def learn(
    data: str | Path | None = None, *, dry_run: Literal[True], **options: Any
) -> "Forecast": ...
@overload
def learn(data: str | Path | None = None, **options: Any) -> "Run": ...
def learn(data: str | Path | None = None, **options: Any) -> "Run | Forecast":
    """Learn a model from a folder of class folders, as `recil learn` does, and return its run.

    It is `run("custom")` with the recommended method, backbone and image size, and takes the same
    options:

        run = recil.learn("photos", out="line1")
        recil.predict(run.folder, "part.jpg")
    """
    from recil.config.resolve import resolve_learning

    settings = resolve_learning({**options, "data": data})
    if settings.dry_run:
        from recil.pipeline.dry_run import forecast_run

        return forecast_run(settings)

    from recil.pipeline.learn import learn_model

    return learn_model(settings)


def sweep(experiment: str | None = None, **options: Any) -> "Sweep":
    """Run a grid and compare its runs, as `recil sweep` does. A list gives several values:

        sweep = recil.sweep("exp4", data="photos", method=["podnet", "der"], seed=[1, 2, 3])

    A cell that fails raises nothing: `sweep.faults` has its cause.
    """
    from recil.studies.sweep.sweep import run_sweep

    return run_sweep({"experiment": experiment, **options})


def compare(*runs: str | Path, **options: Any) -> "Report":
    """Compare run folders, MLflow run ids or experiments, as `recil compare` does."""
    from recil.studies.compare import compare_runs

    return compare_runs(runs, options)


def plan(*runs: str | Path, **options: Any) -> "Plan":
    """Plan for `min_accuracy` or `budget_kwh`, as `recil plan` does.

    `plan.best` is `None` if no schedule meets the target.
    """
    from recil.studies.plan import plan_from_runs

    return plan_from_runs(runs, options)


def inspect(data: str | Path, **options: Any) -> "Inspection":
    """Look a data set over, and write its page, as `recil inspect` does."""
    from recil.studies.inspect import inspect_data

    return inspect_data(data, options)


def update(run: str | Path, **options: Any) -> "Update":
    """Learn the classes that a run's data has gained, as `recil update` does.

    A model below `min_accuracy` raises nothing: `update.is_held_back` says so.
    """
    from recil.config.resolve import resolve_options
    from recil.config.routine_settings import UpdateSettings
    from recil.tracking.lookup import find_run

    asked, found = resolve_options(UpdateSettings, options), find_run(run)

    from recil.pipeline.update import update_run

    return update_run(found.folder, asked)


def predict(run: str | Path, *images: str | Path, **options: Any) -> "list[Prediction]":
    """Classify photos and folders of them, as `recil predict` does. It prints no table.

    A photo that cannot be read raises nothing: its prediction has the `fault`.
    """
    from recil.studies.predict import predict_with

    return predict_with(run, images, options)


def explain(run: str | Path, *images: str | Path, **options: Any) -> "Explanation":
    """Draw activation maps, and list the most confused classes, as `recil explain` does."""
    from recil.studies.explain import explain_run

    return explain_run(run, images, options)


def resume(run: str | Path, **options: Any) -> "Run":
    """Go on with a run, given by its folder or its MLflow id, as `recil resume` does."""
    from recil.config.resolve import resolve_options
    from recil.config.settings import ResumeSettings
    from recil.tracking.lookup import find_run

    changes, found = resolve_options(ResumeSettings, options), find_run(run)

    from recil.pipeline.resume import resume_run

    return resume_run(found.folder, changes)


def sync(run: str | Path, tracking_uri: str | None = None) -> "Run":
    """Publish what MLflow lacks of a run: to its own store, or to `tracking_uri` from now on."""
    from recil.pipeline.sync import sync_run
    from recil.tracking.lookup import find_run

    return sync_run(find_run(run).folder, tracking_uri)
