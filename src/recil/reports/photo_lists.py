"""Lists the photos that seem misfiled and those to take next, as CSV tables and in words."""

from pathlib import Path

from recil.errors import list_some
from recil.reports.tables import write_csv
from recil.runs.folder import MISFILED, NEXT_PHOTOS, Run
from recil.runs.results import Misfile, TaskRecord
from recil.units import counted

_MOST_NAMED = 3


def write_photo_lists(run: Run) -> None:
    """Write the last task's two lists into the run folder, and delete any that it does not have."""
    task = run.results.tasks[-1]
    _write_misfiled(task, run.folder / MISFILED)
    _write_next_photos(task, run.folder / NEXT_PHOTOS)


def _write_misfiled(task: TaskRecord, path: Path) -> None:
    if task.misfiled is None:
        path.unlink(missing_ok=True)
        return
    rows = [
        {"file": photo.file, "class": photo.class_name, "likely_class": photo.likely_class}
        for photo in task.misfiled
    ]
    write_csv(path, rows, ("file", "class", "likely_class"))


def _write_next_photos(task: TaskRecord, path: Path) -> None:
    if task.needs is None:
        path.unlink(missing_ok=True)
        return
    rows = []
    for name in task.needs | task.accuracy_by_class:  # those with a need come first
        need = task.needs.get(name)
        accuracy = task.accuracy_by_class.get(name)
        row = {
            "class": name,
            "accuracy": round(accuracy.accuracy, 1) if accuracy else None,
            "need": need.code if need else "enough",
            "photograph_it": need.text if need else "",
        }
        rows.append(row)
    write_csv(path, rows)


def photo_lists_in_words(run: Run) -> list[str]:
    """Return lines with the first entries of the last task's two lists."""
    return _misfiled_lines(run) + _next_photos_lines(run.results.tasks[-1])


def misfiles_in_words(misfiled: list[Misfile]) -> str:
    """Name the first few photos, each with the class that it looks like."""
    names = [f"{photo.file} (looks like {photo.likely_class})" for photo in misfiled]
    return list_some(names, _MOST_NAMED)


def _misfiled_lines(run: Run) -> list[str]:
    *earlier_tasks, task = run.results.tasks
    if not task.misfiled:
        return []
    reported_before = earlier_tasks[-1].misfiled if earlier_tasks else None
    reported_files = {photo.file for photo in reported_before or ()}
    new_first = sorted(task.misfiled, key=lambda photo: photo.file in reported_files)
    photos = counted(len(task.misfiled), "photo")
    return [f"{photos} may lie in the wrong class ({MISFILED}): {misfiles_in_words(new_first)}"]


def _next_photos_lines(task: TaskRecord) -> list[str]:
    if not task.needs:
        return []
    name, need = next(iter(task.needs.items()))
    classes = counted(len(task.needs), "class", "classes")
    return [f"More photos would help {classes} ({NEXT_PHOTOS}), most of all {name}: {need.text}"]
