"""Finds bursts: photos of one class that say little more than one of them does.

They were taken moments apart, are copies of each other, or are views of one item.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from recil.data.copies import links_by_name, links_by_pixels
from recil.data.disturbances import Pixels
from recil.data.likeness import has_fixed_camera, thumbnails_of
from recil.data.links import Link, joined
from recil.data.photo import Photo, indices_by_class, views_of_items
from recil.data.pixel_store import PixelStore, pixels_digest

_LONGEST_PAUSE_S = 2


class Bursts(NamedTuple):
    numbers: list[int]  # one for each photo; those of one burst share it
    hand_held: list[str]  # the classes whose camera moves


# The links within a class, and whether its camera is fixed, by a digest of its photos.
KnownBursts = MutableMapping[str, tuple[list[Link], bool]]


def _links_within_a_class(photos: Sequence[Photo], thumbnails: Pixels) -> tuple[list[Link], bool]:
    """Return the indices of photos that belong to one burst, and whether the camera is fixed."""
    is_fixed = has_fixed_camera(thumbnails)
    links = [*links_by_pixels(photos, thumbnails, is_fixed), *links_by_name(photos)]
    timed = sorted((one.taken_s, at) for at, one in enumerate(photos) if one.taken_s is not None)
    for (first_s, first), (second_s, second) in pairwise(timed):
        links += [(first, second)] if second_s - first_s <= _LONGEST_PAUSE_S else []
    return links, is_fixed


def find_bursts(
    photos: Sequence[Photo],
    thumbnails: Callable[[Sequence[Photo]], Pixels],
    known: KnownBursts | None = None,
) -> Bursts:
    """Number the bursts of photos of any classes. Each class is written to `known`.

    The thumbnails of a class that is `known` already are not read.
    """
    links, hand_held, known = list[Link](), [], {} if known is None else known
    for name, indices in indices_by_class(photos).items():
        own = [photos[at] for at in indices]
        facts = [(one.file, one.digest, one.taken_s, one.original_name) for one in own]
        key = pixels_digest(ascii(facts).encode()).hex()
        known[key] = known.get(key) or _links_within_a_class(own, thumbnails(own))
        own_links, is_fixed = known[key]
        links += [(indices[first], indices[second]) for first, second in own_links]
        hand_held += [] if is_fixed else [name]
    links += [link for views in views_of_items(photos) for link in pairwise(views)]
    return Bursts(joined(len(photos), links), hand_held)


def stored_bursts(
    photos: Sequence[Photo],
    store: PixelStore,
    rows: Mapping[str, int],
    known: KnownBursts | None = None,
) -> Bursts:
    """Number the bursts of photos in a pixel store. `rows` has each file's row there."""
    return find_bursts(
        photos, lambda own: thumbnails_of(store.read(rows[one.file]) for one in own), known
    )
