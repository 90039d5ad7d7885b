"""Splits photos 80/20 into training and validation, stratified by class and context.

A burst (near-identical shots of one class) goes whole into one split.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from recil.data.bursts import find_bursts
from recil.data.layout import as_text
from recil.data.likeness import THUMBNAIL_PX
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import PixelStore
from recil.data.sources import Source
from recil.support.host import home_folder
from recil.support.progress import reporting_progress

VALIDATION_SHARE = 0.2

Burst = list[Photo]


def assign_splits(
    photos: list[Photo], source: Source, unit: str
) -> tuple[list[Photo], str, list[str]]:
    """Return the photos with their splits, how they were split, and the single-burst classes."""
    if not photos or photos[0].split:
        return photos, "its own split", []
    if unit == "photo":
        return split_photos(photos), "split 80/20", []
    bursts = group_into_bursts(photos, source)
    how = f"split 80/20, keeping {sum(len(burst) > 1 for burst in bursts):,} bursts whole"
    counts = Counter(burst[0].class_name for burst in bursts)
    return split_photos(photos, bursts), how, [name for name in counts if counts[name] == 1]


def split_photos(photos: list[Photo], bursts: Iterable[Burst] = ()) -> list[Photo]:
    """Assign each photo to training or validation. A class's split depends on its files alone."""
    burst_of = {photo: burst for burst in bursts for photo in burst}
    validation: set[Photo] = set()
    for members in by_class(photos).values():
        groups = [burst_of.get(photo, [photo]) for photo in members]
        distinct = list({group[0]: group for group in groups}.values())
        if len(distinct) == 1:
            distinct = [[photo] for photo in members]
        validation.update(photo for group in _held_out(distinct) for photo in group)
    return [replace(photo, split="val" if photo in validation else "train") for photo in photos]


def group_into_bursts(photos: list[Photo], source: Source) -> list[Burst]:
    """Group photos into bursts. A lone photo is a burst of one; an unreadable photo is left out."""
    store = PixelStore(home_folder("pixels"), THUMBNAIL_PX)
    with reporting_progress("Looking for bursts", 2 * len(photos)) as progress:
        stored, _ = store.add(source, [photo.file for photo in photos], progress.advance)
        bursts = defaultdict(list)
        for name, members in by_class(photo for photo in photos if photo.file in stored).items():
            rows, _, taken_s, _ = zip(*(stored[photo.file] for photo in members), strict=True)
            numbers = find_bursts(store.pixels()[list(rows)], np.array(taken_s))
            for photo, number in zip(members, numbers, strict=True):
                bursts[name, number].append(photo)
            progress.advance(len(members))
    return list(bursts.values())


def _held_out(groups: list[Burst]) -> list[Burst]:
    count = min(max(1, round(len(groups) * VALIDATION_SHARE)), len(groups) - 1)
    # Holding out a group of over twice the validation share would leave too little to train on.
    most_photos = max(2 * VALIDATION_SHARE * sum(map(len, groups)), min(map(len, groups)))
    # Evenly spaced picks from a list in context order give each context its share, ± 1 group.
    ordered = sorted(
        (group for group in groups if len(group) <= most_photos),
        key=lambda group: min((one.context or "", _shuffle_key(one), one.file) for one in group),
    )
    return [ordered[int((pick + 0.5) * len(ordered) / count)] for pick in range(count)]


def _shuffle_key(photo: Photo) -> bytes:
    name = f"{photo.class_name}/{PurePosixPath(as_text(photo.file)).stem}"
    return hashlib.sha256(name.encode()).digest()
