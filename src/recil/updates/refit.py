"""Writes thresholds that were fitted on labelled photos into a model, and into its run's record."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import onnx

from recil import metric
from recil.config.commands import EvaluateSettings
from recil.errors import InputError
from recil.files import absolute, file_sha256, write_file
from recil.inference.deployed import Deployment
from recil.inference.evaluate import evaluate_model
from recil.inference.export import set_thresholds
from recil.inference.scorecard import Scorecard
from recil.logs import log
from recil.models.onnx_runner import UNSURE
from recil.publishing.publisher import Publisher
from recil.recording.bookkeeping import save_and_deploy
from recil.reports.evaluation import FILES, write_results
from recil.reports.outputs import claim_for_output
from recil.runs.error_threshold import ErrorThreshold, error_threshold_metrics
from recil.runs.folder import MODEL, STAGED_MODEL, Run, claimed
from recil.runs.results import Results, TaskRecord
from recil.runs.versions import open_claimed, require_model

_OUTDATED_METRIC_PREFIXES = ("unknown/", "promise/")
_REFITTED_SETTINGS = ("threshold_photos", "max_error", "refuse_known")


def evaluate_and_refit(
    name: str | Path, photos: str | Path, settings: EvaluateSettings
) -> Scorecard:
    """Score a model on labelled photos, write the page, and store the thresholds if asked."""
    if settings.out:
        claim_for_output(settings.out, FILES)
    evaluation = evaluate_model(name, photos, settings)
    scorecard = evaluation.scorecard
    deployed = evaluation.deployed
    if settings.refit and deployed.run:
        _require_same_reading(deployed.run, settings, evaluation.has_unreadable_photos)

    claim_for_output(scorecard.folder, FILES)
    write_results(scorecard, evaluation.source, evaluation.framing)
    if settings.refit:
        _store_thresholds(deployed, scorecard, absolute(photos), evaluation.refused_percent)
    elif evaluation.refused_percent is not None or settings.max_error:
        log.warning("this threshold is only a trial. To write it into the model, add --refit")
    return scorecard


def _store_thresholds(
    deployed: Deployment, scorecard: Scorecard, photos: Path, refused_percent: float | None
) -> None:
    """Store the scorecard's thresholds. A run also remembers the photos, to fit later ones on."""
    _require_usable_thresholds(scorecard, deployed.model().classes)
    if deployed.run is None:
        _copy_with_thresholds(scorecard, source=deployed.place, target=deployed.place)
        log.info(f"The new threshold is in {deployed.place}")
        return

    with claimed(deployed.place):
        run = open_claimed(deployed.place)
        require_model(run)
        task = _task_if_still_deployed(run.results, scored=deployed.run.results.deployed_task)
        staged_model = run.folder / STAGED_MODEL
        _copy_with_thresholds(scorecard, source=run.folder / MODEL, target=staged_model)
        task.sha256["model"] = file_sha256(staged_model)
        _record_thresholds(task, scorecard)
        _remember_settings(run.results, scorecard, photos, refused_percent)
        save_and_deploy(run)
        Publisher().close(run)
    log.info(f"The new threshold is deployed. Updates will fit theirs on {photos} too.")


def _error_threshold(scorecard: Scorecard) -> ErrorThreshold | None:
    """Return the threshold of --max-error, if that was given."""
    return scorecard.promises[0] if scorecard.max_error else None


def _task_if_still_deployed(results: Results, scored: TaskRecord | None) -> TaskRecord:
    """Return the deployed task, provided that it is the one whose model was `scored`."""
    task = results.deployed_task
    if task and scored and task.started == scored.started and results.status == "finished":
        return task
    raise InputError(
        f"{results.name} is unfinished, or has just changed.",
        "Resume it if need be, and evaluate again.",
    )


def _copy_with_thresholds(scorecard: Scorecard, source: Path, target: Path) -> None:
    model = onnx.load(source)
    set_thresholds(model, scorecard.threshold, _error_threshold(scorecard))
    write_file(target, model.SerializeToString())


def _record_thresholds(task: TaskRecord, scorecard: Scorecard) -> None:
    task.refitted = datetime.now(UTC)
    task.promises = scorecard.promises
    task.metrics = {
        key: value
        for key, value in task.metrics.items()
        if not key.startswith(_OUTDATED_METRIC_PREFIXES)
    }
    has_error_threshold = _error_threshold(scorecard) is not None
    if has_error_threshold and not scorecard.manual_classes:
        task.on_trial = {}
    task.metrics |= error_threshold_metrics(task.promises, is_in_the_model=has_error_threshold)
    if scorecard.threshold is not None:
        task.metrics[metric.UNKNOWN_THRESHOLD] = scorecard.threshold
        task.metrics[metric.UNKNOWN_KNOWN_REFUSED] = replace(scorecard, min_score=0).known_refused


def _remember_settings(
    results: Results, scorecard: Scorecard, photos: Path, refused_percent: float | None
) -> None:
    results.settings["threshold_photos"] = str(photos)
    results.settings["max_error"] = scorecard.max_error or "none"
    if scorecard.threshold is not None:
        results.settings["refuse_known"] = refused_percent
    for task in results.tasks:  # so that an undo does not take this choice back
        for name in _REFITTED_SETTINGS:
            task.replaced_settings.pop(name, None)


def _require_same_reading(run: Run, settings: EvaluateSettings, has_unreadable: bool) -> None:
    """Refuse a refit on photos that the run's updates would read in another way."""
    if settings.labels not in ("auto", "none"):
        raise InputError(
            "Updates will fit their thresholds on this folder too, but without --labels.",
            "Put the table into the folder, and leave --labels out.",
        )
    if has_unreadable and not run.results.typed_settings.skip_unreadable:
        raise InputError(
            "Updates will fit their thresholds on this folder too, and would stop at bad photos.",
            "Remove those that cannot be decoded, which are named without --skip-unreadable.",
        )


def _require_usable_thresholds(scorecard: Scorecard, classes: Sequence[str]) -> None:
    if not scorecard.is_mostly_new:
        raise InputError(
            "The threshold is not stored: fitted on training photos, it refuses most new ones.",
            "Take the photos that are named above out of the folder.",
        )
    error_threshold = _error_threshold(scorecard)
    if error_threshold and not error_threshold.meets_target:
        raise InputError(
            f"The model is left as it was. {error_threshold.share}",
            "Add labelled photos, raise --max-error, or improve the model.",
        )
    if error_threshold and UNSURE in classes:
        raise InputError(f"A class is called `{UNSURE}`, as doubtful answers are.", "Rename it.")
