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

VALIDATION = "validation"
TEST = "test"

SCORE_DIGITS = 4


class Answer(NamedTuple):
    """What a model said of one labelled photo, or of several views of one item."""

    file: str
    truth: str  # the photo's class
    answer: str  # the class with the highest score
    score: float
    burst: int  # the same number for all photos in a group of near-duplicates
    digest: str | None  # of the photo's pixels
    is_unknown: bool = False  # whether the model refuses the photo, in spite of its `answer`
    views: int = 1

    @property
    def is_right(self) -> bool:
        return self.answer == self.truth


def accuracy_of_hits(hits: Sequence[bool], bursts: ArrayLike) -> Accuracy:
    """Return the share of true `hits`, with an interval that allows for each photo's burst."""
    low, high = share_interval(hits, bursts)
    return Accuracy(
        accuracy=100 * sum(hits) / len(hits), photos=len(hits), interval=(100 * low, 100 * high)
    )


def accuracy_of_count(percent: float, photos: int) -> Accuracy:
    """Return the evidence for an accuracy whose answers are unknown, as if there were no bursts."""
    right_photos = round(percent * photos / 100)
    hits = [index < right_photos for index in range(photos)]
    interval = accuracy_of_hits(hits, bursts=range(photos)).interval
    return Accuracy(accuracy=percent, photos=photos, interval=interval)


def accuracy_of(answers: Sequence[Answer]) -> Accuracy:
    hits = [answer.is_right for answer in answers]
    bursts = [answer.burst for answer in answers]
    return accuracy_of_hits(hits, bursts)


def answers_by_class(answers: Sequence[Answer]) -> dict[str, list[Answer]]:
    """Group the answers by their photos' true classes."""
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.truth].append(answer)
    return dict(groups)


def accuracy_by_class(answers: Sequence[Answer]) -> dict[str, Accuracy]:
    return {name: accuracy_of(group) for name, group in answers_by_class(answers).items()}


def worst_first(by_class: Mapping[str, Accuracy]) -> dict[str, Accuracy]:
    """Sort classes by their accuracy. Of equals, the less certain comes first."""
    names = sorted(by_class, key=lambda name: (by_class[name].accuracy, by_class[name].interval[0]))
    return {name: by_class[name] for name in names}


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
