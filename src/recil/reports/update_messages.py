"""The messages that an update logs about the photos, its task and the deployed model."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from recil import metric
from recil.config.commands import UpdateSettings
from recil.data.audit import MIN_VALIDATION_PHOTOS
from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.survey import Survey
from recil.data.taught import is_taught
from recil.errors import list_some
from recil.logs import log, result_log
from recil.reports.wording import changes_by_kind, in_brief, photo_noun, with_counts
from recil.runs.accuracy import Accuracy
from recil.runs.folder import MODEL, Run
from recil.runs.results import ClassChanges, TaskRecord
from recil.units import counted

_MOST_NAMES = 20
_MOST_EXPLAINED = 3


def update_command(run: Run, *options: str) -> str:
    return shlex.join(["recil", "update", str(run.folder), *options])


def how_to_retire(names: Sequence[str]) -> str:
    options = " ".join(f"--retire {shlex.quote(name)}" for name in names[:3])
    return f"If a part is discontinued, retire it: {options}"


def by_class_in_words(photos: Sequence[Photo]) -> str:
    """Return a text such as "bolt (3), nut (1)"."""
    counts = Counter(photo.class_name for photo in photos)
    return list_some(with_counts(counts), _MOST_NAMES)


def right_answers_in_words(accuracy_by_class: Mapping[str, Accuracy]) -> str:
    """Return a text such as "bolt (2 of 10 right), nut (0 of 4 right)"."""
    counts = []
    for name, accuracy in accuracy_by_class.items():
        counts.append(f"{name} ({accuracy.right_photos} of {accuracy.photos} right)")
    return list_some(counts, most=10)


def log_survey(
    run: Run,
    survey: Survey,
    removed: Sequence[Photo],
    incomplete: Sequence[str],
    warnings: Sequence[str],
) -> None:
    """Log what the update has found in the data, but will not learn or unlearn.

    Args:
        removed: The photos that it does unlearn.
        incomplete: The new classes that have too few photos.
        warnings: About files that are left out.
    """
    for warning in warnings:
        log.warning(warning)
    _log_missing_data(survey)
    _log_special_folders(run, survey)
    _log_gone_but_learned(survey, removed)
    _log_waiting_classes(survey, incomplete)


def _log_missing_data(survey: Survey) -> None:
    if not survey.stored:
        log.warning("the data holds no photo at all. Is its disk mounted?")
    elif all(is_taught(file) for file in survey.stored):
        result_log.info("The data is not here, so only the taught photos can have changed.")
    elif vanished := survey.vanished:
        log.warning(
            f"the data has no photo of {list_some(vanished, _MOST_NAMES)}, which the model still "
            f"answers. {how_to_retire(vanished)}"
        )


def _log_special_folders(run: Run, survey: Survey) -> None:
    """Name the folders that look like new classes, but are renamed or retired ones."""
    for folder, name in survey.renamed.items():
        command = update_command(run, "--rename", f"{name}={folder}")
        result_log.info(
            f"The folder {folder} holds the photos of {name}, so it counts as that class. To take "
            f"over its name: {command}"
        )
    found = {photo.class_name for photo in survey.found}
    if ignored := sorted(found.intersection(survey.known.retired)):
        result_log.info(
            f"Retired, so their folders are ignored (see --restore): {list_some(ignored)}"
        )


def _log_gone_but_learned(survey: Survey, removed: Sequence[Photo]) -> None:
    named_elsewhere = {*survey.known.retired, *survey.unsettled, *survey.vanished}
    kept = set(survey.gone(survey.known.photos)) - set(removed)
    if gone := [photo for photo in kept if photo.class_name not in named_elsewhere]:
        result_log.info(f"Gone or unreadable, but still learned: {by_class_in_words(gone)}")


def _log_waiting_classes(survey: Survey, incomplete: Sequence[str]) -> None:
    if survey.unsettled:
        ages = [f"{name} ({max(age_s, 0):.0f} s ago)" for name, age_s in survey.unsettled.items()]
        log.warning(
            f"these classes have just changed, and may still be being copied: {list_some(ages)}. "
            "Their new photos wait for a later update. To use them at once: --settle-seconds 0"
        )
    if incomplete:
        is_cross_validated = survey.known.is_cross_validated
        needed = "two photos" if is_cross_validated else "both training and validation photos"
        names = list_some(incomplete, _MOST_NAMES)
        log.warning(f"these new classes wait until they have {needed}: {names}")


def log_intention(
    *,
    number: int,
    new: Catalog,
    changes: ClassChanges,
    is_joint: bool,
    warnings: Sequence[str],
    dry_run: bool,
) -> None:
    """Log what task `number` is about to learn: the `new` classes, and `changes` to the others."""
    verb = "would be" if dry_run else "is"
    kind = "a joint update on all photos" if is_joint else "incremental"
    result_log.info(f"Task {number} {verb} {kind}.")
    if new.classes:
        photos = f"{len(new.train):,} photos"
        if new.val:
            photos = f"{len(new.train):,} training and {len(new.val):,} validation photos"
        classes = list_some(new.classes, _MOST_NAMES)
        result_log.info(f"New classes ({len(new.classes)}), with {photos}: {classes}")
    for heading, names in changes_by_kind(changes).items():
        result_log.info(f"{heading}: {list_some(names, _MOST_NAMES)}")
    for warning in warnings:
        log.warning(warning)


def log_lingering(run: Run) -> None:
    """Warn of photos that have left the data, but not the network's weights."""
    if lingering := run.results.tasks[-1].lingering_photos:
        log.warning(
            "the network was trained on photos that have since been moved or deleted, and may "
            f"still recall them: {list_some(with_counts(lingering), _MOST_NAMES)}. "
            f"To unlearn them: {update_command(run, '--joint-update', 'now')}"
        )


