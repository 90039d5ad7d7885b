"""Sentences about a task that the terminal, the pages and MLflow share.

An accuracy is always stated with its evidence, and with any reason to think that it is too high.
A `key` here is that of an accuracy in the task's metrics.
"""

from collections import Counter
from collections.abc import Mapping

from recil import metric
from recil.data.sessions import ONE_SESSION_REMEDY, one_session_cause
from recil.errors import list_some
from recil.runs.error_threshold import describe_error_thresholds
from recil.runs.results import ClassChanges, TaskRecord, TaskResult
from recil.units import counted, percent


def leading_key(task: TaskResult) -> str:
    """Return the key of the task's most trustworthy accuracy: the test's, if it has one."""
    if metric.ACCURACY_TEST in task.metrics:
        return metric.ACCURACY_TEST
    if metric.ACCURACY_TOP1 in task.metrics:
        return metric.ACCURACY_TOP1
    return metric.ACCURACY_PARTIAL


def photo_noun(key: str, task: TaskResult | None = None) -> str:
    """Return what to call one of the photos that an accuracy is measured on."""
    if key == metric.ACCURACY_TEST:
        return "test photo"
    if task and task.is_cross_validated:
        return "cross-validated photo"
    return "validation photo"


def why_too_high(task: TaskResult, key: str) -> str | None:
    """Return a clause that says why an accuracy may be too high, or None if there is no reason."""
    if key == metric.ACCURACY_TEST:
        if not task.seen_test_photos:
            return None
        return f"the model has seen {task.seen_test_photos:,} of the test photos before"

    accuracy = task.metrics.get(key, 100)
    test_accuracy = task.metrics.get(metric.ACCURACY_TEST, -1)
    is_confirmed_by_test = test_accuracy >= accuracy and not task.seen_test_photos
    if not task.one_session_classes or is_confirmed_by_test:
        return None
    return one_session_cause(task.one_session_classes, _class_count(task))


def optimism_warning(task: TaskResult, key: str) -> str | None:
    """Return sentences on why an accuracy may be too high and on the remedy, if it may be."""
    cause = why_too_high(task, key)
    if not cause:
        return None
    is_test = key == metric.ACCURACY_TEST
    remedy = "Take those out of the test folder." if is_test else ONE_SESSION_REMEDY
    return f"The accuracy may be too high, since {cause}. {remedy}"


def coverage_warning(task: TaskResult, key: str) -> str | None:
    """Return a sentence on how few classes an accuracy covers, unless it covers them all."""
    is_test = key == metric.ACCURACY_TEST
    covered = len(task.test_accuracy_by_class if is_test else task.accuracy_by_class)
    if not 0 < covered < _class_count(task):
        return None
    noun = photo_noun(key, task)
    return f"The {noun}s cover only {covered:,} of the {_class_count(task):,} classes."


def in_brief(task: TaskResult, key: str) -> str:
    """Return an accuracy as "71.2% (66.1–75.9%, 320 photos)", and say if it may be too high."""
    accuracy = task.accuracy(key)
    text = accuracy.brief() if accuracy else percent(task.metrics[key])
    return f"{text}, maybe too high" if why_too_high(task, key) else text


def headline(task: TaskResult) -> list[str]:
    """Return the lines that say how good a task's model is."""
    key = leading_key(task)
    if key not in task.metrics:
        return ["The model's accuracy is not known."]
    accuracy = task.accuracy(key)
    figure = accuracy.in_words(photo_noun(key, task)) if accuracy else percent(task.metrics[key])
    accuracy_line = f"The model is right on {figure}."
    if class_count := _class_count(task):
        classes = counted(class_count, "class", "classes")
        accuracy_line = f"The model knows {classes}, and is right on {figure}."
    return [*describe_error_thresholds(task.promises), accuracy_line, *accuracy_doubts(task)]


def accuracy_doubts(task: TaskResult) -> list[str]:
    """Return the sentences that give reasons to doubt a task's accuracy."""
    key = leading_key(task)
    doubts = [optimism_warning(task, key), coverage_warning(task, key)]
    return [doubt for doubt in doubts if doubt]


def refusal_in_words(task: TaskResult, is_on_validation: bool) -> list[str]:
    """Return sentences about what the model calls unknown, if it has that answer.

    `is_on_validation` says that the run has no threshold photos, so the validation photos served.
    """
    metrics = task.metrics
    if metric.UNKNOWN_KNOWN_REFUSED not in metrics:
        return []

    noun = photo_noun(metric.ACCURACY_TOP1, task) if is_on_validation else "threshold photo"
    refused = f"{percent(metrics[metric.UNKNOWN_KNOWN_REFUSED])} of the {noun}s"
    if metric.UNKNOWN_TEST_REFUSED in metrics:
        refused += f" and {percent(metrics[metric.UNKNOWN_TEST_REFUSED])} of the test photos"
    sentences = [f"It answers `unknown` for {refused}."]

    if metric.UNKNOWN_LOOKALIKES_LOW in metrics:
        low = f"{metrics[metric.UNKNOWN_LOOKALIKES_LOW]:.0f}"
        high = f"{metrics[metric.UNKNOWN_LOOKALIKES_HIGH]:.0f}"
        span = low if low == high else f"{low} to {high}"
        sentences.append(
            f"Of an unlearned look-alike, it would refuse about {span}% of the photos."
        )
    return sentences


def task_in_words(task: TaskRecord) -> str:
    """Return a short phrase on what a task has changed."""
    changes = {"New classes": task.classes, **changes_by_kind(task.changes)}
    phrases = [
        f"{heading.lower()}: {list_some(names, 3)}" for heading, names in changes.items() if names
    ]
    if phrases:
        return "; ".join(phrases)
    return "a joint update" if task.kind == "joint" else "new settings"


def changes_by_kind(changes: ClassChanges) -> dict[str, list[str]]:
    """Return the affected classes, under a heading for each kind of change that has occurred."""
    by_heading = {
        "New photos of known classes": with_counts(changes.added_photos),
        "Photos that have moved to another class, from": with_counts(changes.moved_photos),
        "Deleted photos": with_counts(changes.deleted_photos),
        "Overwritten photos": with_counts(changes.replaced_photos),
        "Renamed": [f"{old} to {new}" for old, new in changes.renamed.items()],
        "Retired": changes.retired,
        "Back in use": changes.restored,
    }
    return {heading: names for heading, names in by_heading.items() if names}


def with_counts(counts: Mapping[str, int]) -> list[str]:
    """Return texts such as "bolt (12)", the highest count first."""
    return [f"{name} ({count:,})" for name, count in Counter(counts).most_common()]


def _class_count(task: TaskResult) -> int:
    return int(task.metrics.get(metric.DATA_CLASSES, 0))
