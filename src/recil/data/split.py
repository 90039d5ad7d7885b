"""The 80/20 split, stratified by class and context."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

from recil.data.photo import Photo

VALIDATION_SHARE = 0.2


def split_photos(photos: list[Photo]) -> list[Photo]:
    """Give each photo a side. A class's split depends on its own files' names, and nothing else."""
    by_class = defaultdict(list)
    for photo in photos:
        by_class[photo.class_name].append(photo)
    validation = {photo for members in by_class.values() for photo in _held_out(members)}
    return [replace(photo, split="val" if photo in validation else "train") for photo in photos]


def _held_out(members: list[Photo]) -> list[Photo]:
    # Evenly spaced picks from a list in context order give each context its share, within one.
    ordered = sorted(members, key=lambda photo: (photo.context or "", _lot(photo), photo.file))
    count = min(max(1, round(len(ordered) * VALIDATION_SHARE)), len(ordered) - 1)
    return [ordered[int((pick + 0.5) * len(ordered) / count)] for pick in range(count)]


def _lot(photo: Photo) -> bytes:
    name = f"{photo.class_name}/{PurePosixPath(photo.file).stem}"
    return hashlib.sha256(name.encode(errors="surrogateescape")).digest()
