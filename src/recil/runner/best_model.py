"""Tries larger sizes, a larger backbone and tuning for `--effort high`, and keeps the best run."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from recil import metric
from recil.config.presets import LARGER_MODELS, LARGER_MODELS_IF_CLOSER, LEARN_DEFAULTS
from recil.config.settings import RunRequest
from recil.errors import InputError, writing_to
from recil.host import home_folder
from recil.logs import log
from recil.publishing.publisher import Publisher, link_for_new_run
from recil.runner.pipelines import start_run
from recil.runs.folder import Run, claimed, default_folder, require_unused
from recil.runs.link import Link
from recil.runs.results import TaskHook, TaskRecord, TriedModel

_LEAST_GAIN_POINTS = 1  # of a more expensive model


def learn_the_best(request: RunRequest, on_task: TaskHook | None) -> Run:
    """Learn each candidate model in a scratch folder, and keep the best one's run."""
    if request.out:
        require_unused(request.out)
    link = link_for_new_run()
    with TemporaryDirectory(dir=home_folder("runs")) as scratch:
        best = _learn_variant(request, {}, Path(scratch, "0"))
        runs = [best]
        for number, changes in enumerate(_variants(request, best.results.tasks[0]), start=1):
            try:
                run = _learn_variant(request, changes, Path(scratch, str(number)))
            except InputError as error:
                log.warning(f"that model is left out: {error.cause}")
                continue
            runs.append(run)
            if _least_accuracy(run) >= _accuracy(best) + _LEAST_GAIN_POINTS:
                best = run
        kept = _keep(best, runs, request.out, link)
    if on_task:
        for task in kept.results.tasks:
            on_task(task.model_copy(deep=True))
    return kept


def _learn_variant(request: RunRequest, changes: Mapping[str, object], scratch: Path) -> Run:
    name = request.out.name if request.out else "best"  # it becomes a part of the run's name
    variant = request.model_copy(update={**changes, "out": scratch / name})
    tuned = "" if variant.effort else ", tuned"
    log.info(f"Trying {variant.backbone} at {variant.image_size} px{tuned}")
    return start_run(variant, publishes=False)


def _keep(best: Run, runs: Sequence[Run], out: Path | None, link: Link | None) -> Run:
    """Copy the best run to its final folder, charge it for the others, and publish it."""
    results = best.results
    folder = out or default_folder(results.name)
    with claimed(folder), writing_to(folder):
        require_unused(folder)
        locks = shutil.ignore_patterns(".*")
        shutil.copytree(best.folder, folder, dirs_exist_ok=True, ignore=locks)
        results.tried = [_tried_model(run, is_chosen=run is best) for run in runs]
        for run in runs:
            if run is not best:
                results.jobs += [job.model_copy(update={"tasks": []}) for job in run.results.jobs]
        results.mlflow = link
        results.settings["out"] = str(out) if out else None
        kept = Run(folder, results)
        kept.save()
        Publisher().close(kept)
    return kept


def _variants(request: RunRequest, first: TaskRecord) -> Iterator[dict[str, object]]:
    """Yield the changes to try. A size or a backbone that the user has chosen stays."""
    if not request.pretrained:
        return
    larger_models = LARGER_MODELS
    kept_settings = {}
    if first.recipe["pooling"] == "closer":
        larger_models = LARGER_MODELS_IF_CLOSER
        kept_settings["method_settings"] = request.method_settings | {"pooling": "closer"}
    tried = []
    for model in larger_models:
        changes = {
            name: value
            for name, value in model.items()
            if getattr(request, name) == LEARN_DEFAULTS[name]
        }
        if changes and changes not in tried:
            tried.append(changes)
            yield changes | kept_settings
    if first.is_cross_validated:  # else it could be judged only on the data's own validation photos
        yield {"effort": None, "method_settings": request.method_settings | {"tune": True}}


def _is_tuned(run: Run) -> bool:
    return run.results.kind == "experiment"


def _accuracy(run: Run) -> float:
    """Return the accuracy of the run's search, or a tuned run's on the photos that it held out."""
    key = metric.ACCURACY_TOP1 if _is_tuned(run) else metric.SEARCH_ACCURACY
    return run.results.tasks[0].metrics.get(key, 0)


def _least_accuracy(run: Run) -> float:
    """Return the accuracy or, for a tuned model with its few photos, its interval's lower end."""
    held_out = run.results.tasks[0].accuracy(metric.ACCURACY_TOP1)
    if _is_tuned(run) and held_out:
        return held_out.interval[0]
    return _accuracy(run)


def _tried_model(run: Run, is_chosen: bool) -> TriedModel:
    settings = run.results.typed_settings
    last = run.results.tasks[-1]
    return TriedModel(
        backbone=settings.backbone,
        image_size=settings.image_size,
        pooling=last.recipe.get("pooling", "mean"),
        is_tuned=_is_tuned(run),
        accuracy=_accuracy(run),
        latency_ms=last.metrics.get(metric.MODEL_LATENCY_MS),
        inference_j=run.results.summary.get(metric.SUMMARY_INFERENCE_J),
        is_chosen=is_chosen,
    )
