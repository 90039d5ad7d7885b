"""Writes thresholds that were fitted on labelled photos into a model, and into its run's record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from recil import metric
from recil.models.onnx_runner import UNSURE
from recil.models.thresholds import set_thresholds
from recil.runs.claim import claimed
from recil.runs.deployed import Deployment
from recil.runs.folder import MODEL, STAGED_MODEL, Run
from recil.runs.promise import Promise, promise_metrics
from recil.runs.tracking.publisher import Publisher
from recil.runs.versions import commit, open_claimed, require_model
from recil.support.errors import InputError
from recil.support.files import file_sha256, write_file
from recil.support.logs import log
from recil.workflows.evaluate.scorecard import Scorecard
from recil.workflows.evaluate.settings import EvaluateSettings

_FITTED = ("unknown/", "promise/")  # how the keys of the metrics start that a refit outdates


def store_thresholds(
    deployed: Deployment, scorecard: Scorecard, photos: Path, refused_percent: float | None
) -> None:
    """Store the scorecard's thresholds. A run also remembers the photos, to fit later ones on."""
    promise = scorecard.promises[0] if scorecard.max_error else None
    _require_fit(scorecard, promise, deployed.model().classes)
    if deployed.run is None:
        _copy_with(scorecard.threshold, promise, deployed.place, deployed.place)
        log.info(f"The new threshold is in {deployed.place}")
        return
    with claimed(deployed.place):
        run = open_claimed(deployed.place)
        require_model(run)
        task, scored = run.results.deployed_task, deployed.run.results.deployed_task
        is_current = task and scored and task.started == scored.started
        if not (task and is_current and run.results.status == "finished"):
            raise InputError(
                f"{run.results.name} is unfinished, or has just changed.",
                "Resume it if need be, and evaluate again.",
            )
        _copy_with(scorecard.threshold, promise, run.folder / MODEL, run.folder / STAGED_MODEL)
        task.sha256["model"] = file_sha256(run.folder / STAGED_MODEL)
        task.promises, settings = scorecard.promises, run.results.settings
        task.metrics = {
            key: one for key, one in task.metrics.items() if not key.startswith(_FITTED)
        }
        task.metrics |= promise_metrics(task.promises, is_in_the_model=bool(promise))
        settings |= {"threshold_photos": str(photos), "max_error": scorecard.max_error or "none"}
        if scorecard.threshold is not None:
            task.metrics[metric.UNKNOWN_THRESHOLD] = scorecard.threshold
            task.metrics[metric.UNKNOWN_KNOWN_REFUSED] = replace(
                scorecard, min_score=0
            ).known_refused
            settings["refuse_known"] = refused_percent
        for one in run.results.tasks:  # so that an undo does not take this choice back
            for name in ("threshold_photos", "max_error", "refuse_known"):
                one.replaced_settings.pop(name, None)
        commit(run)
        Publisher().close(run)
    log.info(f"The new threshold is deployed. Updates will fit theirs on {photos} too.")


def require_same_reading(run: Run, settings: EvaluateSettings, has_faults: bool) -> None:
    """Refuse a refit on photos that the run's updates would read in another way."""
    if settings.labels not in ("auto", "none"):
        raise InputError(
            "Updates will fit their thresholds on this folder too, but without --labels.",
            "Put the table into the folder, and leave --labels out.",
        )
    if has_faults and not run.results.recipe.skip_unreadable:
        raise InputError(
            "Updates will fit their thresholds on this folder too, and would stop at bad photos.",
            "Remove those that cannot be decoded, which are named without --skip-unreadable.",
        )


def _require_fit(scorecard: Scorecard, promise: Promise | None, classes: Sequence[str]) -> None:
    if not scorecard.is_mostly_new:
        raise InputError(
            "The threshold is not stored: fitted on training photos, it refuses most new ones.",
            "Take the photos that are named above out of the folder.",
        )
    if promise and not promise.is_kept:
        raise InputError(
            f"The model is left as it was. {promise.share}",
            "Add labelled photos, raise --max-error, or improve the model.",
        )
    if promise and UNSURE in classes:
        raise InputError(f"A class is called `{UNSURE}`, as doubtful answers are.", "Rename it.")


def _copy_with(novelty: float | None, promise: Promise | None, source: Path, target: Path) -> None:
    set_thresholds(model := onnx.load(source), novelty, promise)
    write_file(target, model.SerializeToString())