def log_new_classes(task: TaskRecord) -> None:
    """Log the accuracy on each new or restored class, and warn if it rests on too few photos."""
    accuracies = task.accuracy_by_class
    noun = photo_noun(metric.ACCURACY_TOP1, task)
    for name in dict.fromkeys(task.classes + task.changes.restored):
        if name in accuracies:
            result_log.info(f"{name}: right on {accuracies[name].in_words(noun)}")

    if manual := task.manual_classes:
        result_log.info(
            f"These classes go to a person for now: {list_some(list(manual), _MOST_NAMES)}"
        )
        for name, explanation in list(manual.items())[:_MOST_EXPLAINED]:
            result_log.info(f"{name}: {explanation}")

    photo_counts = {name: accuracy.photos for name, accuracy in accuracies.items()}
    if unproven := [
        name for name in task.classes if photo_counts.get(name, 0) < MIN_VALIDATION_PHOTOS
    ]:
        log.warning(
            f"too few validation photos to show that {list_some(unproven, _MOST_NAMES)} will be "
            "recognised. Add photos, or check on new ones with `recil evaluate`"
        )


def lacks_its_limit(run: Run) -> bool:
    """Return whether the deployed model is from before the run had its present --max-error."""
    deployed = run.results.deployed_task
    target = run.results.typed_settings.error_target
    if not (deployed and target):
        return False
    return deployed.error_threshold is None or deployed.error_threshold.max_error != target


def log_deployment(run: Run, asked: UpdateSettings | None = None) -> None:
    """Log which model is deployed, and why that is not the last task's, if it is not."""
    asked = asked or UpdateSettings.model_construct()
    min_accuracy = asked.min_accuracy
    last = run.results.tasks[-1]
    if last.held_back:
        _warn_of_held_back_model(run, last, asked)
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

    if lacks_its_limit(run):
        target = f"{run.results.typed_settings.error_target:g}"
        command = ["recil", "evaluate", str(run.folder), "PHOTOS", "--max-error", target, "--refit"]
        log.warning(
            f"the deployed model does NOT have the run's limit of {target}% wrong answers. "
            f"To give it that: {shlex.join(command)}"
        )
    if deployed := run.results.deployed_task:
        classes = counted(int(deployed.metrics[metric.DATA_CLASSES]), "class", "classes")
        result_log.info(
            f"The deployed model is task {deployed.task}'s, with {classes}: {run.folder / MODEL}"
        )


def _warn_of_held_back_model(run: Run, task: TaskRecord, asked: UpdateSettings) -> None:
    floors = []  # a run does not remember them, so the next update must repeat them
    if asked.min_accuracy is not None:
        floors += ["--min-accuracy", f"{asked.min_accuracy:g}"]
    if asked.min_class_accuracy is not None:
        floors += ["--min-class-accuracy", f"{asked.min_class_accuracy:g}"]
    reasons = ", and ".join(finding.text for finding in task.findings)
    distinct_causes = dict.fromkeys(finding.cause for finding in task.findings if finding.cause)
    lines = [
        f"the model of task {task.task} is held back: {reasons}.",
        *distinct_causes,
        "model.onnx is unchanged. The next update builds on this task, unless you take it back.",
        f"Correct or add photos, and then:  {update_command(run, *floors)}",
        f"To deploy it as it is:            {update_command(run, '--gate', 'false')}",
        f"To take the task back:            {update_command(run, '--undo')}",
    ]
    log.warning("\n".join(lines))
