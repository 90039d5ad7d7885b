"""Keeps the files of a run's last tasks, and deploys the one that `results.json` names.

A task's own files never change. `model.onnx` and `split.json` are copies that follow the record, so
whoever next claims the folder can complete what a crash has cut short.
"""

import filecmp
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from recil.errors import InputError, writing_to
from recil.files import copy_over, file_sha256, is_draft
from recil.logs import log
from recil.models.onnx_runner import Model
from recil.runs import migration
from recil.runs.folder import (
    ANSWERS,
    CACHE,
    CHECKPOINTS,
    INITIAL_WEIGHTS,
    MODEL,
    RESULTS,
    SPARE_RESULTS,
    SPLIT,
    STAGED_MODEL,
    Run,
)
from recil.runs.results import FORMAT_VERSION, Results, TaskRecord
from recil.runs.split_file import catalog_in


def commit(run: Run) -> None:
    """Save the record, deploy the model that it names, and drop what it no longer keeps."""
    deployed, staged = run.results.deployed_task, run.folder / STAGED_MODEL
    is_due = deployed and not any(is_model_of(deployed, at) for at in (staged, run.folder / MODEL))
    if deployed and is_due and has_model(run, deployed):
        with writing_to(run.folder):
            copy_over(run.model_file(deployed.task), staged)
    run.save()
    follow_record(run)


def follow_record(run: Run) -> None:
    """Make the folder's other files match `results.json`."""
    results, staged, model = run.results, run.folder / STAGED_MODEL, run.folder / MODEL
    last, deployed = max(0, len(results.tasks) - 1), results.deployed_task
    with writing_to(run.folder):
        if deployed and is_model_of(deployed, staged):
            staged.replace(model)
        staged.unlink(missing_ok=True)
        if deployed and not has_model(run, deployed) and is_model_of(deployed, model):
            copy_over(model, run.model_file(deployed.task))
        own, split = run.split_file(last), run.folder / SPLIT
        if not (own.exists() and split.exists() and filecmp.cmp(own, split, shallow=False)):
            for source, target in ((own, split), (split, own)):
                if catalog_in(source, results, len(results.increments)):
                    copy_over(source, target)
                    break
        kept = kept_tasks(results)
        for path in (run.folder / CHECKPOINTS).glob("task-*"):
            if _task_of(path) not in kept and path != own:
                path.unlink()
        for path in (run.folder / ANSWERS).glob("task-*"):
            if _task_of(path) >= len(results.tasks):
                path.unlink()


def kept_tasks(results: Results) -> set[int]:
    """Return the tasks whose files stay: the last, the deployed one, and then the latest."""
    if not results.tasks:
        return set()
    last = results.tasks[-1]
    needed = {last.task, last.task if results.deployed is None else results.deployed}
    wanted = dict.fromkeys([*needed, last.deployed_before, *range(last.task, -1, -1)])
    by_need = [task for task in wanted if task is not None]
    return {*needed, *by_need[: results.typed_settings.keep_models]}


def _task_of(path: Path) -> int:
    return int(re.sub(r"\D", "", path.name.partition(".")[0]) or -1)


def open_claimed(folder: Path) -> Run:
    """Open a run whose folder is locked, and complete what its last command left undone."""
    with writing_to(folder):
        if not _is_results(folder / RESULTS) and _is_results(folder / SPARE_RESULTS):
            log.warning(
                f"{folder / RESULTS} was damaged or missing, and is restored from its spare"
            )
            copy_over(folder / SPARE_RESULTS, folder / RESULTS)
        Run.open(folder)
        migration.migrate_folder(folder)
        for inside in (".", CHECKPOINTS, ANSWERS, CACHE):
            for draft in filter(is_draft, (folder / inside).glob("*")):
                draft.unlink()
    follow_record(run := Run.open(folder))
    return run


def _is_results(path: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_bytes())
        return stored["format_version"] > FORMAT_VERSION or bool(
            Results.model_validate(migration.current_results(stored, path.parent))
        )
    return False


def repair_model(run: Run) -> bool:
    """Make `model.onnx` and the record agree, and return whether there is a whole model then.

    An earlier model that the user has put in its place counts as a rollback.
    """
    results, path = run.results, run.folder / MODEL
    deployed = results.deployed_task
    if deployed is None or is_model_of(deployed, path):
        return True
    digest = file_sha256(path) if path.is_file() else ""
    if placed := next((one for one in results.tasks if one.sha256.get("model") == digest), None):
        log.warning(f"{path} has been replaced by the model of task {placed.task}, which stays")
        results.deployed = placed.task
    elif other := _other_model(path, deployed, results):
        raise InputError(
            f"{path} has been replaced by a model that the run does not have: {other}.",
            f"To deploy one that it has: recil rollback {shlex.quote(str(run.folder))} --list\n"
            f"Or move the file away, and the model of task {deployed.task} takes its place.",
        )
    elif has_model(run, deployed):
        log.warning(f"{path} was damaged or missing, and is restored from its copy")
    else:
        return False
    commit(run)
    return True


def _other_model(path: Path, deployed: TaskRecord, results: Results) -> str | None:
    """Return the title of the model at `path`, unless it is the deployed one with some damage."""
    with suppress(Exception):  # ONNX Runtime's errors have no common base class
        title = Model(path).title
        return None if title == f"{results.title}, task {deployed.task}" else title
    return None


def require_model(run: Run) -> None:
    if not repair_model(run):
        raise lost_model_error(run)


def lost_model_error(run: Run) -> InputError:
    return InputError(
        f"{run.folder / MODEL} and its copy are damaged or missing.",
        f"To export the model again: recil update {shlex.quote(str(run.folder))}",
    )


def require_checkpoint(run: Run) -> None:
    """Raise `InputError` unless the checkpoints that the next task needs are whole."""
    if run.results.tasks and not has_checkpoint(run, last := run.results.tasks[-1]):
        raise InputError(
            f"The checkpoint {run.checkpoint_file(last.task)} is damaged or missing.",
            "Restore it from a backup. A finished run can also retrain on all photos: "
            f"recil update {shlex.quote(str(run.folder))} --joint-update now",
        )
    try:
        with safe_open(run.folder / INITIAL_WEIGHTS, "np"):  # this checks the file's length
            pass
    except (OSError, SafetensorError):
        raise InputError(
            f"The initial weights {run.folder / INITIAL_WEIGHTS} are damaged or missing.",
            "Restore them from a backup, or copy them from a new run with the same settings.",
        ) from None


def is_model_of(task: TaskRecord, path: Path) -> bool:
    return path.is_file() and file_sha256(path) == task.sha256.get("model")


def has_model(run: Run, task: TaskRecord) -> bool:
    return is_model_of(task, run.model_file(task.task))


def has_checkpoint(run: Run, task: TaskRecord) -> bool:
    path = run.checkpoint_file(task.task)
    return path.is_file() and file_sha256(path) == task.sha256.get("checkpoint")


def kept_models(run: Run) -> list[TaskRecord]:
    return [task for task in run.results.tasks if has_model(run, task)]
