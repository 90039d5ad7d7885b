"""Divides photos into folds, so that each is scored by a model that has not seen its like.

A class's sessions stay whole. A class that has too few is cut into runs of neighbouring photos,
which share more with each other than with the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from recil.data.photo import Photo, by_class, views_of_items
from recil.data.sessions import Session, find_sessions, in_order_of_capture

FOLDS = 5
NEVER_HELD_OUT = -1
# With more of a class in one fold, the model that scores it would be unlike the deployed one.
_LARGEST_SESSION_SHARE, _LARGEST_BURST_SHARE = 2 / 3, 1 / 2


class Folds(NamedTuple):
    numbers: list[int]  # one for each photo
    one_session: list[str]  # the classes that are cut into runs


def assign_folds(photos: Sequence[Photo], bursts: Sequence[int], unit: str) -> Folds:
    """Give each photo a fold. `bursts` has each one's burst, and `unit` is the value of --split."""
    burst_of = dict(zip(photos, range(len(photos)) if unit == "photo" else bursts, strict=True))
    shared = _numbered(find_sessions(photos)) if unit == "session" else {}
    folds, one_session = dict[Photo, int](), []
    for name, members in by_class(photos).items():
        runs = _in_runs(members, burst_of)
        # A session goes out for all classes at once. Its light would else point to those left in.
        own = _numbered(find_sessions(members)) if unit == "session" else {}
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


def _in_runs(members: Sequence[Photo], burst_of: Mapping[Photo, int]) -> dict[Photo, int]:
    """Cut one class into runs, in each of its contexts, and keep a short burst in one run."""
    sizes, bursts = Counter(map(burst_of.get, members)), defaultdict[object, list[Photo]](list)
    for photo in in_order_of_capture(members):
        is_short = sizes[burst_of[photo]] <= _LARGEST_BURST_SHARE * len(members)
        bursts[burst_of[photo] if is_short else photo].append(photo)
    by_context, folds = defaultdict(list), dict[Photo, int]()
    for burst in bursts.values():
        by_context[burst[0].context].append(burst)
    for offset, same in enumerate(by_context.values()):
        done, total = 0, sum(map(len, same))
        for burst in same:
            middle = done + (len(burst) - 1) // 2
            folds |= dict.fromkeys(burst, (offset + middle * FOLDS // total) % FOLDS)
            done += len(burst)
    return folds
