"""Splits photos into training and validation, stratified by class and context.

A session or a burst (near-duplicate shots of one class) goes whole into one split.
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
from recil.data.near_duplicates import thumbnail_framing
from recil.data.photo import Photo, by_class, keep_items_together, views_of_items
from recil.data.pixel_store import PixelStore, StoredPhoto, open_store, rows_of, with_digests
from recil.data.sessions import Session, find_sessions
from recil.data.source import Source
from recil.logs import reporting_progress
from recil.units import counted

# Held-out sessions must have this share of the photos, or at least this many, to be worth judging.
_LEAST_SESSION_SHARE = 0.1
_ENOUGH_SESSION_PHOTOS = 10
# They may have at most this multiple of the share that is to be held out.
_LARGEST_EXCESS = 3

Burst = list[Photo]


class SplitResult(NamedTuple):
    photos: list[Photo]  # each with its split
    how: str  # a phrase for the user
    one_session: list[str]  # classes that are validated on the session that they are trained on
    one_burst: list[str]  # of those, the classes whose only burst had to be divided


def assign_splits(
    photos: list[Photo], source: Source, framing: Framing, unit: str, share: float = 0.2
) -> SplitResult:
    """Give each photo a split, unless the data has its own.

    Args:
        photos: The photos of all classes.
        source: Where they are read from, to find sessions and bursts.
        framing: How they are decoded.
        unit: What stays on one side, as --split says: `session`, `group` (a burst) or `photo`.
        share: How much of each class is held out. With 0, the run is cross-validated.
    """
    if not photos or photos[0].split:
        return SplitResult(photos, "its own split", one_session=[], one_burst=[])
    if not share:
        training = [replace(photo, split="train") for photo in photos]
        return SplitResult(training, "cross-validated", one_session=[], one_burst=[])

    members = by_class(photos)
    held_out = _sessions_to_hold_out(members, source, framing, share) if unit == "session" else {}
    validation = {photo.file for session_photos in held_out.values() for photo in session_photos}

    rest = [photo for photo in photos if photo.class_name not in held_out]
    if unit == "photo":
        bursts = _items_with_several_views(rest)
        one_burst = []
    else:
        bursts = group_into_bursts(rest, source, framing)
        burst_counts = Counter(burst[0].class_name for burst in bursts)
        one_burst = [name for name, count in burst_counts.items() if count == 1]
    for photo in split_photos(rest, bursts, share):
        if photo.split == "val":
            validation.add(photo.file)

    assigned = [
        replace(photo, split="val" if photo.file in validation else "train") for photo in photos
    ]
    one_session = [] if source.synthetic else [name for name in members if name not in held_out]
    how = _describe(len(held_out), bool(rest), bursts, unit, share)
    return SplitResult(keep_items_together(assigned), how, one_session, one_burst)


def split_photos(
    photos: list[Photo], bursts: Iterable[Burst] = (), share: float = 0.2
) -> list[Photo]:
    """Assign each photo to training or validation. A class's split depends on its files alone."""
    burst_of = {photo: burst for burst in bursts for photo in burst}
    validation: set[Photo] = set()
    for members in by_class(photos).values():
        by_first_photo = {}
        for photo in members:
            burst = burst_of.get(photo, [photo])
            by_first_photo[burst[0]] = burst
        class_bursts = list(by_first_photo.values())
        if len(class_bursts) == 1:  # it has to be divided, or nothing could be held out
            class_bursts = [[photo] for photo in members]
        for burst in _bursts_to_hold_out(class_bursts, share):
            validation.update(burst)
    return [replace(photo, split="val" if photo in validation else "train") for photo in photos]


def group_into_bursts(photos: list[Photo], source: Source, framing: Framing) -> list[Burst]:
    """Group photos into bursts. A lone photo is a burst of one; an unreadable photo is left out."""
    store, stored = _decode_thumbnails(photos, source, framing)
    readable = [photo for photo in photos if photo.file in stored]
    numbers = stored_bursts(with_digests(readable, stored), store, rows_of(stored)).numbers
    bursts = defaultdict(list)
    for photo, number in zip(readable, numbers, strict=True):
        bursts[number].append(photo)
    return list(bursts.values())


