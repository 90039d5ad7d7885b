"""Finds bursts: photos of one class that say little more than one of them does.

They were taken moments apart, are copies of each other, or are one series from a hand-held camera.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from recil.data.disturbances import Pixels
from recil.data.likeness import alike, has_fixed_camera, thumbnails_of
from recil.data.photo import Photo, views_of_items
from recil.data.pixel_store import PixelStore, pixels_digest
from recil.data.sessions import in_order_of_capture, time_of

Link = tuple[int, int]

_LONGEST_PAUSE_S = 2
_LONGEST_PAUSE_IF_ALIKE_S = 10  # since a fixture shows each part in the same way
_MOST_FRAMES_APART, _MOST_REPEATED_SHARE = 2, 0.25
# What Roboflow, and what augmenting scripts, add to the name of the photo that they have changed.
_BY_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp))?\.rf\.[0-9a-f]{6,}$", re.IGNORECASE)
_BY_SCRIPTS = re.compile(
    r"([-_ ](aug|flip|mirror|rot)(mented|ped|ed|ated)?[-_]?\d*)+$", re.IGNORECASE
)
# The mean cosine distance within a series, for standardised and for whitened features.
WIDEST_SERIES, WIDEST_SERIES_IF_WHITENED = 0.5, 0.6
_MOST_AT_ONCE = 2000  # clustering needs memory for each pair


class Bursts(NamedTuple):
    numbers: list[int]  # one for each photo; those of one burst share it
    hand_held: list[str]  # the classes whose camera moves


# The links within a class, and whether its camera is fixed, by a digest of its photos.
KnownBursts = MutableMapping[str, tuple[list[Link], bool]]


def links_by_name(photos: Sequence[Photo]) -> Iterator[Link]:
    """Yield the indices of photos whose names say that they were augmented from the same one."""
    stems = [PurePosixPath(one.original_name or one.file).stem for one in photos]
    present = {*stems}

    def original_of(stem: str) -> str:
        # `side_mirror_7` is no copy unless there is a `side`.
        shorter = _BY_SCRIPTS.sub("", stem)
        return shorter if shorter != stem and shorter in present else _BY_ROBOFLOW.sub("", stem)

    originals = [*map(original_of, stems)]
    augmented = {one for one, stem in zip(originals, stems, strict=True) if one != stem}
    return _among_equals(one if one in augmented else at for at, one in enumerate(originals))


def changed_copies(
    photos: Sequence[Photo], thumbnails: Pixels, others: Sequence[Photo], of_others: Pixels
) -> dict[Photo, tuple[Photo, float]]:
    """Map each photo that shows the same as one of `others` to the closest, with its likeness."""

    @cache
    def is_repetitive(name: str) -> bool:
        own = [at for at, one in enumerate(others) if one.class_name == name]
        return has_fixed_camera(of_others[own]) and _repeats(
            members := [others[at] for at in own], _alike_moments(members, of_others[own])
        )

    return {
        photos[at]: (others[other], likeness)
        for at, other, likeness in sorted(alike(thumbnails, of_others), key=lambda one: one[2])
        if not (
            _are_far_apart(photos[at], others[other]) or is_repetitive(others[other].class_name)
        )
    }


def _are_far_apart(first: Photo, second: Photo) -> bool:
    return abs(time_of(first) - time_of(second)) > _LONGEST_PAUSE_IF_ALIKE_S


def _alike_moments(photos: Sequence[Photo], thumbnails: Pixels) -> list[Link]:
    pairs = (match[:2] for match in alike(thumbnails))
    return [(one, other) for one, other in pairs if not _are_far_apart(photos[one], photos[other])]


def _neighbours(photos: Sequence[Photo], links: Sequence[Link]) -> list[Link]:
    place_of = {photo: place for place, photo in enumerate(in_order_of_capture(photos))}
    places = [place_of[photo] for photo in photos]
    return [
        (one, other)
        for one, other in links
        if abs(places[one] - places[other]) <= _MOST_FRAMES_APART
    ]


def _repeats(photos: Sequence[Photo], links: Sequence[Link]) -> bool:
    """Return whether many photos look like others that are not in a run of frames with them.

    That is so for a plain part under a fixed camera, where a likeness is then no sign of a copy.
    """
    runs = _joined(len(photos), _neighbours(photos, links))
    repeated = {at for link in links if runs[link[0]] != runs[link[1]] for at in link}
    return len(repeated) > _MOST_REPEATED_SHARE * len(photos)


def _links_within_a_class(photos: Sequence[Photo], thumbnails: Pixels) -> tuple[list[Link], bool]:
    """Return the indices of photos that belong to one burst, and whether the camera is fixed."""
    links, is_fixed = _alike_moments(photos, thumbnails), has_fixed_camera(thumbnails)
    if is_fixed and _repeats(photos, links):
        links = _neighbours(photos, links)
    timed = sorted((one.taken_s, at) for at, one in enumerate(photos) if one.taken_s is not None)
    for (first_s, first), (second_s, second) in pairwise(timed):
        links += [(first, second)] if second_s - first_s <= _LONGEST_PAUSE_S else []
    identical = _among_equals(one.digest or at for at, one in enumerate(photos))
    return [*links, *identical, *links_by_name(photos)], is_fixed


def find_bursts(
    photos: Sequence[Photo],
    thumbnails: Callable[[Sequence[Photo]], Pixels],
    known: KnownBursts | None = None,
) -> Bursts:
    """Number the bursts of photos of any classes. Each class is written to `known`.

    The thumbnails of a class that is `known` already are not read.
    """
    links, hand_held, known = list[Link](), [], {} if known is None else known
    for name, indices in _indices_by_class(photos).items():
        own = [photos[at] for at in indices]
        facts = [(one.file, one.digest, one.taken_s, one.original_name) for one in own]
        key = pixels_digest(ascii(facts).encode()).hex()
        known[key] = known.get(key) or _links_within_a_class(own, thumbnails(own))
        own_links, is_fixed = known[key]
        links += [(indices[first], indices[second]) for first, second in own_links]
        hand_held += [] if is_fixed else [name]
    links += [link for views in views_of_items(photos) for link in pairwise(views)]
    return Bursts(_joined(len(photos), links), hand_held)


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


def with_series(
    bursts: Bursts, photos: Sequence[Photo], features: NDArray[Any], widest: float
) -> Bursts:
    """Join the bursts of each hand-held series: one scene, from a camera that moves a little.

    Under a fixed camera, photos with similar features are only a part's usual poses. So is a group
    that holds most of its class.
    """
    links, by_class = [*_among_equals(bursts.numbers)], _indices_by_class(photos)
    for indices in (by_class.get(name, []) for name in bursts.hand_held):
        for start in range(0, len(indices) - 1, _MOST_AT_ONCE):
            some = indices[start : start + _MOST_AT_ONCE]
            groups = groups_of_similar(features[some], widest)
            is_series = 2 * np.bincount(groups)[groups] <= len(some)
            pairs = _among_equals(groups.tolist())
            links += [(some[first], some[second]) for first, second in pairs if is_series[first]]
    return bursts._replace(numbers=_joined(len(photos), links))


def groups_of_similar(features: NDArray[Any], widest: float) -> NDArray[np.int32]:
    """Number the rows, so that those of one number have a mean cosine distance below `widest`."""
    if len(features) < 2:
        return np.ones(len(features), np.int32)
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    distances = squareform(np.nan_to_num(1 - directions @ directions.T, nan=1), checks=False)
    return fcluster(linkage(distances.clip(min=0), "average"), widest, "distance")


def _indices_by_class(photos: Sequence[Photo]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for at, photo in enumerate(photos):
        indices[photo.class_name].append(at)
    return indices


def _among_equals(keys: Iterable[object]) -> Iterator[Link]:
    firsts: dict[object, int] = {}
    for at, key in enumerate(keys):
        if (first := firsts.setdefault(key, at)) != at:
            yield first, at


def _joined(count: int, links: Sequence[Link]) -> list[int]:
    pairs = np.array(links, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    return connected_components(graph, directed=False)[1].tolist()
