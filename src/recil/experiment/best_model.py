"""Learns with larger sizes and backbones too, for `--effort high`, and keeps the best run."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from recil import metric
from recil.config.presets import LARGER_MODELS, RECOMMENDED
from recil.config.settings import Settings
from recil.experiment.run import run_experiment
from recil.runs.claim import claimed, require_unused
from recil.runs.folder import Run
from recil.runs.naming import default_folder
from recil.runs.results import TaskHook, TriedModel
from recil.runs.tracking.publisher import Publisher, new_link
from recil.support.errors import InputError, writing_to
from recil.support.host import home_folder
from recil.support.logs import log

# A more expensive model must gain this many points.
_LEAST_GAIN = 1


def learn_the_best(settings: Settings, on_task: TaskHook | None) -> Run:
    if settings.out:
        require_unused(settings.out)
    link, name = new_link(), settings.out.name if settings.out else "best"
    with TemporaryDirectory(dir=home_folder("runs")) as scratch:
        runs: list[Run] = []
        for number, changes in enumerate(_variants(settings)):
            own = settings.model_copy(update={**changes, "out": Path(scratch, str(number), name)})
            log.info(f"Trying {own.backbone} at {own.image_size} px")
            try:
                runs.append(run_experiment(own, publishes=False))
            except InputError as error:
                if not runs:
                    raise
                log.warning(f"{own.backbone} is left out: {error.cause}")
        best = runs[0]
        for run in runs[1:]:
            best = run if _accuracy(run) >= _accuracy(best) + _LEAST_GAIN else best
        folder = settings.out or default_folder(best.results.name)
        with claimed(folder), writing_to(folder):
            require_unused(folder)
            shutil.copytree(
                best.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
            )
            run = Run(folder, best.results)
            run.results.tried = [_tried(one, is_chosen=one is best) for one in runs]
            others = (job for one in runs if one is not best for job in one.results.jobs)
            run.results.jobs += [job.model_copy(update={"tasks": []}) for job in others]
            run.results.mlflow, run.results.settings["out"] = (
                link,
                settings.out and str(settings.out),
            )
            run.save()
            Publisher().close(run)
    if on_task:
        for task in run.results.tasks:
            on_task(task.model_copy(deep=True))
    return run


def _variants(settings: Settings) -> list[dict[str, object]]:
    """Return the changes to try. A size or a backbone that the user has chosen stays."""
    chosen = {
        name for name in ("backbone", "image_size") if getattr(settings, name) != RECOMMENDED[name]
    }
    changes = ({name: one[name] for name in one.keys() - chosen} for one in ({}, *LARGER_MODELS))
    return list(
        {
            repr(sorted(one.items())): one for one in changes if settings.pretrained or not one
        }.values()
    )


def _accuracy(run: Run) -> float:
    """Return the accuracy that the run's search has found, on its training photos alone."""
    return run.results.tasks[0].metrics.get(metric.SEARCH_ACCURACY, 0)


def _tried(run: Run, is_chosen: bool) -> TriedModel:
    results, last = run.results, run.results.tasks[-1]
    return TriedModel(
        backbone=results.recipe.backbone,
        image_size=results.recipe.image_size,
        pooling=last.recipe["pooling"],
        accuracy=_accuracy(run),
        latency_ms=last.metrics.get(metric.MODEL_LATENCY_MS),
        inference_j=results.summary.get(metric.SUMMARY_INFERENCE_J),
        is_chosen=is_chosen,
    )
