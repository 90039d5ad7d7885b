"""Divides photos into folds for cross-validation, so that similar photos share their fold.

A class's sessions stay whole. A class that has too few sessions is cut into blocks of consecutive
photos, which share more with each other than with the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recil.data.photo import Photo, by_class, views_of_items
from recil.data.sessions import find_sessions, in_order_of_capture

FOLDS = 5
NEVER_HELD_OUT = -1
# With more of a class in one fold, the model that scores it would be unlike the deployed one.
_LARGEST_SESSION_SHARE = 2 / 3
_LARGEST_BURST_SHARE = 1 / 2


class Folds(NamedTuple):
    numbers: list[int]  # one for each photo
    one_session: list[str]  # the classes that are cut into blocks, for lack of sessions


def assign_folds(photos: Sequence[Photo], bursts: Sequence[int], unit: str) -> Folds:
    """Give each photo a fold. `bursts` has each one's burst, and `unit` is the value of --split."""
    if unit == "photo":
        bursts = range(len(photos))
    burst_of = dict(zip(photos, bursts, strict=True))
    shared_folds = _folds_by_session(photos) if unit == "session" else {}

    fold_of: dict[Photo, int] = {}
    one_session = []
    for name, members in by_class(photos).items():
        session_folds = _usable_session_folds(members, shared_folds) if unit == "session" else {}
        if not session_folds:
            one_session.append(name)
        fold_of |= _folds_of_class(members, session_folds, _folds_by_block(members, burst_of))
    return Folds([fold_of[photo] for photo in photos], one_session)


def _folds_of_class(
    members: Sequence[Photo], session_folds: Mapping[Photo, int], block_folds: Mapping[Photo, int]
) -> dict[Photo, int]:
    """Give all views of an item the fold of the first: its session's, or else its block's."""
    fold_of = {}
    for views in views_of_items(members):
        first_view = members[views[0]]
        fold = session_folds.get(first_view, block_folds[first_view])
        for index in views:
            fold_of[members[index]] = fold
    if len(set(fold_of.values())) == 1:  # holding out that fold would leave nothing to learn from
        return dict.fromkeys(members, NEVER_HELD_OUT)
    return fold_of


def _folds_by_session(photos: Sequence[Photo]) -> dict[Photo, int]:
    sessions = find_sessions(photos)
    return {photo: number % FOLDS for number, session in enumerate(sessions) for photo in session}


def _usable_session_folds(
    members: Sequence[Photo], shared_folds: Mapping[Photo, int]
) -> Mapping[Photo, int]:
    """Return folds by session that divide a class well, or none.

    The folds that all classes share come first. If a session were held out for only some classes,
    its light would point to the others.
    """
    if _divides_well(members, shared_folds):
        return shared_folds
    class_folds = _folds_by_session(members)
    return class_folds if _divides_well(members, class_folds) else {}


def _divides_well(members: Sequence[Photo], fold_of: Mapping[Photo, int]) -> bool:
    """Return whether no fold has too much of a class. Photos without a fold count as one fold."""
    sizes = Counter(fold_of.get(photo) for photo in members)
    return max(sizes.values()) <= _LARGEST_SESSION_SHARE * len(members)


def _folds_by_block(members: Sequence[Photo], burst_of: Mapping[Photo, int]) -> dict[Photo, int]:
    """Cut each context of a class into blocks of consecutive photos, keeping short bursts whole."""
    by_context = defaultdict(list)
    for burst in _short_bursts(members, burst_of):
        by_context[burst[0].context].append(burst)

    fold_of: dict[Photo, int] = {}
    for first_fold, bursts in enumerate(by_context.values()):
        photo_count = sum(len(burst) for burst in bursts)
        start = 0
        for burst in bursts:
            middle = start + (len(burst) - 1) // 2
            block = middle * FOLDS // photo_count
            fold_of |= dict.fromkeys(burst, (first_fold + block) % FOLDS)
            start += len(burst)
    return fold_of


def _short_bursts(members: Sequence[Photo], burst_of: Mapping[Photo, int]) -> list[list[Photo]]:
    """Return a class's bursts in the order of capture, with long ones broken into single photos."""
    sizes = Counter(burst_of[photo] for photo in members)
    bursts: dict[int | Photo, list[Photo]] = defaultdict(list)
    for photo in in_order_of_capture(members):
        is_short = sizes[burst_of[photo]] <= _LARGEST_BURST_SHARE * len(members)
        key = burst_of[photo] if is_short else photo
        bursts[key].append(photo)
    return list(bursts.values())
