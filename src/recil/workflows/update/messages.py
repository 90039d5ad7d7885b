"""The messages that an update logs about the photos, its task and the deployed model."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from recil import metric
from recil.data.audit import FEWEST_TO_JUDGE
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.runs.folder import MODEL, Run
from recil.runs.headline import in_brief
from recil.runs.results import ClassChanges, TaskRecord
from recil.support.errors import name_some
from recil.support.logs import log, result_log
from recil.support.units import counted

if TYPE_CHECKING:
    from recil.experiment.setup import Setup

_MOST_NAMES = 20


def log_survey(survey: Survey, incomplete: Sequence[str], run: Run) -> None:
    known, command = survey.known, ["recil", "update", str(run.folder)]
    if not survey.stored:
        log.warning("the data holds no photo at all. Is its disk mounted?")
    elif vanished := survey.vanished:
        log.warning(
            f"the data has no photo of {name_some(vanished, _MOST_NAMES)}, which the model still "
            f"answers. {how_to_retire(vanished)}"
        )
    for folder, name in survey.renamed.items():
        result_log.info(
            f"The folder {folder} holds the photos of {name}, so it counts as that class. To take "
            f"over its name: {shlex.join([*command, '--rename', f'{name}={folder}'])}"
        )
    if ignored := sorted({photo.class_name for photo in survey.found} & {*known.retired}):
        result_log.info(
            f"Retired, so their folders are ignored (see --restore): {name_some(ignored)}"
        )
    present = {photo.digest for photo in survey.found}
    for split, photos in (("training", known.train), ("validation", known.val)):
        gone = [
            one
            for one in survey.gone(photos)
            if one.class_name not in known.retired and one.digest not in present
        ]
        if gone:
            result_log.info(
                f"Old {split} photos that are gone or unreadable: {by_class_in_words(gone)}"
            )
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


def how_to_retire(names: Sequence[str]) -> str:
    options = shlex.join(word for name in names[:3] for word in ("--retire", name))
    return f"If a part is discontinued, retire it: {options}"


def log_intention(
    number: int, setup: "Setup", changes: ClassChanges, warnings: Sequence[str], dry_run: bool
) -> None:
    catalog, is_joint = setup.catalog, setup.revision is None
    kind = "a joint update on all photos" if is_joint else "incremental"
    result_log.info(f"Task {number} {'would be' if dry_run else 'is'} {kind}.")
    if new := [catalog.classes[label] for label in setup.labels_brought_by(number)]:
        train, val = (
            sum(one.class_name in new for one in split) for split in (catalog.train, catalog.val)
        )
        result_log.info(
            f"New classes ({len(new)}), with {train:,} training and {val:,} validation photos: "
            + name_some(new, _MOST_NAMES)
        )
    for heading, names in (
        ("New photos of known classes", _with_counts(changes.added_photos)),
        ("Photos that have moved to another class, from", _with_counts(changes.moved_photos)),
        ("Renamed", [f"{old} to {name}" for old, name in changes.renamed.items()]),
        ("Retired", changes.retired),
        ("Back in use", changes.restored),
    ):
        if names:
            result_log.info(f"{heading}: {name_some(names, _MOST_NAMES)}")
    if setup.revision and setup.revision.removed and setup.method_type.keeps_exemplars:
        log.warning(
            "the moved photos are trained under their new class, but the network may still recall "
            "the old one. Only a joint update unlearns that"
        )
    for warning in warnings:
        log.warning(warning)


def log_new_classes(task: TaskRecord) -> None:
    for name in dict.fromkeys((*task.classes, *task.changes.restored)):
        if accuracy := task.accuracy_by_class.get(name):
            result_log.info(f"{name}: right on {accuracy.in_words('validation photo')}")
    sizes = {name: one.photos for name, one in task.accuracy_by_class.items()}
    if unproven := [name for name in task.classes if sizes.get(name, 0) < FEWEST_TO_JUDGE]:
        log.warning(
            f"too few validation photos to show that {name_some(unproven, _MOST_NAMES)} will be "
            "recognised. Add photos, or check on new ones with `recil evaluate`"
        )


def log_deployment(run: Run, min_accuracy: float | None = None) -> None:
    last, deployed = run.results.tasks[-1], run.results.deployed_task
    if last.held_back:
        reasons = (
            ", and ".join(last.gate_failures)
            or f"it ended at {in_brief(last, metric.ACCURACY_TOP1)}"
        )
        command = f"recil update {shlex.quote(str(run.folder))}"
        log.warning(
            f"the model of task {last.task} is held back: {reasons}.\n"
            "Until it is deployed, no new class, new name or retirement is in effect.\n"
            "Add photos of the weak classes and update again, or lower the gate.\n"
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


def by_class_in_words(photos: Sequence[Photo]) -> str:
    return name_some(_with_counts(Counter(photo.class_name for photo in photos)), _MOST_NAMES)


def _with_counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count:,})" for name, count in Counter(counts).most_common()]
