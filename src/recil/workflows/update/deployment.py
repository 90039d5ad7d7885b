"""Undoes a run's last task, or deploys a model that was held back."""

from datetime import UTC, datetime

from recil import metric
from recil.experiment.repair import rebuild_model
from recil.experiment.stopping import record_stop
from recil.experiment.stored_run import MODEL_SETTINGS, relink
from recil.runs.folder import CHECKPOINTS, MODEL, SPLIT, Run, checkpoint_name, is_valid
from recil.runs.integrity import has_checkpoint, is_model_of
from recil.runs.results import LostWork, Results, TaskRecord
from recil.runs.tracking.publisher import Publisher, is_published
from recil.support.errors import InputError, name_some
from recil.support.logs import log, result_log
from recil.workflows.update.gate import gate_failures
from recil.workflows.update.messages import log_deployment
from recil.workflows.update.settings import UpdateSettings

_NOT_WITH_UNDO = (
    "joint_update",
    "min_accuracy",
    "min_class_accuracy",
    "retire",
    "restore",
    "rename",
    *MODEL_SETTINGS,
)


def undo_last_task(run: Run, asked: UpdateSettings) -> Run:
    """Return the run with its last task taken back. That task's energy counts as lost work."""
    if others := [name for name in _NOT_WITH_UNDO if getattr(asked, name) not in (None, [])]:
        raise InputError(
            f"--undo learns nothing, so --{others[0].replace('_', '-')} does not apply.",
            "Undo first, and then update.",
        )
    if len(run.results.tasks) == 1:
        raise InputError("The run has only its first task.", "Start a new run instead.")
    older = Run(run.folder, run.results.model_copy(deep=True))
    last = _take_back(older.results)
    _verify(older, last, asked)
    what = f"task {last.task} ({_in_words(last)})"
    if asked.dry_run:
        result_log.info(f"This would take back {what}.")
        return run
    result_log.info(
        f"Taking back {what}. The next update learns any new photos again, unless you remove them."
    )
    _commit(older)
    (run.folder / checkpoint_name(last.task)).unlink(missing_ok=True)
    return older


def _take_back(results: Results) -> TaskRecord:
    last = results.tasks.pop()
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
    results.inference, results.station = (
        window if window and window.task < last.task else None
        for window in (results.inference, results.station)
    )
    return last


def _verify(older: Run, last: TaskRecord, asked: UpdateSettings) -> None:
    """Check the files of the run without its `last` task, and rebuild its model if need be."""
    previous, deployed = older.results.tasks[-1], older.results.deployed_task
    lacking = [] if has_checkpoint(older, previous) else [checkpoint_name(previous.task)]
    if last.by_update and not is_valid(SPLIT, split := older.pending_split(previous.task)):
        lacking.append(f"{CHECKPOINTS}/{split.name}")
    if lacking:
        raise InputError(
            f"Task {last.task} cannot be taken back: {name_some(lacking)} is gone or damaged. "
            "Nothing was changed.",
            "A run keeps what it needs for one step back. For more, restore a copy of its folder.",
        )
    if deployed and not asked.dry_run:
        kept = older.pending_model(deployed.task)
        if not is_model_of(deployed, kept if kept.exists() else older.folder / MODEL):
            log.warning(f"the model of task {deployed.task} is rebuilt from its checkpoint")
            rebuild_model(older, deployed, asked)


def _in_words(task: TaskRecord) -> str:
    changes = task.changes
    parts = [
        *task.classes,
        *(f"new photos of {name}" for name in changes.added_photos),
        *(f"retiring {name}" for name in changes.retired),
        *(f"restoring {name}" for name in changes.restored),
        *(f"renaming {name}" for name in changes.renamed),
    ]
    return name_some(parts) or ("a joint update" if task.kind == "joint" else "new settings")


def reconsider_held_back(run: Run, asked: UpdateSettings) -> None:
    """Deploy the last task's held-back model, if it passes the gate that is given this time."""
    *earlier, last = run.results.tasks
    if last.is_deployable:
        return
    if not (last.held_back and asked.has_gate) or gate_failures(last, earlier, asked):
        log_deployment(run)
    elif asked.dry_run:
        result_log.info(f"This would deploy the model of task {last.task}.")
    else:
        if not is_model_of(last, run.pending_model(last.task)):
            rebuild_model(run, last, asked)
        run.keep_for_undo(last.task)
        last.held_back, last.gate_failures = False, []
        _commit(run)


def bring_mlflow_up_to_date(run: Run) -> None:
    relink(run)
    if not is_published(run):  # asking MLflow would take seconds
        Publisher().close(run)
        run.save()


def _commit(run: Run) -> None:
    """Save the changed run, deploy its model, and publish it.

    `results.json` is saved first: after a crash, reopening the run makes the other files match it.
    """
    run.save()
    record_stop(run, "finished", stopped_s=None)
    bring_mlflow_up_to_date(run)
    log_deployment(run)
