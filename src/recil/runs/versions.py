"""Keeps the files of a run's last tasks, and deploys the one that `results.json` names.

A task's own files keep their content. `model.onnx` and `split.json` follow the record, so
whoever next claims the folder can complete what a crash has cut short.
"""

import filecmp
import hashlib
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from recil import shared_files
from recil.errors import InputError, writing_to
from recil.files import copy_over, file_sha256, is_draft, write_file
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.runs import migration
from recil.runs.folder import (
    ANSWERS,
    BACKBONE,
    CACHE,
    CHECKPOINTS,
    MODEL,
    RESULTS,
    SPARE_RESULTS,
    SPLIT,
    SPOT_CHECKED,
    STAGED_MODEL,
    Run,
    checkpoint_name,
)
from recil.runs.results import FORMAT_VERSION, Results, TaskRecord
from recil.runs.split_file import catalog_in


def save_results(run: Run) -> None:
    """Save the record, deploy the model that it names, and delete the files that are not kept."""
    deployed = run.results.deployed_task
    staged = run.folder / STAGED_MODEL
    with writing_to(run.folder):
        # The model is copied first, so that deploying it takes only a rename.
        if deployed and not _is_in_place(run, deployed) and (model := model_of(run, deployed)):
            write_file(staged, model)
        run.save()
        align_files_with_results(run)


def save_new_task(run: Run) -> None:
    """Do what `save_results` does, when the last task's files have just been written."""
    results = run.results
    task = results.tasks[-1]
    model_file = run.model_file(task.task)
    checkpoint_file = run.checkpoint_file(task.task)
    staged = run.folder / STAGED_MODEL
    if checkpoint_file.exists():
        task.sha256["checkpoint"] = file_sha256(checkpoint_file)
        results.checkpoint = checkpoint_name(task.task)
    model = shared_files.whole_model(model_file)
    if model:
        task.sha256["model"] = hashlib.sha256(model).hexdigest()
        shared_files.share_weights(model_file)
    if not (model and task.is_deployable):
        save_results(run)
        return

    results.deployed = task.task
    with writing_to(run.folder):
        write_file(staged, model)
        run.save()
        staged.replace(run.folder / MODEL)
        _align_other_files(run)


def _is_in_place(run: Run, deployed: TaskRecord) -> bool:
    """Return whether the model to deploy is deployed or staged already."""
    return any(is_model_of(deployed, run.folder / name) for name in (STAGED_MODEL, MODEL))


def align_files_with_results(run: Run) -> None:
    """Make the folder's other files match `results.json`."""
    with writing_to(run.folder):
        _deploy_staged_model(run)
        _align_other_files(run)


def _deploy_staged_model(run: Run) -> None:
    deployed = run.results.deployed_task
    staged = run.folder / STAGED_MODEL
    model = run.folder / MODEL
    if deployed and is_model_of(deployed, staged):
        staged.replace(model)
    staged.unlink(missing_ok=True)
    if deployed and not has_model(run, deployed) and is_model_of(deployed, model):
        copy_over(model, run.model_file(deployed.task))
        shared_files.share_weights(run.model_file(deployed.task))


def _align_other_files(run: Run) -> None:
    last_split = run.split_file(max(0, len(run.results.tasks) - 1))
    _align_split_copies(run, last_split)
    _delete_unkept_files(run, last_split)


def _align_split_copies(run: Run, last_split: Path) -> None:
    """Make `split.json` a copy of the last task's split, or restore that from `split.json`."""
    copy = run.folder / SPLIT
    if last_split.exists() and copy.exists() and filecmp.cmp(last_split, copy, shallow=False):
        return
    task_count = len(run.results.increments)
    if catalog_in(last_split, run.results, task_count):
        copy_over(last_split, copy)
    elif catalog_in(copy, run.results, task_count):
        copy_over(copy, last_split)


