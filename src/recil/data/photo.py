"""Describes the photos of a data set, and groups them by class."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Photo:
    """One photo of a data set, without its pixels: its file, class, context and split."""

    file: str
    class_name: str
    context: str | None
    split: Split | None
    digest: str | None = None  # of its pixels, once it has been decoded
    session: str | None = field(default=None, compare=False)  # if a table of labels names it
    item: str | None = field(default=None, compare=False)  # the part, if it has several views
    taken_s: float | None = field(default=None, compare=False)  # if its file states it
    original_name: str | None = field(default=None, compare=False)  # if an upload renamed it


def by_class(photos: Iterable[Photo]) -> dict[str, list[Photo]]:
    """Group photos by class. Looking up another class gives an empty list."""
    members = defaultdict(list)
    for photo in photos:
        members[photo.class_name].append(photo)
    return members


def indices_by_class(photos: Sequence[Photo]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, photo in enumerate(photos):
        indices[photo.class_name].append(index)
    return indices


def views_of_items(photos: Iterable[Photo]) -> list[list[int]]:
    """Group the photos' indices by item. A photo without an item is a group of its own."""
    views: dict[object, list[int]] = defaultdict(list)
    for index, photo in enumerate(photos):
        key = (photo.class_name, photo.item) if photo.item else index
        views[key].append(index)
    return list(views.values())


def keep_items_together(photos: Sequence[Photo], known: Iterable[Photo] = ()) -> list[Photo]:
    """Put all views of an item into the split of its first, or of one that is `known` already."""
    split_of_item: dict[tuple[str, str | None], Split | None] = {}
    for photo in [*known, *photos]:
        if photo.item:
            split_of_item.setdefault((photo.class_name, photo.item), photo.split)
    return [
        replace(photo, split=split_of_item.get((photo.class_name, photo.item), photo.split))
        for photo in photos
    ]
