"""Tries larger sizes, a larger backbone and tuning for `--effort high`, and keeps the best run."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from recil import metric
from recil.config.presets import LARGER_MODELS, LARGER_MODELS_IF_CLOSER, RECOMMENDED
from recil.config.settings import RunRequest
from recil.errors import InputError, writing_to
from recil.host import home_folder
from recil.logs import log
from recil.publishing.publisher import Publisher, new_link
from recil.runner.pipelines import start_run
from recil.runs.folder import Run, claimed, default_folder, require_unused
from recil.runs.results import TaskHook, TaskRecord, TriedModel

# A more expensive model must gain this many points.
_LEAST_GAIN = 1


def learn_the_best(settings: RunRequest, on_task: TaskHook | None) -> Run:
    if settings.out:
        require_unused(settings.out)
    link, name = new_link(), settings.out.name if settings.out else "best"
    with TemporaryDirectory(dir=home_folder("runs")) as scratch:
        runs: list[Run] = []

        def learn(changes: Mapping[str, object]) -> Run:
            out = Path(scratch, str(len(runs)), name)
            own = settings.model_copy(update={**changes, "out": out})
            log.info(f"Trying {own.backbone} at {own.image_size} px" + ", tuned" * (not own.effort))
            runs.append(start_run(own, publishes=False))
            return runs[-1]

        best = learn({})
        for changes in _variants(settings, best.results.tasks[0]):
            try:
                run = learn(changes)
            except InputError as error:
                log.warning(f"that model is left out: {error.cause}")
                shutil.rmtree(Path(scratch, str(len(runs))), ignore_errors=True)
            else:
                best = run if _least_accuracy(run) >= _accuracy(best) + _LEAST_GAIN else best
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


def _variants(settings: RunRequest, first: TaskRecord) -> Iterator[dict[str, object]]:
    """Yield the changes to try. A size or a backbone that the user has chosen stays."""
    if not settings.pretrained:
        return
    names = ("backbone", "image_size")
    is_closer, tried = first.recipe["pooling"] == "closer", list[dict[str, object]]()
    kept = (
        {"method_settings": settings.method_settings | {"pooling": "closer"}} if is_closer else {}
    )
    for model in LARGER_MODELS_IF_CLOSER if is_closer else LARGER_MODELS:
        changes = {
            one: model[one]
            for one in names
            if one in model and getattr(settings, one) == RECOMMENDED[one]
        }
        if changes and changes not in tried:
            tried.append(changes)
            yield changes | kept
    if first.is_cross_validated:  # else it could be judged only on the data's own validation photos
        yield {"effort": None, "method_settings": settings.method_settings | {"tune": True}}


def _accuracy(run: Run) -> float:
    """Return the accuracy of the run's search, or a tuned run's on the photos that it held out."""
    key = metric.SEARCH_ACCURACY if run.results.kind == "classifier" else metric.ACCURACY_TOP1
    return run.results.tasks[0].metrics.get(key, 0)


def _least_accuracy(run: Run) -> float:
    """Return the accuracy or, for a tuned model with its few photos, its interval's lower end."""
    held_out = (
        None
        if run.results.kind == "classifier"
        else run.results.tasks[0].accuracy(metric.ACCURACY_TOP1)
    )
    return held_out.interval[0] if held_out else _accuracy(run)


def _tried(run: Run, is_chosen: bool) -> TriedModel:
    results, last = run.results, run.results.tasks[-1]
    return TriedModel(
        backbone=results.typed_settings.backbone,
        image_size=results.typed_settings.image_size,
        pooling=last.recipe.get("pooling", "mean"),
        is_tuned=results.kind == "experiment",
        accuracy=_accuracy(run),
        latency_ms=last.metrics.get(metric.MODEL_LATENCY_MS),
        inference_j=results.summary.get(metric.SUMMARY_INFERENCE_J),
        is_chosen=is_chosen,
    )
