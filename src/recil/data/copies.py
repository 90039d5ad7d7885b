"""Tells copies and neighbouring frames from other photos of a part, by pixels, times and names."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath

from recil.data.disturbances import Pixels
from recil.data.links import Link, group_numbers, links_between_equals
from recil.data.near_duplicates import has_fixed_camera, near_duplicate_links, near_duplicates
from recil.data.photo import Photo
from recil.data.sessions import in_order_of_capture, time_of

# Similar photos with a longer pause are no copies, since a fixture shows each part in the same way.
_LONGEST_PAUSE_S = 10
_MOST_FRAMES_APART = 2
_MOST_REPEATED_SHARE = 0.25
# What Roboflow, and what augmenting scripts, add to the name of the photo that they have changed.
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp))?\.rf\.[0-9a-f]{6,}$", re.IGNORECASE)
_SCRIPT_SUFFIX = re.compile(
    r"([-_ ](aug|flip|mirror|rot)(mented|ped|ed|ated)?[-_]?\d*)+$", re.IGNORECASE
)


def links_by_name(photos: Sequence[Photo]) -> Iterator[Link]:
    """Link the photos whose names say that they were augmented from the same original."""
    stems = [PurePosixPath(photo.original_name or photo.file).stem for photo in photos]
    all_stems = set(stems)
    originals = [_original_stem(stem, all_stems) for stem in stems]
    augmented = {
        original for original, stem in zip(originals, stems, strict=True) if original != stem
    }
    # An index equals no other key, so photos that merely share a name stay apart.
    keys = [stem if stem in augmented else index for index, stem in enumerate(originals)]
    return links_between_equals(keys)


def links_by_pixels(photos: Sequence[Photo], thumbnails: Pixels, is_fixed: bool) -> list[Link]:
    """Link the photos of one class that are copies or neighbouring frames."""
    links = _similar_and_close_in_time(photos, thumbnails)
    if is_fixed and _is_repetitive(photos, links):
        links = _between_neighbouring_frames(photos, links)
    digests = [photo.digest or index for index, photo in enumerate(photos)]
    return links + list(links_between_equals(digests))


def find_changed_copies(
    photos: Sequence[Photo], thumbnails: Pixels, others: Sequence[Photo], other_thumbnails: Pixels
) -> dict[Photo, tuple[Photo, float]]:
    """Map each near-duplicate of one of `others` to the closest, with a similarity from 0 to 1."""

    @cache
    def is_repetitive_class(name: str) -> bool:
        indices = [index for index, photo in enumerate(others) if photo.class_name == name]
        class_thumbnails = other_thumbnails[indices]
        if not has_fixed_camera(class_thumbnails):
            return False
        members = [others[index] for index in indices]
        return _is_repetitive(members, _similar_and_close_in_time(members, class_thumbnails))

    matches = near_duplicates(thumbnails, other_thumbnails)
    copies = {}
    for match in sorted(matches, key=lambda match: match.similarity):  # so the closest stays
        photo = photos[match.first]
        original = others[match.second]
        if not (_are_far_apart(photo, original) or is_repetitive_class(original.class_name)):
            copies[photo] = (original, match.similarity)
    return copies


def _original_stem(stem: str, all_stems: Collection[str]) -> str:
    # `side_mirror_7` is no copy unless there is a `side`.
    shorter = _SCRIPT_SUFFIX.sub("", stem)
    if shorter != stem and shorter in all_stems:
        return shorter
    return _ROBOFLOW_SUFFIX.sub("", stem)


def _are_far_apart(first: Photo, second: Photo) -> bool:
    """Return whether both photos have a time, and a long pause lies between them."""
    return abs(time_of(first) - time_of(second)) > _LONGEST_PAUSE_S


def _similar_and_close_in_time(photos: Sequence[Photo], thumbnails: Pixels) -> list[Link]:
    return [
        (first, second)
        for first, second in near_duplicate_links(thumbnails)
        if not _are_far_apart(photos[first], photos[second])
    ]


def _between_neighbouring_frames(photos: Sequence[Photo], links: Sequence[Link]) -> list[Link]:
    frame_of = {photo: frame for frame, photo in enumerate(in_order_of_capture(photos))}
    frames = [frame_of[photo] for photo in photos]
    return [
        (first, second)
        for first, second in links
        if abs(frames[first] - frames[second]) <= _MOST_FRAMES_APART
    ]


def _is_repetitive(photos: Sequence[Photo], links: Sequence[Link]) -> bool:
    """Return whether many photos look like others outside their own stretch of frames.

    That is so for a plain part under a fixed camera. Similarity is then no sign of a copy.
    """
    stretch_of = group_numbers(len(photos), _between_neighbouring_frames(photos, links))
    repeated: set[int] = set()
    for first, second in links:
        if stretch_of[first] != stretch_of[second]:
            repeated.update((first, second))
    return len(repeated) > _MOST_REPEATED_SHARE * len(photos)
