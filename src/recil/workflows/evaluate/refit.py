"""Writes a threshold that was fitted on labelled photos into a model, and into its run's record."""

from dataclasses import replace
from pathlib import Path

import onnx

from recil import metric
from recil.models.novelty import set_threshold
from recil.runs.claim import claimed
from recil.runs.deployed import Deployment
from recil.runs.folder import MODEL, STAGED_MODEL
from recil.runs.tracking.publisher import Publisher
from recil.runs.versions import commit, open_claimed, require_model
from recil.support.errors import InputError
from recil.support.files import file_sha256, write_file
from recil.support.logs import log
from recil.workflows.evaluate.scorecard import Scorecard


def store_threshold(
    deployed: Deployment, scorecard: Scorecard, photos: Path, refused_percent: float
) -> None:
    """Store the scorecard's threshold. A run also remembers the photos, to fit later ones on."""
    threshold = scorecard.threshold
    assert threshold is not None
    if deployed.run is None:
        _copy_with_threshold(deployed.place, deployed.place, threshold)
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
        _copy_with_threshold(run.folder / MODEL, run.folder / STAGED_MODEL, threshold)
        task.sha256["model"] = file_sha256(run.folder / STAGED_MODEL)
        for outdated in (metric.UNKNOWN_LOOKALIKES_REFUSED, metric.UNKNOWN_TEST_REFUSED):
            task.metrics.pop(outdated, None)
        task.metrics[metric.UNKNOWN_THRESHOLD] = threshold
        task.metrics[metric.UNKNOWN_KNOWN_REFUSED] = replace(scorecard, min_score=0).known_refused
        run.results.settings |= {"threshold_photos": str(photos), "refuse_known": refused_percent}
        commit(run)
        Publisher().close(run)
    log.info(f"The new threshold is deployed. Updates will fit theirs on {photos} too.")


def _copy_with_threshold(source: Path, target: Path, threshold: float) -> None:
    set_threshold(model := onnx.load(source), threshold)
    write_file(target, model.SerializeToString())
