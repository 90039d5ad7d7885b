"""Tells an operator what has come of a lesson, and how well each of its parts is known."""

from collections.abc import Collection, Sequence

from recil import metric
from recil.errors import RecilError, list_some
from recil.runs.folder import Run
from recil.runs.manual_classes import MIN_RECOGNISED_SHARE
from recil.runs.results import TaskRecord
from recil.runs.split_file import read_split
from recil.station.jobs import JobOutcome
from recil.units import counted, percent

# What an operator can do about each finding of the gate, by its code.
_REMEDIES = {
    "blank": "Check the camera and the light. Remove those photos, and take new ones.",
    "duplicate": "If it is the same part, move the photos to the name that it already has.",
    "less_automated": "Call your engineer, since the limit on wrong answers cannot be kept.",
}
_DEFAULT_REMEDY = "Check the photos that are not learned yet. Move or remove any that are wrong."
_MAX_OTHER_LINES = 3  # for parts that are neither new nor troubled
_MIN_KEPT_AUTOMATION = 2 / 3


def task_outcome(run: Run, task: TaskRecord, known_classes: Collection[str]) -> JobOutcome:
    """Describe a task to an operator, whose station has answered `known_classes` so far."""
    if not task.is_deployable:
        return _held_back_outcome(task)
    catalog = read_split(run, task.task)
    known = {catalog.current_name(name) for name in known_classes}
    outcome = _deployed_outcome(task, catalog.active_classes, known)
    if task.deployed_before is not None:
        outcome.lines += _lost_automation(run.results.tasks[task.deployed_before], task)
    return outcome


def failure_outcome(error: RecilError) -> JobOutcome:
    return JobOutcome(
        state="failed",
        headline="That did not work. Your photos are kept.",
        lines=[error.cause],
        for_engineer=[error.cause, error.remedy],
    )


def _held_back_outcome(task: TaskRecord) -> JobOutcome:
    reasons = [f"{finding.text[0].upper()}{finding.text[1:]}." for finding in task.findings]
    remedies = [_REMEDIES.get(finding.code, _DEFAULT_REMEDY) for finding in task.findings]
    causes = [finding.cause for finding in task.findings if finding.cause]
    return JobOutcome(
        state="held_back",
        headline="Not learned. The station goes on as before.",
        lines=reasons + _without_repeats(remedies),
        for_engineer=causes + task.flags,
    )


def _deployed_outcome(task: TaskRecord, answered: Sequence[str], known: set[str]) -> JobOutcome:
    changes = task.changes
    new_classes = [name for name in answered if name not in known]
    taught = _without_repeats([*new_classes, *changes.added_photos])
    troubled = [name for name in taught if _is_troubled(task, name)]
    # After a rollback, a class may also have been retired by an earlier task.
    retired = sorted(known.difference(answered))

    explanations = task.manual_classes
    lines = [f"{old} is now called {new}." for old, new in changes.renamed.items()]
    lines += [f"{name} is no longer answered." for name in retired]
    first = _without_repeats([*troubled, *new_classes])
    others = sorted(set(taught) - set(first), key=lambda name: (name not in explanations, name))
    for name in first + others[:_MAX_OTHER_LINES]:
        lines.append(_class_line(task, name, explanations.get(name)))
    if unlisted := others[_MAX_OTHER_LINES:]:
        lines.append(f"Photos of {counted(len(unlisted), 'more part')} were learned. See Parts.")

    if troubled:
        headline = f"Saved, but the station does not know {list_some(troubled, most=3)} well."
    else:
        learned = list_some(new_classes) if new_classes else "the changes"
        parts = counted(int(task.metrics[metric.DATA_CLASSES]), "part")
        headline = f"Learned {learned}. The station knows {parts}."
    return JobOutcome(
        state="deployed", headline=headline, lines=lines, needs_attention=bool(troubled)
    )


def _lost_automation(earlier: TaskRecord, task: TaskRecord) -> list[str]:
    before = earlier.error_threshold
    after = task.error_threshold
    if not (before and after and after.automated < _MIN_KEPT_AUTOMATION * before.automated):
        return []
    shares = f"{percent(after.automated)} of its test photos by itself"
    return [f"It answers {shares}. Version {earlier.task} answered {percent(before.automated)}."]


def _is_troubled(task: TaskRecord, name: str) -> bool:
    trial = task.on_trial.get(name)
    if trial is None:
        return False
    score = task.accuracy_by_class.get(name)
    has_passed_test = score is not None and score.accuracy >= 100 * MIN_RECOGNISED_SHARE
    return trial.reason != "new" or not has_passed_test


def _class_line(task: TaskRecord, name: str, why_manual: str | None) -> str:
    """Say how well a class is recognised, and whether it goes to a person."""
    sentences = [f"{name}:"]
    trial = task.on_trial.get(name)
    score = task.accuracy_by_class.get(name)
    # Photos under a wrong name resemble each other, and so do well in the test.
    if score and not (trial and trial.reason == "changed"):
        tested = counted(score.photos, "photo")
        sentences.append(f"Right on {score.right_photos:,} of {tested} in a test.")
    if trial and trial.taken_for:
        sentences.append(f"It looks like {list_some(trial.taken_for, most=3)}.")
    if why_manual:
        sentences.append(f"A person checks it for now. {why_manual}")
    return " ".join(sentences)


def _without_repeats(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(texts))
