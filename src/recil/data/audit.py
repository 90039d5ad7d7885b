"""Finds duplicates, nearly black photos and small classes, which make an accuracy misleading."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.pixel_store import StoredPhoto
from recil.errors import list_some

MIN_TRAINING_PHOTOS = 10
# Even if all of 4 photos are right, the class's 95% interval reaches down to a half.
MIN_VALIDATION_PHOTOS = 5
# 12-bit values in a 16-bit file stay below this grey level.
_NEARLY_BLACK = 16


def audit(catalog: Catalog, stored: Mapping[str, StoredPhoto]) -> Catalog:
    """Return the catalog with warnings about such photos, and flags on classes with duplicates."""
    in_use = [photo for photo in catalog.photos if photo.class_name not in catalog.retired]
    decoded = [photo for photo in in_use if photo.file in stored]
    warnings = list(catalog.warnings)
    flags = dict(catalog.doubts)

    for attribute, finding, remedy in (
        ("class_name", "identical photos are in two classes", "Keep each in its right class."),
        ("split", "identical photos are in training and validation", "Keep one copy of each."),
    ):
        if groups := _duplicates_differing_in(attribute, decoded):
            names = [" = ".join(photo.file for photo in group[:4]) for group in groups]
            warnings.append(f"{finding} ({len(groups):,}): {list_some(names, most=20)}. {remedy}")
            flags[finding] = sorted({photo.class_name for group in groups for photo in group})

    dark = [photo.file for photo in decoded if stored[photo.file].brightest < _NEARLY_BLACK]
    if dark:
        warnings.append(
            f"photos are nearly black ({len(dark):,}): {list_some(dark)}. "
            "If they hold 10 or 12 bits in a 16-bit file, a new run needs that --bit-depth."
        )

    for shortage, classes in small_classes(in_use).items():
        warnings.append(
            f"classes have {shortage} ({len(classes):,}): {list_some(classes, most=20)}. Add more."
        )
    return replace(catalog, warnings=warnings, doubts=flags)


def small_classes(photos: Sequence[Photo]) -> dict[str, list[str]]:
    """Return the classes with too few photos, each with its count, keyed by what they lack."""
    by_shortage = {}
    for split, fewest, problem in (
        ("train", MIN_TRAINING_PHOTOS, "training photos, too few to learn well"),
        ("val", MIN_VALIDATION_PHOTOS, "validation photos, too few to judge"),
    ):
        counts = Counter(photo.class_name for photo in photos if photo.split == split)
        small = sorted((count, name) for name, count in counts.items() if count < fewest)
        if small:
            shortage = f"under {fewest} {problem}"
            by_shortage[shortage] = [f"{name} ({count})" for count, name in small]
    return by_shortage


def _duplicates_differing_in(attribute: str, photos: Sequence[Photo]) -> list[list[Photo]]:
    """Return the groups of photos that have the same pixels, but not the same `attribute`."""
    by_digest = defaultdict(list)
    for photo in photos:
        by_digest[photo.digest].append(photo)

    groups = []
    for group in by_digest.values():
        values = {getattr(photo, attribute) for photo in group}
        if len(values) > 1:
            groups.append(group)
    return groups