def _items_with_several_views(photos: list[Photo]) -> list[Burst]:
    items = []
    for views in views_of_items(photos):
        if len(views) > 1:
            items.append([photos[index] for index in views])
    return items


def _describe(
    classes_by_session: int, has_other_classes: bool, bursts: list[Burst], unit: str, share: float
) -> str:
    phrases = []
    if classes_by_session:
        classes = counted(classes_by_session, "class", "classes")
        phrases.append(f"whole sessions held out of {classes}")
    if has_other_classes:
        phrase = f"split {100 - 100 * share:g}/{100 * share:g}"
        if classes_by_session:
            phrase = f"the rest {phrase}"
        if unit != "photo":
            burst_count = sum(len(burst) > 1 for burst in bursts)
            phrase += f", keeping {burst_count:,} bursts whole"
        phrases.append(phrase)
    return "; ".join(phrases)


def _decode_thumbnails(
    photos: list[Photo], source: Source, framing: Framing
) -> tuple[PixelStore, dict[str, StoredPhoto]]:
    store = open_store(thumbnail_framing(framing))
    with reporting_progress("Looking for sessions and bursts", len(photos)) as progress:
        stored, _ = store.add(source, [photo.file for photo in photos], progress.advance)
    return store, stored


def _sessions_to_hold_out(
    members: Mapping[str, list[Photo]], source: Source, framing: Framing, share: float
) -> dict[str, list[Photo]]:
    """Return the validation photos of each class that has sessions to spare in all its contexts.

    Contexts are often shot in turn, so holding out a class's last session could remove a context.
    """
    all_photos = [photo for photos in members.values() for photo in photos]
    _, stored = _decode_thumbnails(all_photos, source, framing)  # this reads the capture times
    held_out = {}
    for name, photos in members.items():
        by_context = defaultdict(list)
        for photo in with_digests(photos, stored):
            by_context[photo.context].append(photo)
        selections = [
            _latest_sessions(find_sessions(context_photos), len(context_photos), share)
            for context_photos in by_context.values()
        ]
        if selections and all(selections):
            held_out[name] = [photo for selection in selections for photo in selection]
    return held_out


def _latest_sessions(sessions: list[Session], photo_count: int, share: float) -> list[Photo]:
    """Return the photos of the latest sessions that make up about `share`, or none if none can."""
    if len(sessions) < 2:
        return []
    wanted = share * photo_count
    fewest = min(_LEAST_SESSION_SHARE * photo_count, _ENOUGH_SESSION_PHOTOS)
    most = round(_LARGEST_EXCESS * share, 9) * sum(len(session) for session in sessions)

    chosen: list[Photo] = []
    for session in reversed(sessions):
        count_with_session = len(chosen) + len(session)
        excess_with_session = count_with_session - wanted
        shortfall_without = wanted - len(chosen)
        if len(chosen) >= fewest and excess_with_session >= shortfall_without:
            break
        if count_with_session <= most:
            chosen += session
    return chosen if len(chosen) >= fewest else []


def _bursts_to_hold_out(bursts: list[Burst], share: float) -> list[Burst]:
    count = max(1, round(len(bursts) * share))
    count = min(count, len(bursts) - 1)
    # Holding out a burst of over twice the validation share would leave too little to train on.
    sizes = [len(burst) for burst in bursts]
    largest_size = max(2 * share * sum(sizes), min(sizes))
    eligible = [burst for burst in bursts if len(burst) <= largest_size]
    # Evenly spaced picks from a list in context order give each context its share, ± 1 burst.
    eligible.sort(key=lambda burst: min(map(_shuffle_key, burst)))
    return [eligible[int((pick + 0.5) * len(eligible) / count)] for pick in range(count)]


def _shuffle_key(photo: Photo) -> tuple[str, bytes, str]:
    """Order photos by context, and within it pseudo-randomly, by a hash of class and name."""
    stem = PurePosixPath(photo.original_name or as_text(photo.file)).stem
    name_hash = hashlib.sha256(f"{photo.class_name}/{stem}".encode()).digest()
    return photo.context or "", name_hash, photo.file
