"""A model's answer for each photo, and the accuracies that follow from them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike

from recil.files import write_file
from recil.runs.accuracy import Accuracy
from recil.runs.uncertainty import share_interval

VALIDATION, TEST = "validation", "test"
SCORE_DIGITS = 4


class Answer(NamedTuple):
    """What a model said of one photo. Photos of one burst share their `burst` number."""

    file: str
    truth: str
    answer: str
    score: float
    burst: int
    digest: str | None  # of the photo's pixels
    is_unknown: bool = False  # whether the model refuses the photo, in spite of its `answer`
    views: int = 1

    @property
    def is_right(self) -> bool:
        return self.answer == self.truth


def accuracy_of_hits(hits: Sequence[bool], bursts: ArrayLike) -> Accuracy:
    low, high = share_interval(hits, bursts)
    return Accuracy(
        accuracy=100 * sum(hits) / len(hits), photos=len(hits), interval=(100 * low, 100 * high)
    )


def accuracy_of_count(percent: float, photos: int) -> Accuracy:
    """Return the evidence for an accuracy whose answers are unknown, as if there were no bursts."""
    right = round(percent * photos / 100)
    interval = accuracy_of_hits([index < right for index in range(photos)], range(photos)).interval
    return Accuracy(accuracy=percent, photos=photos, interval=interval)


def accuracy_of(answers: Sequence[Answer]) -> Accuracy:
    return accuracy_of_hits([one.is_right for one in answers], [one.burst for one in answers])


def accuracy_by_class(answers: Sequence[Answer]) -> dict[str, Accuracy]:
    members = defaultdict(list)
    for one in answers:
        members[one.truth].append(one)
    return {name: accuracy_of(same) for name, same in members.items()}


def worst_first(by_class: Mapping[str, Accuracy]) -> dict[str, Accuracy]:
    """Sort classes by their accuracy. Of equals, the less certain comes first."""
    return dict(sorted(by_class.items(), key=lambda one: (one[1].accuracy, one[1].interval[0])))


def save_answers(path: Path, answers: Mapping[str, Sequence[Answer]]) -> None:
    """Write the answers of one task, which are keyed by `VALIDATION` and `TEST`."""
    write_file(path, json.dumps({"columns": Answer._fields, **answers}).encode())


def load_answers(path: Path, photos: str) -> list[Answer]:
    """Return a task's answers on the `VALIDATION` or `TEST` photos, or none if it stored none."""
    try:
        rows = json.loads(path.read_bytes()).get(photos, [])
        return [Answer(*row[: len(Answer._fields)]) for row in rows]
    except (OSError, ValueError):
        return []
