"""Tells copies and neighbouring frames from other photos of a part, by pixels, times and names."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath

from recil.data.disturbances import Pixels
from recil.data.likeness import alike, alike_pairs, has_fixed_camera
from recil.data.links import Link, among_equals, joined
from recil.data.photo import Photo
from recil.data.sessions import in_order_of_capture, time_of

_LONGEST_PAUSE_IF_ALIKE_S = 10  # since a fixture shows each part in the same way
_MOST_FRAMES_APART, _MOST_REPEATED_SHARE = 2, 0.25
# What Roboflow, and what augmenting scripts, add to the name of the photo that they have changed.
_BY_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp))?\.rf\.[0-9a-f]{6,}$", re.IGNORECASE)
_BY_SCRIPTS = re.compile(
    r"([-_ ](aug|flip|mirror|rot)(mented|ped|ed|ated)?[-_]?\d*)+$", re.IGNORECASE
)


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
    return among_equals(one if one in augmented else at for at, one in enumerate(originals))


def links_by_pixels(photos: Sequence[Photo], thumbnails: Pixels, is_fixed: bool) -> list[Link]:
    """Return the indices of one class's photos that are copies or neighbouring frames."""
    links = _alike_moments(photos, thumbnails)
    links = _neighbours(photos, links) if is_fixed and _repeats(photos, links) else links
    return [*links, *among_equals(one.digest or at for at, one in enumerate(photos))]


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
    pairs = alike_pairs(thumbnails)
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
    runs = joined(len(photos), _neighbours(photos, links))
    repeated = {at for link in links if runs[link[0]] != runs[link[1]] for at in link}
    return len(repeated) > _MOST_REPEATED_SHARE * len(photos)
