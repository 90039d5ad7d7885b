"""Changes which task's model is deployed, and takes the last task back."""

from datetime import UTC, datetime
from pathlib import Path

from recil import metric
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.declared import MODEL
from recil.config.settings import RunRequest
from recil.errors import InputError, name_some
from recil.logs import result_log
from recil.recording.recovery import publish, record_stop, reopened, save_and_deploy
from recil.reports.update_messages import log_deployment
from recil.reports.wording import task_in_words
from recil.runs.folder import Run, checkpoint_name
from recil.runs.results import LostWork, Results, TaskRecord
from recil.runs.split_file import catalog_in
from recil.runs.versions import has_checkpoint, has_model, kept_models
from recil.updates.floors import floor_findings

_NOT_WITH_UNDO = (
    *("joint_update", "min_accuracy", "min_class_accuracy", "retire", "restore", "rename"),
    *("deleted", "keep_models", *RunRequest.names_with(MODEL)),
)


def roll_back(folder: Path, asked: RollbackSettings) -> Run:
    with reopened(folder) as run:
        results, kept = run.results, {task.task: task for task in kept_models(run)}
        now = len(results.tasks) if results.deployed is None else results.deployed
        earlier = [number for number in kept if number < now and kept[number].is_deployable]
        number = max(earlier, default=None) if asked.to is None else asked.to
        if number is None or number not in kept:
            wanted = "earlier model" if number is None else f"model of task {number}"
            raise InputError(
                f"{results.name} has no {wanted}. Nothing was changed.",
                f"It has those of the tasks {name_some([*map(str, kept)], most=20)}. "
                "For later updates, --keep-models says how many it keeps.",
            )
        _deploy(run, kept[number])
        result_log.info("It stays until the photos change. Updates then learn all of them again.")
        return run


def reconsider_held_back(run: Run, asked: UpdateSettings) -> None:
    """Deploy the last task's held-back model, if it passes the gate that is given this time."""
    last = run.results.tasks[-1]
    if last.is_deployable:
        return
    standing = list(last.findings) if asked.gate else []
    if asked.has_floor:
        standing = [one for one in standing if one.code != "min_accuracy"]
        standing += floor_findings(run.results.tasks[:-1], run.results.deployed, last, asked)
    if standing or not last.held_back:
        log_deployment(run)
    elif not has_model(run, last):
        raise InputError(
            f"The model of task {last.task} is damaged or missing.",
            "Take the task back with --undo, and update again.",
        )
    elif asked.dry_run:
        result_log.info(f"This would deploy the model of task {last.task}.")
    else:
        _deploy(run, last)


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
    _require_files(older, last)
    what = f"task {last.task} ({task_in_words(last)})"
    if asked.dry_run:
        result_log.info(f"This would take back {what}.")
        return run
    result_log.info(f"Taking back {what}. The next update learns the photos as they are then.")
    _commit(older)
    return older


def _take_back(results: Results) -> TaskRecord:
    last = results.tasks.pop()
    results.increments.pop()
    results.settings |= last.replaced_settings
    results.checkpoint = checkpoint_name(last.task - 1)
    if results.deployed == last.task:
        results.deployed = last.deployed_before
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


def _require_files(older: Run, undone: TaskRecord) -> None:
    previous, deployed = older.results.tasks[-1], older.results.deployed_task
    split = older.split_file(previous.task)
    is_whole = {
        older.checkpoint_file(previous.task): has_checkpoint(older, previous),
        split: bool(catalog_in(split, older.results, undone.task)),
    }
    if deployed:
        is_whole[older.model_file(deployed.task)] = has_model(older, deployed)
    if lacking := [path.name for path in is_whole if not is_whole[path]]:
        raise InputError(
            f"Task {undone.task} cannot be taken back, since the run no longer has a whole "
            f"{name_some(lacking)}. Nothing was changed.",
            f"It keeps the files of {older.results.typed_settings.keep_models} tasks "
            "(see --keep-models). To go further back, restore a copy of its folder.",
        )


def _deploy(run: Run, task: TaskRecord) -> None:
    task.held_back, task.findings, run.results.deployed = False, [], task.task
    _commit(run)


def _commit(run: Run) -> None:
    save_and_deploy(run)
    record_stop(run, run.results.status, stopped_s=None)
    publish(run)
    log_deployment(run)
