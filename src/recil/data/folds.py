"""Divides photos into folds, so that each is scored by a model that has not seen its like.

A class's sessions stay whole. A class that has too few is cut into runs of neighbouring photos,
which share more with each other than with the rest.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from recil.data.class_order import natural_sort_key
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.sessions import Session, find_sessions

FOLDS = 5
NEVER_HELD_OUT = -1
# With more of a class in one fold, the model that scores it would be unlike the deployed one.
_LARGEST_SESSION_SHARE, _LARGEST_BURST_SHARE = 2 / 3, 1 / 3


class Folds(NamedTuple):
    numbers: list[int]  # one for each photo
    one_session: list[str]  # the classes that are cut into runs


def assign_folds(
    photos: Sequence[Photo], taken_s: Mapping[str, float], bursts: Sequence[int], unit: str
) -> Folds:
    """Give each photo a fold. `bursts` has each one's burst, and `unit` is the value of --split."""
    burst_of = dict(zip(photos, range(len(photos)) if unit == "photo" else bursts, strict=True))
    shared = _numbered(find_sessions(photos, taken_s)) if unit == "session" else {}
    folds, one_session = dict[Photo, int](), []
    for name, members in by_class(photos).items():
        runs = _in_runs(members, taken_s, burst_of)
        # A session goes out for all classes at once. Its light would else point to those left in.
        own = _numbered(find_sessions(members, taken_s)) if unit == "session" else {}
        by_session = next((one for one in (shared, own) if _spreads(members, one)), None)
        for views in views_of_items(members):
            first = members[views[0]]
            folds |= {members[at]: (by_session or runs).get(first, runs[first]) for at in views}
        if len({folds[photo] for photo in members}) == 1:
            folds |= dict.fromkeys(members, NEVER_HELD_OUT)
        one_session += [] if by_session else [name]
    return Folds([folds[photo] for photo in photos], one_session)


def _numbered(sessions: Iterable[Session]) -> dict[Photo, int]:
    return {photo: number % FOLDS for number, same in enumerate(sessions) for photo in same}


def _spreads(members: Sequence[Photo], folds: Mapping[Photo, int]) -> bool:
    """Return whether the sessions' folds divide a class. Photos without a session count as one."""
    sizes = Counter(map(folds.get, members))
    return max(sizes.values()) <= _LARGEST_SESSION_SHARE * len(members)


def _in_runs(
    members: Sequence[Photo], taken_s: Mapping[str, float], burst_of: Mapping[Photo, int]
) -> dict[Photo, int]:
    """Cut one class into runs, in each of its contexts, and keep a short burst in one run."""

    def place(photo: Photo) -> tuple[object, ...]:
        time_s = taken_s.get(photo.file, math.nan)
        return 0 if math.isnan(time_s) else time_s, natural_sort_key(photo.file)

    by_context, folds = defaultdict(list), dict[Photo, int]()
    for photo in sorted(members, key=place):
        by_context[photo.context].append(photo)
    sizes, fold_of_burst = Counter(map(burst_of.get, members)), dict[int, int]()
    for offset, same in enumerate(by_context.values()):
        for index, photo in enumerate(same):
            folds[photo] = (offset + index * FOLDS // len(same)) % FOLDS
            if sizes[burst := burst_of[photo]] <= _LARGEST_BURST_SHARE * len(members):
                folds[photo] = fold_of_burst.setdefault(burst, folds[photo])
    return folds
