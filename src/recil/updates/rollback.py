"""Changes which task's model is deployed, and takes the last task back."""

from datetime import UTC, datetime
from pathlib import Path

from recil import metric
from recil.config.commands import RollbackSettings, UpdateSettings
from recil.config.declared import MODEL
from recil.config.settings import RunRequest
from recil.errors import InputError, list_some
from recil.logs import result_log
from recil.recording.bookkeeping import publish, record_stop, reopened, save_and_deploy
from recil.reports.update_messages import log_deployment
from recil.reports.wording import task_in_words
from recil.runs.folder import Run, checkpoint_name
from recil.runs.results import LostWork, Results, TaskRecord
from recil.runs.split_file import catalog_in
from recil.runs.versions import has_checkpoint, has_model, kept_models
from recil.updates.floors import floor_findings

_OPTIONS_THAT_UNDO_REFUSES = (
    "joint_update",
    "min_accuracy",
    "min_class_accuracy",
    "retire",
    "restore",
    "rename",
    "deleted",
    "keep_models",
    *RunRequest.names_with(MODEL),
)


def roll_back(folder: Path, asked: RollbackSettings) -> Run:
    """Deploy the model of the task that is asked for, or else the one before the deployed one."""
    with reopened(folder) as run:
        run.results.require_trained_by_recil()
        kept = {task.task: task for task in kept_models(run)}
        number = asked.to
        if number is None:
            number = _previous_deployable(run.results, kept)
        if number is None or number not in kept:
            wanted = "earlier model" if number is None else f"model of task {number}"
            kept_numbers = list_some([str(task) for task in kept], most=20)
            raise InputError(
                f"{run.results.name} has no {wanted}. Nothing was changed.",
                f"It has those of the tasks {kept_numbers}. "
                "For later updates, --keep-models says how many it keeps.",
            )
        _deploy(run, kept[number])
        result_log.info("It stays until the photos change. Updates then learn all of them again.")
        return run


def _previous_deployable(results: Results, kept: dict[int, TaskRecord]) -> int | None:
    current = len(results.tasks) if results.deployed is None else results.deployed
    earlier = [number for number, task in kept.items() if number < current and task.is_deployable]
    return max(earlier, default=None)


def reconsider_held_back(run: Run, asked: UpdateSettings) -> None:
    """Deploy the last task's held-back model, if it passes the gate that is given this time."""
    last = run.results.tasks[-1]
    if last.is_deployable:
        return
    findings = list(last.findings) if asked.gate else []
    if asked.has_min_accuracy:  # it replaces the floor that the task was given
        findings = [finding for finding in findings if finding.code != "min_accuracy"]
        findings += floor_findings(run.results.tasks[:-1], run.results.deployed, last, asked)

    has_failed_export = not last.held_back
    if findings or has_failed_export:
        log_deployment(run, asked)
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
    for name in _OPTIONS_THAT_UNDO_REFUSES:
        if getattr(asked, name) not in (None, []):
            raise InputError(
                f"--undo learns nothing, so --{name.replace('_', '-')} does not apply.",
                "Undo first, and then update.",
            )
    if len(run.results.tasks) == 1:
        raise InputError("The run has only its first task.", "Start a new run instead.")

    reverted = Run(run.folder, run.results.model_copy(deep=True))
    undone = _pop_last_task(reverted.results)
    _require_files(reverted, undone)
    description = f"task {undone.task} ({task_in_words(undone)})"
    if asked.dry_run:
        result_log.info(f"This would take back {description}.")
        return run
    result_log.info(
        f"Taking back {description}. The next update learns the photos as they are then."
    )
    _save_and_publish(reverted)
    return reverted


def _pop_last_task(results: Results) -> TaskRecord:
    """Put the results back to where they were before the last task, and return that task."""
    last = results.tasks.pop()
    results.increments.pop()
    results.settings |= last.replaced_settings
    results.checkpoint = checkpoint_name(last.task - 1)
    if results.deployed == last.task:
        results.deployed = last.deployed_before
    if results.inference and results.inference.task >= last.task:
        results.inference = None
    if results.station and results.station.task >= last.task:
        results.station = None

    lost_work = LostWork(
        task=last.task,
        started=last.started,
        energy=last.energy,
        seconds=last.metrics[metric.TIME_TRAIN_S],
        metrics={key: value for key, value in last.metrics.items() if key.startswith("energy/")},
        undone=datetime.now(UTC),
    )
    results.lost_work.append(lost_work)
    return last


def _require_files(reverted: Run, undone: TaskRecord) -> None:
    """Refuse the undo if a file that the run would need afterwards is missing or damaged."""
    results = reverted.results
    previous = results.tasks[-1]
    deployed = results.deployed_task
    split_file = reverted.split_file(previous.task)
    lacking = []
    if not has_checkpoint(reverted, previous):
        lacking.append(reverted.checkpoint_file(previous.task).name)
    if not catalog_in(split_file, results, undone.task):
        lacking.append(split_file.name)
    if deployed and not has_model(reverted, deployed):
        lacking.append(reverted.model_file(deployed.task).name)
    if lacking:
        raise InputError(
            f"Task {undone.task} cannot be taken back, since the run no longer has a whole "
            f"{list_some(lacking)}. Nothing was changed.",
            f"It keeps the files of {results.typed_settings.keep_models} tasks "
            "(see --keep-models). To go further back, restore a copy of its folder.",
        )


def _deploy(run: Run, task: TaskRecord) -> None:
    run.results.deploy(task)
    _save_and_publish(run)


def _save_and_publish(run: Run) -> None:
    save_and_deploy(run)
    record_stop(run, run.results.status, stopped_s=None)
    publish(run)
    log_deployment(run)
