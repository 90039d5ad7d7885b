"""Writes a threshold that was fitted on labelled photos into a model, and into its run's record."""

from dataclasses import replace
from pathlib import Path

from recil import metric
from recil.models.threshold import copy_with_threshold
from recil.runs.claim import claimed
from recil.runs.deployed import Deployed
from recil.runs.folder import Run
from recil.runs.tracking.publisher import Publisher
from recil.support.errors import InputError, writing_to
from recil.support.files import file_sha256
from recil.support.logs import log
from recil.workflows.evaluate.scorecard import Scorecard


def store_threshold(
    deployed: Deployed, scorecard: Scorecard, photos: Path, refused_percent: float
) -> None:
    """Store the scorecard's threshold. A run also remembers the photos, to fit later ones on."""
    (model, scored_run), threshold = deployed, scorecard.threshold
    assert threshold is not None
    if scored_run is None:
        with writing_to(model.path.parent):
            copy_with_threshold(model.path, model.path, threshold)
        log.info(f"The new threshold is in {model.path}")
        return
    with claimed(scored_run.folder):
        run = Run.open(scored_run.folder)
        task = run.results.deployed_task
        is_current = run.results == scored_run.results and run.results.status == "finished"
        if not (task and is_current and task is run.results.tasks[-1]):
            raise InputError(
                f"{run.results.name} is unfinished, has a model held back, or has just changed.",
                "Resume it, or deploy or undo its last task, and then evaluate again.",
            )
        # As a pending model, so that a crash leaves nothing that the next command cannot mend.
        with writing_to(run.folder):
            copy_with_threshold(model.path, run.pending_model(task.task), threshold)
        task.sha256["model"] = file_sha256(run.pending_model(task.task))
        for outdated in (metric.UNKNOWN_LOOKALIKES_REFUSED, metric.UNKNOWN_TEST_REFUSED):
            task.metrics.pop(outdated, None)
        task.metrics[metric.UNKNOWN_THRESHOLD] = threshold
        task.metrics[metric.UNKNOWN_KNOWN_REFUSED] = replace(scorecard, min_score=0).known_refused
        run.results.settings |= {"threshold_photos": str(photos), "refuse_known": refused_percent}
        run.save()
        run.deploy()
        Publisher().close(run)
        run.save()
    log.info(f"The new threshold is deployed. Updates will fit theirs on {photos} too.")
