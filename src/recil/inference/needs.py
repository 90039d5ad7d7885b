"""Says which photos to take next, from the mistakes that each class has."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from recil.data.audit import FEWEST_TO_LEARN
from recil.data.photo import Photo
from recil.errors import name_some
from recil.runs.answers import Answer, accuracy_by_class
from recil.runs.results import Need

_ENOUGH_PERCENT = 95
# A class is weaker in one context, or on a new series, if it loses this many points there.
_CONTEXT_POINTS, _SESSION_POINTS = 20, 10


def find_needs(
    answers: Sequence[Answer], photos: Sequence[Photo], accuracy_left_out: Mapping[str, float]
) -> dict[str, Need]:
    """Return what each class needs, the weakest first. `photos` are all of theirs.

    `accuracy_left_out` is each class's accuracy while the model knows a photo's own series.
    """
    counts, context_of = (
        Counter(one.class_name for one in photos),
        {one.file: one.context for one in photos},
    )
    has = {(one.class_name, one.context) for one in photos}
    contexts, by_truth = sorted({*filter(None, context_of.values())}), defaultdict(list)
    for one in answers:
        by_truth[one.truth].append(one)

    def need_of(name: str, accuracy: float) -> Need | None:
        if counts[name] < FEWEST_TO_LEARN:
            return Need(code="more", text=f"in more poses, since it has only {counts[name]} photos")
        if name not in by_truth:
            return Need(code="more", text="in more poses, since no photo of it could be checked")
        if lacking := [one for one in contexts if (name, one) not in has]:
            return Need(code="context", text=f"in {name_some(lacking, 3)}, where it has no photo")
        if accuracy >= _ENOUGH_PERCENT:
            return None
        hits = defaultdict(list)
        for one in by_truth[name]:
            hits[context_of.get(one.file)].append(100 * one.is_right)
        worst = min(hits, key=lambda context: fmean(hits[context]))
        if worst and (there := fmean(hits[worst])) <= accuracy - _CONTEXT_POINTS:
            return Need(code="context", text=f"in {worst}, where only {there:.0f}% are right")
        if accuracy_left_out.get(name, 0) >= accuracy + _SESSION_POINTS:
            text = "on another day and in other poses, since new series of it are often missed"
            return Need(code="session", text=text)
        wrong = Counter(one.answer for one in by_truth[name] if not one.is_right)
        return Need(
            code="views", text=f"from the sides that tell it from {wrong.most_common(1)[0][0]}"
        )

    accuracies = dict.fromkeys(counts, 0.0)
    accuracies |= {name: one.accuracy for name, one in accuracy_by_class(answers).items()}
    needs = {
        name: need_of(name, accuracies[name])
        for name in sorted(accuracies, key=accuracies.__getitem__)
    }
    return {name: need for name, need in needs.items() if need}