def _delete_unkept_files(run: Run, last_split: Path) -> None:
    kept = kept_tasks(run.results)
    kept.update(certified_tasks(run)[-1:])
    for path in (run.folder / CHECKPOINTS).glob("task-*"):
        if _task_number_in(path) not in kept and path != last_split:
            path.unlink()
    for path in (run.folder / ANSWERS).glob("task-*"):
        if _task_number_in(path) >= len(run.results.tasks):
            path.unlink()

    # A damaged checkpoint may still be restored from a backup, and then needs its shared files.
    needed = [
        task
        for task in run.results.tasks
        if run.checkpoint_file(task.task).exists()
        or (task is run.results.tasks[-1] and "checkpoint" in task.sha256)
    ]
    if all(_is_checkpoint_of(task, run.checkpoint_file(task.task)) for task in needed):
        folder = run.folder / CHECKPOINTS
        shared_files.delete_unused(folder, [*folder.glob("task-*"), *run.folder.glob(BACKBONE)])


def kept_tasks(results: Results) -> set[int]:
    """Return the numbers of the tasks whose files stay.

    The last task and the deployed one always do. Up to `keep_models`, they are joined by the one
    that was deployed before the last task, and then by the latest others.
    """
    if not results.tasks:
        return set()
    last = results.tasks[-1]
    kept = {last.task}
    if results.deployed is not None:
        kept.add(results.deployed)

    keep_models = results.settings["keep_models"]
    for task in (last.deployed_before, *reversed(range(last.task))):
        if task is not None and len(kept) < keep_models:
            kept.add(task)
    return kept


def certified_tasks(run: Run) -> list[int]:
    """Return the tasks whose limit was certified: by threshold photos, or last by spot checks."""
    spot_checked = None
    with suppress(OSError):
        spot_checked = (run.folder / SPOT_CHECKED).read_text()
    return [
        task.task
        for task in run.results.tasks
        if (task.is_deployable and task.error_threshold and task.error_threshold.is_certified)
        or spot_checked == task.thresholds_fitted.isoformat()
    ]


def record_spot_checked(run: Run, task: TaskRecord) -> None:
    """Note that spot checks have certified a task, by a time, since an undo frees its number."""
    write_file(run.folder / SPOT_CHECKED, task.thresholds_fitted.isoformat().encode())


def _task_number_in(path: Path) -> int:
    """Return the number in a file name such as `task-003.split.json`, or -1 if it has none."""
    stem = path.name.partition(".")[0]
    digits = re.sub(r"\D", "", stem)
    return int(digits) if digits else -1


def open_claimed(folder: Path) -> Run:
    """Open a run whose folder is locked, and complete what its last command left undone."""
    with writing_to(folder):
        _restore_results(folder)
        Run.open(folder)  # raises, before anything is changed, if the run cannot be read
        migration.migrate_folder(folder)
        _delete_drafts(folder)
    run = Run.open(folder)
    align_files_with_results(run)
    return run


def _restore_results(folder: Path) -> None:
    if not _is_intact_results(folder / RESULTS) and _is_intact_results(folder / SPARE_RESULTS):
        log.warning(f"{folder / RESULTS} was damaged or missing, and is restored from its spare")
        copy_over(folder / SPARE_RESULTS, folder / RESULTS)


