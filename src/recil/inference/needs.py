"""Says which photos to take next, from the mistakes that each class has."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mode

from recil.data.audit import MIN_TRAINING_PHOTOS
from recil.data.photo import Photo, by_class
from recil.errors import list_some
from recil.runs.answers import Answer, answers_by_class
from recil.runs.results import Need

_ENOUGH_ACCURACY_PERCENT = 95
# The accuracy that a class must lose in one context, or on a new series, to count as weak there.
_CONTEXT_LOSS_POINTS = 20
_SERIES_LOSS_POINTS = 10


def find_needs(
    answers: Sequence[Answer], photos: Sequence[Photo], accuracy_left_out: Mapping[str, float]
) -> dict[str, Need]:
    """Return the need of each class that has one, the least accurate class first.

    Args:
        answers: The model's answers for the validation photos.
        photos: All photos of the classes, for training and for validation.
        accuracy_left_out: Each class's accuracy in percent if only the scored photo is left out of
            training, and not its whole series.
    """
    photos_by_class = by_class(photos)
    class_answers = answers_by_class(answers)
    context_by_file = {photo.file: photo.context for photo in photos}
    contexts = {context for context in context_by_file.values() if context}

    accuracies = dict.fromkeys((photo.class_name for photo in photos), 0.0)
    accuracies |= {name: _percent_right(group) for name, group in class_answers.items()}

    needs = {}
    for name in sorted(accuracies, key=lambda name: accuracies[name]):
        validated = class_answers.get(name, [])
        need = _need_from_coverage(photos_by_class.get(name, []), bool(validated), contexts)
        if need is None:
            need = _need_from_mistakes(validated, context_by_file, accuracy_left_out.get(name, 0))
        if need is not None:
            needs[name] = need
    return needs


def _need_from_coverage(
    photos: Sequence[Photo], is_validated: bool, contexts: set[str]
) -> Need | None:
    """Return what one class lacks, however accurate it is."""
    if len(photos) < MIN_TRAINING_PHOTOS:
        return Need(code="more", text=f"in more poses, since it has only {len(photos)} photos")
    if not is_validated:
        return Need(code="more", text="in more poses, since no photo of it could be checked")
    if lacking := sorted(contexts.difference(photo.context for photo in photos)):
        return Need(code="context", text=f"in {list_some(lacking, 3)}, where it has no photo")
    return None


def _need_from_mistakes(
    answers: Sequence[Answer], context_by_file: Mapping[str, str | None], accuracy_left_out: float
) -> Need | None:
    """Return the photos that would remove most of one class's mistakes, unless it makes few."""
    accuracy = _percent_right(answers)
    if accuracy >= _ENOUGH_ACCURACY_PERCENT:
        return None

    by_context = defaultdict(list)
    for answer in answers:
        by_context[context_by_file.get(answer.file)].append(answer)
    worst_context = min(by_context, key=lambda context: _percent_right(by_context[context]))
    worst_accuracy = _percent_right(by_context[worst_context])
    if worst_context and worst_accuracy <= accuracy - _CONTEXT_LOSS_POINTS:
        text = f"in {worst_context}, where only {worst_accuracy:.0f}% are right"
        return Need(code="context", text=text)

    if accuracy_left_out >= accuracy + _SERIES_LOSS_POINTS:
        text = "on another day and in other poses, since new series of it are often missed"
        return Need(code="session", text=text)

    commonest_mistake = mode(answer.answer for answer in answers if not answer.is_right)
    return Need(code="views", text=f"from the sides that tell it from {commonest_mistake}")


def _percent_right(answers: Sequence[Answer]) -> float:
    return 100 * sum(answer.is_right for answer in answers) / len(answers)
