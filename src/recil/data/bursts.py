"""Finds bursts. A burst is a group of near-duplicate photos of one class.

Its photos were taken moments apart, are copies of each other, or are views of one item. So they
count as one sample, and must not be divided between training and validation.
"""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from recil.data.copies import links_by_name, links_by_pixels
from recil.data.disturbances import Pixels
from recil.data.links import Link, group_numbers
from recil.data.near_duplicates import has_fixed_camera, thumbnails_of
from recil.data.photo import Photo, indices_by_class, views_of_items
from recil.data.pixel_store import PixelStore, pixels_digest

_LONGEST_PAUSE_S = 2

# A cache: a digest of a class's photos -> the links among them, and whether the camera is fixed.
BurstCache = MutableMapping[str, tuple[list[Link], bool]]


class Bursts(NamedTuple):
    numbers: list[int]  # one for each photo; those of one burst share it
    hand_held: list[str]  # the classes whose camera moves


def find_bursts(
    photos: Sequence[Photo],
    thumbnails: Callable[[Sequence[Photo]], Pixels],
    known: BurstCache | None = None,
) -> Bursts:
    """Number the bursts among photos of any classes.

    Args:
        photos: The photos to group.
        thumbnails: Returns the thumbnails of one class's photos.
        known: A cache, which gains each class. For a class in it, no thumbnails are read.
    """
    if known is None:
        known = {}
    links: list[Link] = []
    hand_held = []
    for name, indices in indices_by_class(photos).items():
        members = [photos[index] for index in indices]
        key = _cache_key(members)
        if key not in known:
            known[key] = _links_within_class(members, thumbnails(members))
        class_links, is_fixed = known[key]
        links += [(indices[first], indices[second]) for first, second in class_links]
        if not is_fixed:
            hand_held.append(name)

    for views in views_of_items(photos):
        links += pairwise(views)
    return Bursts(group_numbers(len(photos), links), hand_held)


def stored_bursts(
    photos: Sequence[Photo],
    store: PixelStore,
    rows: Mapping[str, int],
    known: BurstCache | None = None,
) -> Bursts:
    """Number the bursts of photos in a pixel store. `rows` has each file's row there."""

    def read_thumbnails(members: Sequence[Photo]) -> Pixels:
        return thumbnails_of(store.read(rows[photo.file]) for photo in members)

    return find_bursts(photos, read_thumbnails, known)


def _cache_key(photos: Sequence[Photo]) -> str:
    facts = [(photo.file, photo.digest, photo.taken_s, photo.original_name) for photo in photos]
    return pixels_digest(ascii(facts).encode()).hex()


def _links_within_class(photos: Sequence[Photo], thumbnails: Pixels) -> tuple[list[Link], bool]:
    """Return the links between photos of one burst, and whether the camera is fixed."""
    is_fixed = has_fixed_camera(thumbnails)
    links = links_by_pixels(photos, thumbnails, is_fixed)
    links += links_by_name(photos)
    links += _links_by_time(photos)
    return links, is_fixed


def _links_by_time(photos: Sequence[Photo]) -> Iterator[Link]:
    timed = [
        (photo.taken_s, index) for index, photo in enumerate(photos) if photo.taken_s is not None
    ]
    for (first_s, first), (second_s, second) in pairwise(sorted(timed)):
        if second_s - first_s <= _LONGEST_PAUSE_S:
            yield first, second
