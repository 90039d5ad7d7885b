"""The messages that an update logs about the photos, its task and the deployed model."""

import shlex
from collections import Counter
from collections.abc import Sequence

from recil import metric
from recil.data.audit import FEWEST_TO_JUDGE
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.data.taught import is_taught
from recil.errors import name_some
from recil.logs import log, result_log
from recil.reports.wording import changes_by_kind, in_brief, photo_noun, with_counts
from recil.runs.folder import MODEL, Run
from recil.runs.results import ClassChanges, TaskRecord
from recil.units import counted

_MOST_NAMES = 20


def update_command(run: Run, *options: str) -> str:
    return shlex.join(["recil", "update", str(run.folder), *options])


def log_survey(
    run: Run,
    survey: Survey,
    removed: Sequence[Photo],
    incomplete: Sequence[str],
    warnings: Sequence[str],
) -> None:
    known = survey.known
    for warning in warnings:
        log.warning(warning)
    if not survey.stored:
        log.warning("the data holds no photo at all. Is its disk mounted?")
    elif all(map(is_taught, survey.stored)):
        result_log.info("The data is not here, so only the taught photos can have changed.")
    elif vanished := survey.vanished:
        log.warning(
            f"the data has no photo of {name_some(vanished, _MOST_NAMES)}, which the model still "
            f"answers. {how_to_retire(vanished)}"
        )
    for folder, name in survey.renamed.items():
        result_log.info(
            f"The folder {folder} holds the photos of {name}, so it counts as that class. To take "
            f"over its name: {update_command(run, '--rename', f'{name}={folder}')}"
        )
    if ignored := sorted({photo.class_name for photo in survey.found} & {*known.retired}):
        result_log.info(
            f"Retired, so their folders are ignored (see --restore): {name_some(ignored)}"
        )
    passed_over = {*known.retired, *survey.unsettled, *survey.vanished}
    kept = {*survey.gone(known.photos)} - {*removed}
    if gone := [photo for photo in kept if photo.class_name not in passed_over]:
        result_log.info(f"Gone or unreadable, but still learned: {by_class_in_words(gone)}")
    if survey.unsettled:
        ages = [f"{name} ({max(age_s, 0):.0f} s ago)" for name, age_s in survey.unsettled.items()]
        log.warning(
            f"these classes have just changed, and may still be being copied: {name_some(ages)}. "
            "Their new photos wait for a later update. To use them at once: --settle-seconds 0"
        )
    if incomplete:
        needed = "two photos" if known.is_cross_validated else "both training and validation photos"
        log.warning(
            f"these new classes wait until they have {needed}: "
            + name_some(incomplete, _MOST_NAMES)
        )


def how_to_retire(names: Sequence[str]) -> str:
    options = shlex.join(word for name in names[:3] for word in ("--retire", name))
    return f"If a part is discontinued, retire it: {options}"


def log_intention(
    number: int,
    new: Catalog,
    changes: ClassChanges,
    is_joint: bool,
    warnings: Sequence[str],
    dry_run: bool,
) -> None:
    kind = "a joint update on all photos" if is_joint else "incremental"
    result_log.info(f"Task {number} {'would be' if dry_run else 'is'} {kind}.")
    if new.classes:
        split = f"training and {len(new.val):,} validation " if new.val else ""
        result_log.info(
            f"New classes ({len(new.classes)}), with {len(new.train):,} {split}photos: "
            + name_some(new.classes, _MOST_NAMES)
        )
    for heading, names in changes_by_kind(changes).items():
        result_log.info(f"{heading}: {name_some(names, _MOST_NAMES)}")
    for warning in warnings:
        log.warning(warning)


def log_lingering(run: Run) -> None:
    if lingering := run.results.tasks[-1].lingering_photos:
        log.warning(
            "the network was trained on photos that have since been moved or deleted, and may "
            f"still recall them: {name_some(with_counts(lingering), _MOST_NAMES)}. "
            f"To unlearn them: {update_command(run, '--joint-update', 'now')}"
        )


def log_new_classes(task: TaskRecord) -> None:
    for name in dict.fromkeys((*task.classes, *task.changes.restored)):
        if accuracy := task.accuracy_by_class.get(name):
            noun = photo_noun(metric.ACCURACY_TOP1, task)
            result_log.info(f"{name}: right on {accuracy.in_words(noun)}")
    sizes = {name: one.photos for name, one in task.accuracy_by_class.items()}
    if unproven := [name for name in task.classes if sizes.get(name, 0) < FEWEST_TO_JUDGE]:
        log.warning(
            f"too few validation photos to show that {name_some(unproven, _MOST_NAMES)} will be "
            "recognised. Add photos, or check on new ones with `recil evaluate`"
        )


def lacks_its_limit(run: Run) -> bool:
    """Return whether the deployed model is from before the run had its present --max-error."""
    deployed, target = run.results.deployed_task, run.results.typed_settings.error_target
    return bool(
        deployed
        and target
        and (deployed.error_threshold and deployed.error_threshold.max_error) != target
    )


def log_deployment(run: Run, min_accuracy: float | None = None) -> None:
    last, deployed = run.results.tasks[-1], run.results.deployed_task
    if last.held_back:
        reasons = ", and ".join(finding.text for finding in last.findings)
        causes = dict.fromkeys(one.cause for one in last.findings if one.cause)
        lines = (
            f"the model of task {last.task} is held back: {reasons}.",
            *causes,
            "Until it is deployed, none of its changes is in effect.",
            f"Correct or add photos, and then:  {update_command(run)}",
            f"To deploy it as it is:            {update_command(run, '--gate', 'false')}",
            f"To take the task back:            {update_command(run, '--undo')}",
        )
        log.warning("\n".join(lines))
    elif not last.is_deployable:
        log.warning(
            f"task {last.task}'s model could not be exported. Remove the cause that its flag "
            "names, take the task back with --undo, and update again."
        )
    elif min_accuracy and last.metrics.get(metric.ACCURACY_TEST, min_accuracy) < min_accuracy:
        log.warning(
            f"the model has met {min_accuracy:g}% on the validation photos, but has "
            f"only {in_brief(last, metric.ACCURACY_TEST)} on the test photos"
        )
    if deployed and lacks_its_limit(run):
        target = f"{run.results.typed_settings.error_target:g}"
        command = ["recil", "evaluate", str(run.folder), "PHOTOS", "--max-error", target, "--refit"]
        log.warning(
            f"the deployed model does NOT have the run's limit of {target}% wrong answers. "
            f"To give it that: {shlex.join(command)}"
        )
    if deployed:
        known = counted(int(deployed.metrics[metric.DATA_CLASSES]), "class", "classes")
        result_log.info(
            f"The deployed model is task {deployed.task}'s, with {known}: {run.folder / MODEL}"
        )


def by_class_in_words(photos: Sequence[Photo]) -> str:
    return name_some(with_counts(Counter(photo.class_name for photo in photos)), _MOST_NAMES)
