"""The messages that an update logs about the photos, its task and the deployed model."""

import shlex
from collections import Counter
from collections.abc import Sequence

from recil import metric
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.runs.folder import MODEL, Run
from recil.runs.headline import in_brief
from recil.support.errors import name_some
from recil.support.logs import log, result_log
from recil.support.units import counted

_MOST_NAMES = 20


def log_survey(survey: Survey, incomplete: Sequence[str]) -> None:
    if not survey.stored:
        log.warning("the data holds no photo at all. Is its disk mounted?")
    for folder, name in survey.renamed.items():
        result_log.info(
            f"The folder {folder} holds the photos of {name}, so it counts as that class."
        )
    if added := survey.here(survey.of_known_classes):
        result_log.info(
            f"New photos of known classes, for the next joint update: {_by_class(added)}"
        )
    for split, photos in (("training", survey.known.train), ("validation", survey.known.val)):
        if gone := survey.gone(photos):
            result_log.info(f"Old {split} photos that are gone or unreadable: {_by_class(gone)}")
    if survey.unsettled:
        ages = [f"{name} ({max(age_s, 0):.0f} s ago)" for name, age_s in survey.unsettled.items()]
        log.warning(
            f"these classes have just changed, and may still be being copied: {name_some(ages)}. "
            "Their new photos wait for a later update. To use them at once: --settle-seconds 0"
        )
    if incomplete:
        log.warning(
            "these new classes wait until they have both training and validation photos: "
            + name_some(incomplete, _MOST_NAMES)
        )


def log_intention(
    task: int, survey: Survey, new: Catalog, is_joint: bool, warnings: Sequence[str], dry_run: bool
) -> None:
    kind = "a joint update on all photos" if is_joint else "incremental"
    result_log.info(f"Task {task} {'would be' if dry_run else 'is'} {kind}.")
    if new.classes:
        result_log.info(
            f"New classes ({len(new.classes)}, added to {len(survey.known.classes)}), with "
            f"{len(new.train):,} training and {len(new.val):,} validation photos: "
            + name_some(new.classes, _MOST_NAMES)
        )
    for warning in warnings:
        log.warning(warning)


def log_deployment(run: Run, min_accuracy: float | None = None) -> None:
    last, deployed = run.results.tasks[-1], run.results.deployed_task
    if last.held_back:
        limit = f", below {min_accuracy:g}%" if min_accuracy else ""
        command = f"recil update {shlex.quote(str(run.folder))}"
        log.warning(
            f"task {last.task} ended at {in_brief(last, metric.ACCURACY_TOP1)}{limit}, "
            "so its model is held back.\n"
            f"To retrain on all photos: {command} --joint-update now\n"
            f"To take the task back:    {command} --undo"
        )
    elif not last.is_deployable:
        log.warning(
            f"task {last.task}'s model could not be exported. Remove the cause that its flag "
            "names, take the task back with --undo, and update again."
        )
    elif min_accuracy and last.metrics.get(metric.ACCURACY_TEST, min_accuracy) < min_accuracy:
        log.warning(
            f"the model has met {min_accuracy:g}% on the validation photos, which decide, but has "
            f"only {in_brief(last, metric.ACCURACY_TEST)} on the test photos"
        )
    if deployed:
        known = counted(int(deployed.metrics[metric.DATA_CLASSES]), "class", "classes")
        result_log.info(
            f"The deployed model is task {deployed.task}'s, with {known}: {run.folder / MODEL}"
        )


def _by_class(photos: Sequence[Photo]) -> str:
    counts = Counter(photo.class_name for photo in photos).most_common()
    return name_some([f"{name} ({count:,})" for name, count in counts], _MOST_NAMES)
