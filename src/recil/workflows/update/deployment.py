"""Undoes a run's last task, or deploys a model that was held back."""

from datetime import UTC, datetime

from recil import metric
from recil.experiment.stopping import record_stop
from recil.experiment.stored_run import relink
from recil.runs.checkpoint import checkpoint_name
from recil.runs.folder import Run
from recil.runs.results import LostWork
from recil.runs.tracking.publisher import Publisher
from recil.support.errors import InputError, name_some
from recil.support.logs import result_log
from recil.workflows.update.messages import log_deployment
from recil.workflows.update.settings import UpdateSettings


def undo_last_task(run: Run, asked: UpdateSettings) -> None:
    """Take the run's last task back. The energy that it used is recorded as lost work."""
    if others := sorted(asked.model_fields_set & {"joint_update", "min_accuracy"}):
        raise InputError(
            f"--undo learns nothing, so --{others[0].replace('_', '-')} does not apply.",
            "Undo first, and then update.",
        )
    results = run.results
    last = results.tasks[-1]
    _require_undoable(run)
    what = f"task {last.task} ({name_some(last.classes) or 'a joint update'})"
    if asked.dry_run:
        result_log.info(f"This would take back {what}.")
        return

    results.tasks.pop()
    results.increments.pop()
    results.settings |= last.replaced_settings
    results.checkpoint = checkpoint_name(last.task - 1)
    results.lost_work.append(
        LostWork(
            task=last.task,
            started=last.started,
            energy=last.energy,
            seconds=last.metrics[metric.TIME_TRAIN_S],
            metrics={
                key: value for key, value in last.metrics.items() if key.startswith("energy/")
            },
            undone=datetime.now(UTC),
        )
    )
    if results.inference and results.inference.task == last.task:
        results.inference = None
    result_log.info(
        f"Taking back {what}. The next update learns its classes again, unless you remove them."
    )
    _commit(run)
    (run.folder / checkpoint_name(last.task)).unlink(missing_ok=True)


def reconsider_held_back(run: Run, asked: UpdateSettings) -> None:
    """Deploy the last task's held-back model, if it meets the `min_accuracy` given this time."""
    last = run.results.tasks[-1]
    if last.is_deployable:
        return
    minimum = asked.min_accuracy
    if not (last.held_back and minimum) or last.metrics[metric.ACCURACY_TOP1] < minimum:
        log_deployment(run, minimum)
    elif asked.dry_run:
        result_log.info(f"This would deploy the model of task {last.task}.")
    else:
        run.keep_for_undo(last.task)
        last.held_back = False
        _commit(run)


def _require_undoable(run: Run) -> None:
    *earlier, last = run.results.tasks
    if not earlier:
        raise InputError("The run has only its first task.", "Start a new run instead.")
    deployed = [task.task for task in earlier if task.is_deployable]
    needed = [run.folder / checkpoint_name(last.task - 1)]
    if deployed and last.is_deployable:
        needed.append(run.pending_model(deployed[-1]))
    if missing := [path.name for path in needed if not path.exists()]:
        raise InputError(
            f"Task {last.task} cannot be taken back: the run has not kept {name_some(missing)}.",
            "A run keeps what it needs for one step back. For more, restore a copy of its folder.",
        )


def _commit(run: Run) -> None:
    """Save the changed run, deploy its model, and publish it.

    `results.json` is saved first: after a crash, reopening the run makes the other files match it.
    """
    relink(run)
    run.save()
    record_stop(run, "finished", stopped_s=None)
    Publisher().close(run)
    run.save()
    log_deployment(run)
