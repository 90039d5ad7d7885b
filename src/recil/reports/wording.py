"""States a task's accuracy with its evidence, and with any reason to think that it is too high."""

from collections import Counter
from collections.abc import Mapping

from recil import metric
from recil.data.sessions import HOW_TO_GET_A_REAL_FIGURE, one_session_cause
from recil.errors import name_some
from recil.runs.error_threshold import describe_error_thresholds
from recil.runs.results import ClassChanges, TaskRecord, TaskResult
from recil.units import counted, percent


def leading_key(task: TaskResult) -> str:
    """Return the key of the task's most trustworthy accuracy: the test's, if it has one."""
    keys = (metric.ACCURACY_TEST, metric.ACCURACY_TOP1, metric.ACCURACY_PARTIAL)
    return next(key for key in keys if key in task.metrics)


def photo_noun(key: str, task: TaskResult | None = None) -> str:
    if key == metric.ACCURACY_TEST:
        return "test photo"
    return "cross-validated photo" if task and task.is_cross_validated else "validation photo"


def why_too_high(task: TaskResult, key: str) -> str | None:
    """Return a clause that says why an accuracy may be too high, or None if there is no reason."""
    if key == metric.ACCURACY_TEST:
        seen = task.seen_test_photos
        return f"the model has seen {seen:,} of the test photos before" if seen else None
    accuracy, tested = task.metrics.get(key, 100), task.metrics.get(metric.ACCURACY_TEST, -1)
    if not task.one_session_classes or (tested >= accuracy and not task.seen_test_photos):
        return None
    return one_session_cause(task.one_session_classes, int(task.metrics[metric.DATA_CLASSES]))


def optimism_warning(task: TaskResult, key: str) -> str | None:
    """Return sentences that say why an accuracy may be too high, if it may, with the remedy."""
    if not (cause := why_too_high(task, key)):
        return None
    is_test = key == metric.ACCURACY_TEST
    remedy = "Take those out of the test folder." if is_test else HOW_TO_GET_A_REAL_FIGURE
    return f"The accuracy may be too high, since {cause}. {remedy}"


def in_brief(task: TaskResult, key: str) -> str:
    """Return an accuracy as "71.2% (66.1–75.9%, 320 photos)", and say if it may be too high."""
    accuracy = task.accuracy(key)
    text = accuracy.brief() if accuracy else percent(task.metrics[key])
    return f"{text}, maybe too high" if why_too_high(task, key) else text


def refusal_in_words(task: TaskResult, is_on_validation: bool) -> list[str]:
    """Return sentences about what the model calls unknown, if it has that answer."""
    metrics = task.metrics
    if metric.UNKNOWN_KNOWN_REFUSED not in metrics:
        return []
    photo = photo_noun(metric.ACCURACY_TOP1, task) if is_on_validation else "threshold photo"
    refused = percent(metrics[metric.UNKNOWN_KNOWN_REFUSED])
    text = f"It answers `unknown` for {refused} of the {photo}s"
    if (tested := metrics.get(metric.UNKNOWN_TEST_REFUSED)) is not None:
        text += f" and {percent(tested)} of the test photos"
    sentences = [f"{text}."]
    if metric.UNKNOWN_LOOKALIKES_LOW in metrics:
        low, high = metrics[metric.UNKNOWN_LOOKALIKES_LOW], metrics[metric.UNKNOWN_LOOKALIKES_HIGH]
        span = " to ".join(dict.fromkeys((f"{low:.0f}", f"{high:.0f}")))
        sentences.append(
            f"Of an unlearned look-alike, it would refuse about {span}% of the photos."
        )
    return sentences


def headline(task: TaskResult) -> list[str]:
    """Return the sentences that say how good a task's model is."""
    key, classes = leading_key(task), int(task.metrics[metric.DATA_CLASSES])
    accuracy = task.accuracy(key)
    figure = accuracy.in_words(photo_noun(key, task)) if accuracy else percent(task.metrics[key])
    sentences = [
        f"The model knows {counted(classes, 'class', 'classes')}, and is right on {figure}."
    ]
    if warning := optimism_warning(task, key):
        sentences[0] += f" {warning}"
    return [
        *describe_error_thresholds(task.promises),
        *sentences,
        *filter(None, [coverage_warning(task, key)]),
    ]


def coverage_warning(task: TaskResult, key: str) -> str | None:
    by_class = (
        task.test_accuracy_by_class if key == metric.ACCURACY_TEST else task.accuracy_by_class
    )
    if not 0 < len(by_class) < (classes := int(task.metrics[metric.DATA_CLASSES])):
        return None
    return f"The {photo_noun(key, task)}s cover only {len(by_class):,} of the {classes:,} classes."


def changes_by_kind(changes: ClassChanges) -> dict[str, list[str]]:
    kinds = {
        "New photos of known classes": with_counts(changes.added_photos),
        "Photos that have moved to another class, from": with_counts(changes.moved_photos),
        "Deleted photos": with_counts(changes.deleted_photos),
        "Overwritten photos": with_counts(changes.replaced_photos),
        "Renamed": [f"{old} to {name}" for old, name in changes.renamed.items()],
        "Retired": changes.retired,
        "Back in use": changes.restored,
    }
    return {heading: names for heading, names in kinds.items() if names}


def task_in_words(task: TaskRecord) -> str:
    kinds = ({"New classes": task.classes} if task.classes else {}) | changes_by_kind(task.changes)
    parts = [f"{heading.lower()}: {name_some(names, 3)}" for heading, names in kinds.items()]
    return "; ".join(parts) or ("a joint update" if task.kind == "joint" else "new settings")


def with_counts(counts: Mapping[str, int]) -> list[str]:
    return [f"{name} ({count:,})" for name, count in Counter(counts).most_common()]
