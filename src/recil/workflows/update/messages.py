"""What is printed about an update."""

import shlex
from collections import Counter
from collections.abc import Sequence

from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.errors import name_some
from recil.runs.folder import MODEL, Run
from recil.terminal.console import say, warn
from recil.units import counted, percent

_MOST_NAMES = 20


def print_survey(survey: Survey, incomplete: Sequence[str]) -> None:
    if not survey.stored:
        warn("the data holds no photo at all. Is its disk mounted?")
    for folder, name in survey.renamed.items():
        say(f"The folder {folder} holds the photos of {name}, so it counts as that class.")
    if added := survey.here(survey.of_known_classes):
        say(f"New photos of known classes, for the next joint update: {_by_class(added)}")
    for side, photos in (("training", survey.known.train), ("validation", survey.known.val)):
        if gone := survey.gone(photos):
            say(f"Old {side} photos that are gone or unreadable: {_by_class(gone)}")
    if survey.unsettled:
        ages = [f"{name} ({max(age_s, 0):.0f} s ago)" for name, age_s in survey.unsettled.items()]
        warn(
            f"these have just changed, and may still be being copied: {name_some(ages)}. "
            "Their new photos wait for a later update, or for --settle-seconds 0."
        )
    if incomplete:
        warn(
            "these new classes wait until they have both training and validation photos: "
            + name_some(incomplete, _MOST_NAMES)
        )


def print_intention(
    task: int, survey: Survey, new: Catalog, is_joint: bool, warnings: Sequence[str], dry_run: bool
) -> None:
    kind = "a joint update on all photos" if is_joint else "incremental"
    say(f"Task {task} {'would be' if dry_run else 'is'} {kind}.")
    if new.classes:
        say(
            f"New classes ({len(new.classes)}, beside {len(survey.known.classes)}), with "
            f"{len(new.train):,} training and {len(new.val):,} validation photos: "
            + name_some(new.classes, _MOST_NAMES)
        )
    for warning in warnings:
        warn(warning)


def print_deployment(run: Run, min_accuracy: float | None = None) -> None:
    last, deployed = run.results.tasks[-1], run.results.deployed_task
    if last.held_back:
        limit = f", below {min_accuracy:g}%" if min_accuracy else ""
        command = f"recil update {shlex.quote(str(run.folder))}"
        warn(
            f"task {last.task} ended at {percent(last.metrics['accuracy/top1'])}{limit}, "
            "so its model is held back.\n"
            f"To retrain on all photos: {command} --joint-update now\n"
            f"To take the task back:    {command} --undo true"
        )
    elif not last.is_deployable:
        warn(
            f"task {last.task}'s model could not be exported. Remove the cause that its flag "
            "names, take the task back with --undo true, and update again."
        )
    if deployed:
        known = counted(int(deployed.metrics["data/classes"]), "class", "classes")
        say(f"The deployed model is task {deployed.task}'s, with {known}: {run.folder / MODEL}")


def _by_class(photos: Sequence[Photo]) -> str:
    counts = Counter(photo.class_name for photo in photos).most_common()
    return name_some([f"{name} ({count:,})" for name, count in counts], _MOST_NAMES)
