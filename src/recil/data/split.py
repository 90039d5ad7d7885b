"""Splits photos into training and validation, stratified by class and context.

A session or a burst (near-identical shots of one class) goes whole into one split.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from recil.data.bursts import stored_bursts
from recil.data.decoding import Framing
from recil.data.layout import as_text
from recil.data.likeness import thumbnail_framing
from recil.data.photo import Photo, by_class, views_of_items, with_items_whole
from recil.data.pixel_store import PixelStore, Stored, open_store, rows_of, with_digests
from recil.data.sessions import Session, find_sessions
from recil.data.source import Source
from recil.logs import reporting_progress
from recil.units import counted

# Held-out sessions must have this share of the photos, or at least this many, to be worth judging.
_LEAST_SESSION_SHARE, _ENOUGH_SESSION_PHOTOS = 0.1, 10
# They may have at most this multiple of the share that is to be held out.
_LARGEST_EXCESS = 3

Burst = list[Photo]


class Division(NamedTuple):
    photos: list[Photo]  # each with its split
    how: str  # a phrase for the user
    one_session: list[str]  # classes that are validated on the session that they are trained on
    one_burst: list[str]  # of those, the classes whose only burst had to be divided


def assign_splits(
    photos: list[Photo], source: Source, framing: Framing, unit: str, share: float = 0.2
) -> Division:
    """Give each photo a split, unless the data has its own. `share` of each class is held out."""
    if not photos or photos[0].split:
        return Division(photos, "its own split", [], [])
    if not share:
        return Division([replace(one, split="train") for one in photos], "cross-validated", [], [])
    members = by_class(photos)
    held_out = _sessions_to_hold_out(members, source, framing, share) if unit == "session" else {}
    others = [photo for photo in photos if photo.class_name not in held_out]
    items = [[others[at] for at in views] for views in views_of_items(others) if len(views) > 1]
    bursts = items if unit == "photo" else group_into_bursts(others, source, framing)
    validation = {
        photo.file for photo in split_photos(others, bursts, share) if photo.split == "val"
    }
    validation.update(photo.file for chosen in held_out.values() for photo in chosen)

    ways = []
    if held_out:
        ways.append(f"whole sessions held out of {counted(len(held_out), 'class', 'classes')}")
    if others:
        kept = f", keeping {sum(len(burst) > 1 for burst in bursts):,} bursts whole"
        rest, ratio = "the rest " if held_out else "", f"{100 - 100 * share:g}/{100 * share:g}"
        ways.append(f"{rest}split {ratio}{'' if unit == 'photo' else kept}")
    counts = Counter(burst[0].class_name for burst in bursts)
    return Division(
        with_items_whole(
            [replace(one, split="val" if one.file in validation else "train") for one in photos]
        ),
        "; ".join(ways),
        [] if source.synthetic else [name for name in members if name not in held_out],
        [name for name in counts if counts[name] == 1 and unit != "photo"],
    )


def split_photos(
    photos: list[Photo], bursts: Iterable[Burst] = (), share: float = 0.2
) -> list[Photo]:
    """Assign each photo to training or validation. A class's split depends on its files alone."""
    burst_of = {photo: burst for burst in bursts for photo in burst}
    validation: set[Photo] = set()
    for members in by_class(photos).values():
        groups = [burst_of.get(photo, [photo]) for photo in members]
        distinct = list({group[0]: group for group in groups}.values())
        if len(distinct) == 1:
            distinct = [[photo] for photo in members]
        validation.update(photo for group in _held_out(distinct, share) for photo in group)
    return [replace(photo, split="val" if photo in validation else "train") for photo in photos]


def group_into_bursts(photos: list[Photo], source: Source, framing: Framing) -> list[Burst]:
    """Group photos into bursts. A lone photo is a burst of one; an unreadable photo is left out."""
    store, stored = _thumbnails(photos, source, framing)
    readable = [photo for photo in photos if photo.file in stored]
    numbers, _ = stored_bursts(with_digests(readable, stored), store, rows_of(stored))
    bursts = defaultdict(list)
    for photo, number in zip(readable, numbers, strict=True):
        bursts[number].append(photo)
    return list(bursts.values())


def _thumbnails(
    photos: list[Photo], source: Source, framing: Framing
) -> tuple[PixelStore, dict[str, Stored]]:
    store = open_store(thumbnail_framing(framing))
    with reporting_progress("Looking for sessions and bursts", len(photos)) as progress:
        return store, store.add(source, [photo.file for photo in photos], progress.advance)[0]


def _sessions_to_hold_out(
    members: Mapping[str, list[Photo]], source: Source, framing: Framing, share: float
) -> dict[str, list[Photo]]:
    """Return the validation photos of each class that has sessions to spare in all its contexts.

    Contexts are often shot in turn, so holding out a class's last session could remove a context.
    """
    stored = _thumbnails([photo for own in members.values() for photo in own], source, framing)[1]
    held_out = {}
    for name, photos in members.items():
        by_context = defaultdict(list)
        for photo in with_digests(photos, stored):
            by_context[photo.context].append(photo)
        chosen = [_latest(find_sessions(same), len(same), share) for same in by_context.values()]
        if chosen and all(chosen):
            held_out[name] = [photo for some in chosen for photo in some]
    return held_out


def _latest(sessions: list[Session], photo_count: int, share: float) -> list[Photo]:
    """Return the photos of the latest sessions that make up about `share`, or none if none can."""
    if len(sessions) < 2:
        return []
    wanted = share * photo_count
    enough = min(_LEAST_SESSION_SHARE * photo_count, _ENOUGH_SESSION_PHOTOS)
    most = round(_LARGEST_EXCESS * share, 9) * sum(map(len, sessions))
    chosen: list[Photo] = []
    for session in reversed(sessions):
        size = len(chosen) + len(session)
        if len(chosen) >= enough and size - wanted >= wanted - len(chosen):
            break
        if size <= most:
            chosen += session
    return chosen if len(chosen) >= enough else []


def _held_out(groups: list[Burst], share: float) -> list[Burst]:
    count = min(max(1, round(len(groups) * share)), len(groups) - 1)
    # Holding out a group of over twice the validation share would leave too little to train on.
    most_photos = max(2 * share * sum(map(len, groups)), min(map(len, groups)))
    # Evenly spaced picks from a list in context order give each context its share, ± 1 group.
    ordered = sorted(
        (group for group in groups if len(group) <= most_photos),
        key=lambda group: min((one.context or "", _shuffle_key(one), one.file) for one in group),
    )
    return [ordered[int((pick + 0.5) * len(ordered) / count)] for pick in range(count)]


def _shuffle_key(photo: Photo) -> bytes:
    name = f"{photo.class_name}/{PurePosixPath(photo.original_name or as_text(photo.file)).stem}"
    return hashlib.sha256(name.encode()).digest()