def _is_intact_results(path: Path) -> bool:
    """Return whether a file is a valid `results.json`. One from a newer release counts as valid."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            Results.model_validate(migration.current_results(stored, path.parent))
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return True


def _delete_drafts(folder: Path) -> None:
    for subfolder in (".", CHECKPOINTS, ANSWERS, CACHE):
        for path in (folder / subfolder).glob("*"):
            if is_draft(path):
                path.unlink()


def repair_model(run: Run) -> bool:
    """Make `model.onnx` and the record agree, and return whether there is an intact model then.

    An earlier model that the user has put in its place counts as a rollback.
    """
    results = run.results
    path = run.folder / MODEL
    deployed = results.deployed_task
    if deployed is None or is_model_of(deployed, path):
        return True

    if placed := _task_with_model(results, path):
        log.warning(f"{path} has been replaced by the model of task {placed.task}, which stays")
        results.deploy(placed)
    elif title := _title_of_foreign_model(path, deployed, results):
        raise InputError(
            f"{path} has been replaced by a model that the run does not have: {title}.",
            f"To deploy one that it has: recil rollback {shlex.quote(str(run.folder))} --list\n"
            f"Or move the file away, and the model of task {deployed.task} takes its place.",
        )
    elif has_model(run, deployed):
        log.warning(f"{path} was damaged or missing, and is restored from its copy")
    else:
        return False
    save_results(run)
    return True


def _task_with_model(results: Results, path: Path) -> TaskRecord | None:
    """Return the task whose model lies at `path`, if it is any task's."""
    digest = file_sha256(path) if path.is_file() else ""
    for task in results.tasks:
        if task.sha256.get("model") == digest:
            return task
    return None


def _title_of_foreign_model(path: Path, deployed: TaskRecord, results: Results) -> str | None:
    """Return the title of the model at `path`, unless it is the deployed one with some damage."""
    try:
        title = Model(path).title
    except Exception:  # ONNX Runtime's errors have no common base class
        return None
    return None if title == f"{results.title}, task {deployed.task}" else title


def require_model(run: Run) -> None:
    """Repair `model.onnx` if need be, and raise `InputError` if that is not possible."""
    if not repair_model(run):
        raise lost_model_error(run)


def lost_model_error(run: Run) -> InputError:
    return InputError(
        f"{run.folder / MODEL} and its copy are damaged or missing.",
        f"To export the model again: recil update {shlex.quote(str(run.folder))}",
    )


def require_checkpoint(run: Run) -> None:
    """Raise `InputError` unless the checkpoints that the next task needs are intact."""
    if run.results.tasks:
        require_checkpoint_of(run, run.results.tasks[-1])
    try:
        with safe_open(run.initial_weights_file, "np"):  # this checks the file's length
            pass
    except (OSError, SafetensorError):
        raise InputError(
            f"The initial weights {run.initial_weights_file} are damaged or missing.",
            "Restore them from a backup, or copy them from a new run with the same settings.",
        ) from None


def require_checkpoint_of(run: Run, task: TaskRecord) -> None:
    if not has_checkpoint(run, task):
        raise InputError(
            f"The checkpoint {run.checkpoint_file(task.task)} is damaged or missing.",
            "Restore its folder from a backup. A finished run can also retrain on all photos: "
            f"recil update {shlex.quote(str(run.folder))} --joint-update now",
        )


def is_model_of(task: TaskRecord, path: Path) -> bool:
    """Return whether the file has the digest that is recorded for the task's model."""
    return path.is_file() and file_sha256(path) == task.sha256.get("model")


def model_of(run: Run, task: TaskRecord) -> bytes | None:
    """Return the model in the task's own files, if those are there and intact."""
    model = shared_files.whole_model(run.model_file(task.task))
    is_intact = model and hashlib.sha256(model).hexdigest() == task.sha256.get("model")
    return model if is_intact else None


def has_model(run: Run, task: TaskRecord) -> bool:
    return model_of(run, task) is not None


def has_checkpoint(run: Run, task: TaskRecord) -> bool:
    """Return whether all files of the task's checkpoint are there and intact."""
    path = run.checkpoint_file(task.task)
    if not _is_checkpoint_of(task, path):
        return False
    return all(map(shared_files.is_intact, shared_files.files_of_checkpoint(path)[1:]))


def _is_checkpoint_of(task: TaskRecord, path: Path) -> bool:
    return path.is_file() and file_sha256(path) == task.sha256.get("checkpoint")


def kept_models(run: Run) -> list[TaskRecord]:
    """Return the tasks whose models could be deployed from their files."""
    return [task for task in run.results.tasks if has_model(run, task)]
