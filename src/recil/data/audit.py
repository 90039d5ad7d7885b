"""Finds duplicates, nearly black photos and small classes, which make an accuracy misleading."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from recil.data.catalog import Catalog
from recil.data.photo import Photo
from recil.data.pixel_store import Stored
from recil.errors import name_some

# 12-bit values in a 16-bit file stay below this.
_NEARLY_BLACK = 16
FEWEST_TO_LEARN = 10
# Even if all of 4 photos are right, the class's 95% interval reaches down to a half.
FEWEST_TO_JUDGE = 5


def audit(catalog: Catalog, stored: Mapping[str, Stored]) -> Catalog:
    """Return the catalog with warnings about such photos, and flags on classes with duplicates."""
    copies = defaultdict(list)
    in_use = [photo for photo in catalog.photos if photo.class_name not in catalog.retired]
    photos = [photo for photo in in_use if photo.file in stored]
    for photo in photos:
        copies[photo.digest].append(photo)
    warnings, flags = list(catalog.warnings), dict(catalog.doubts)
    for differing, finding, remedy in (
        ("class_name", "identical photos are in two classes", "Keep each in its right class."),
        ("split", "identical photos are in training and validation", "Keep one copy of each."),
    ):
        found = [
            same for same in copies.values() if len({getattr(one, differing) for one in same}) > 1
        ]
        if found:
            named = [" = ".join(photo.file for photo in same[:4]) for same in found]
            warnings.append(f"{finding} ({len(found):,}): {name_some(named, most=20)}. {remedy}")
            flags[finding] = sorted({photo.class_name for same in found for photo in same})
    if dark := [one.file for one in photos if stored[one.file].brightest < _NEARLY_BLACK]:
        warnings.append(
            f"photos are nearly black ({len(dark):,}): {name_some(dark)}. "
            "If they hold 10 or 12 bits in a 16-bit file, a new run needs that --bit-depth."
        )
    for what, small in small_classes(in_use).items():
        warnings.append(
            f"classes have {what} ({len(small):,}): {name_some(small, most=20)}. Add more."
        )
    return replace(catalog, warnings=warnings, doubts=flags)


def small_classes(photos: Sequence[Photo]) -> dict[str, list[str]]:
    """Return the classes with too few photos, each with its count, keyed by what they lack."""
    found = {}
    for split, fewest, what in (
        ("train", FEWEST_TO_LEARN, "training photos, too few to learn well"),
        ("val", FEWEST_TO_JUDGE, "validation photos, too few to judge"),
    ):
        counts = Counter(photo.class_name for photo in photos if photo.split == split)
        if small := sorted((count, name) for name, count in counts.items() if count < fewest):
            found[f"under {fewest} {what}"] = [f"{name} ({count})" for count, name in small]
    return found
