"""What the last task has found about the photos: as tables in the run folder, and in words."""

import shlex

from recil.errors import name_some
from recil.reports.tables import write_csv
from recil.runs.folder import MISFILED, NEXT_PHOTOS, Run
from recil.runs.results import Misfile
from recil.units import counted

_MOST_LINES = 3


def write_photo_lists(run: Run) -> None:
    last = run.results.tasks[-1]
    if last.misfiled is None:
        (run.folder / MISFILED).unlink(missing_ok=True)
    else:
        columns = ("file", "class", "likely_class")
        cells = ((one.file, one.class_name, one.likely_class) for one in last.misfiled)
        write_csv(
            run.folder / MISFILED, [dict(zip(columns, one, strict=True)) for one in cells], columns
        )
    if last.needs is None:
        (run.folder / NEXT_PHOTOS).unlink(missing_ok=True)
        return
    rows = [
        {
            "class": name,
            "accuracy": round(own.accuracy, 1)
            if (own := last.accuracy_by_class.get(name))
            else None,
            "need": need.code if (need := last.needs.get(name)) else "enough",
            "photograph_it": need.text if need else "",
        }
        for name in last.needs | last.accuracy_by_class
    ]
    write_csv(run.folder / NEXT_PHOTOS, rows)


def misfiles_in_words(misfiled: list[Misfile]) -> str:
    return name_some([f"{one.file} (looks like {one.likely_class})" for one in misfiled], 3)


def photo_lists_in_words(run: Run) -> list[str]:
    *earlier, last = run.results.tasks
    lines = []
    if last.misfiled:
        known = {one.file for task in earlier[-1:] for one in task.misfiled or ()}
        new_first = sorted(last.misfiled, key=lambda one: one.file in known)
        lines += [
            f"{counted(len(last.misfiled), 'photo')} may lie in the wrong class: "
            f"{misfiles_in_words(new_first)}",
            f"  All are in {MISFILED}. To see them: recil explain {shlex.quote(str(run.folder))}",
        ]
    if last.needs:
        urgent, enough = (
            [*last.needs.items()][:_MOST_LINES],
            last.accuracy_by_class.keys() - last.needs,
        )
        lines += [
            "Photograph next:",
            *(f"  {name}, {need.text}" for name, need in urgent),
            f"  {len(enough):,} of {len(enough) + len(last.needs):,} classes have enough. "
            f"All are in {NEXT_PHOTOS}.",
        ]
    return lines
