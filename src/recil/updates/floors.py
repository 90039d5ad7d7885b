"""Holds a model against the accuracies that --min-accuracy and --min-class-accuracy ask for."""

from collections.abc import Iterator, Mapping, Sequence

from recil import metric
from recil.config.commands import UpdateSettings
from recil.errors import name_some
from recil.reports.wording import in_brief
from recil.runs.accuracy import Accuracy
from recil.runs.answers import accuracy_of_count
from recil.runs.results import Finding, TaskRecord, TaskResult

# Unless it is given, the floor for a class is this share of --min-accuracy, and at most a half.
_FLOOR_SHARE, _HIGHEST_DEFAULT_FLOOR = 2 / 3, 50


def floor_findings(
    earlier: Sequence[TaskRecord], deployed: int | None, task: TaskResult, asked: UpdateSettings
) -> list[Finding]:
    """Return the floors that a task misses. `deployed` is the number of one of the `earlier`."""
    new, before = _since_deployment([*earlier, task], deployed)
    failures = [*_overall(task, asked), *_by_class(task, new, before, asked)]
    return [Finding(code="min_accuracy", text=text) for text in failures]


def _overall(task: TaskResult, asked: UpdateSettings) -> Iterator[str]:
    if asked.min_accuracy and metric.ACCURACY_TOP1 not in task.metrics:
        yield "its accuracy is unknown, since a class has only copies of one photo"
    elif (minimum := asked.min_accuracy) and task.metrics[metric.ACCURACY_TOP1] < minimum:
        yield f"its accuracy of {in_brief(task, metric.ACCURACY_TOP1)} is below {minimum:g}%"


def _by_class(
    task: TaskResult, new: set[str], before: Mapping[str, float], asked: UpdateSettings
) -> Iterator[str]:
    floor = asked.min_class_accuracy
    if is_default := floor is None:
        floor = min(_HIGHEST_DEFAULT_FLOOR, _FLOOR_SHARE * (asked.min_accuracy or 0))
    if not floor:
        return
    if not (task.accuracy_by_class or is_default):
        yield "it was stored without the accuracy of each class"
    expected = (asked.min_accuracy or 0) if is_default else floor
    missed, lost = {}, {}
    for name, accuracy in task.accuracy_by_class.items():
        is_low = _is_plainly_below(accuracy, floor)
        if name in new and (is_low or _shows_no_learning(accuracy, expected)):
            missed[name] = accuracy
        # By default, a class that was weak under the deployed model too is no reason to keep that.
        elif is_low and not (is_default and before.get(name, floor) < floor):
            lost[name] = accuracy
    if missed:
        yield f"it has not learned {counts_in_words(missed)}"
    if lost:
        yield f"it is below {floor:.3g}% on {counts_in_words(lost)}"


def _is_plainly_below(accuracy: Accuracy, floor: float) -> bool:
    """Return whether the whole interval is below the floor. A burst excuses no class here."""
    return accuracy_of_count(accuracy.accuracy, accuracy.photos).interval[1] < floor


def _shows_no_learning(accuracy: Accuracy, expected: float) -> bool:
    """Return whether no photo is right, though the `expected` accuracy would likely give one."""
    return accuracy.accuracy == 0 and (1 - expected / 100) ** accuracy.photos <= 0.5


def _since_deployment(
    tasks: Sequence[TaskResult], deployed: int | None
) -> tuple[set[str], dict[str, float]]:
    """Return the classes that the deployed model lacks, and its accuracy on the others."""
    new, before = set[str](), dict[str, float]()
    for number, one in enumerate(tasks):
        renamed = one.changes.renamed
        new = {renamed.get(name, name) for name in new} | {*one.classes, *one.changes.restored}
        before = {renamed.get(name, name): value for name, value in before.items()}
        if number == deployed:
            new, before = set(), {name: own.accuracy for name, own in one.accuracy_by_class.items()}
    return new, before


def counts_in_words(classes: Mapping[str, Accuracy]) -> str:
    counts = [
        f"{name} ({round(one.accuracy * one.photos / 100)} of {one.photos} right)"
        for name, one in classes.items()
    ]
    return name_some(counts, most=10)
