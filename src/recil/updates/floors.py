"""Checks a model against the floors that --min-accuracy and --min-class-accuracy set."""

from collections.abc import Collection, Mapping, Sequence

from recil import metric
from recil.config.commands import UpdateSettings
from recil.reports.update_messages import right_answers_in_words
from recil.reports.wording import in_brief
from recil.runs.accuracy import Accuracy
from recil.runs.answers import accuracy_of_count
from recil.runs.results import Finding, TaskRecord, TaskResult

# Unless it is given, the floor for a class is this share of --min-accuracy, up to a maximum.
_DEFAULT_FLOOR_SHARE = 2 / 3
_MAX_DEFAULT_FLOOR_PERCENT = 50


def floor_findings(
    earlier: Sequence[TaskRecord], deployed: int | None, task: TaskResult, asked: UpdateSettings
) -> list[Finding]:
    """Return the floors that a task misses. `deployed` is the number of one of the `earlier`."""
    new_classes, accuracy_before = _since_deployment([*earlier, task], deployed)
    failures = _overall_failures(task, asked.min_accuracy)
    failures += _class_failures(task.accuracy_by_class, new_classes, accuracy_before, asked)
    return [Finding(code="min_accuracy", text=text) for text in failures]


def _overall_failures(task: TaskResult, min_accuracy: float | None) -> list[str]:
    if not min_accuracy:
        return []
    if metric.ACCURACY_TOP1 not in task.metrics:
        return ["its accuracy is unknown, since a class has only copies of one photo"]
    if task.metrics[metric.ACCURACY_TOP1] < min_accuracy:
        accuracy = in_brief(task, metric.ACCURACY_TOP1)
        return [f"its accuracy of {accuracy} is below {min_accuracy:g}%"]
    return []


def _class_failures(
    accuracy_by_class: Mapping[str, Accuracy],
    new_classes: Collection[str],
    accuracy_before: Mapping[str, float],
    asked: UpdateSettings,
) -> list[str]:
    is_floor_given = asked.min_class_accuracy is not None
    if asked.min_class_accuracy is None:
        expected = asked.min_accuracy or 0
        floor = min(_MAX_DEFAULT_FLOOR_PERCENT, _DEFAULT_FLOOR_SHARE * expected)
    else:
        expected = asked.min_class_accuracy
        floor = expected
    if not floor:
        return []
    if is_floor_given and not accuracy_by_class:
        return ["it was stored without the accuracy of each class"]

    unlearned = {}
    below_floor = {}
    for name, accuracy in accuracy_by_class.items():
        is_low = _is_clearly_below(accuracy, floor)
        # By default, a class that was weak under the deployed model too is no reason to keep that.
        is_excused = not is_floor_given and accuracy_before.get(name, floor) < floor
        if name in new_classes and (is_low or _shows_no_learning(accuracy, expected)):
            unlearned[name] = accuracy
        elif is_low and not is_excused:
            below_floor[name] = accuracy

    failures = []
    if unlearned:
        failures.append(f"it has not learned {right_answers_in_words(unlearned)}")
    if below_floor:
        failures.append(f"it is below {floor:.3g}% on {right_answers_in_words(below_floor)}")
    return failures


def _is_clearly_below(accuracy: Accuracy, floor: float) -> bool:
    """Return whether the whole 95% interval is below the floor.

    The interval ignores bursts, since they would widen it and so excuse the class.
    """
    _, upper_end = accuracy_of_count(accuracy.accuracy, accuracy.photos).interval
    return upper_end < floor


def _shows_no_learning(accuracy: Accuracy, expected: float) -> bool:
    """Return whether no photo is right, though the `expected` accuracy would likely give one."""
    chance_of_none_right = (1 - expected / 100) ** accuracy.photos
    return accuracy.accuracy == 0 and chance_of_none_right <= 0.5


def _since_deployment(
    tasks: Sequence[TaskResult], deployed: int | None
) -> tuple[set[str], dict[str, float]]:
    """Return the classes that the deployed model lacks, and its accuracy on the others.

    Both use the names that the classes have in the last task.
    """
    new_classes: set[str] = set()
    accuracies: dict[str, float] = {}
    for number, task in enumerate(tasks):
        if number == deployed:
            new_classes = set()
            accuracies = {name: value.accuracy for name, value in task.accuracy_by_class.items()}
            continue
        renamed = task.changes.renamed
        new_classes = {renamed.get(name, name) for name in new_classes}
        new_classes.update(task.classes, task.changes.restored)
        accuracies = {renamed.get(name, name): value for name, value in accuracies.items()}
    return new_classes, accuracies
