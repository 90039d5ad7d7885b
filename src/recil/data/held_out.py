"""Decodes a run's test photos, which nothing is fitted on, and checks that they are new to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.ingestion import (
    decode_photos,
    left_out_as_unreadable,
    open_store,
    rows_of,
    with_digests,
)
from recil.data.labelled import read_labelled
from recil.data.likeness import alike, thumbnails_of
from recil.data.photo import Photo, by_class
from recil.support.errors import InputError, name_some


@dataclass(frozen=True)
class HeldOut:
    """The test photos of a run's classes, in the order of those classes."""

    photos: list[Photo]
    rows: Mapping[str, int]  # each file's row in the pixel store
    seen: Mapping[str, str]  # test file -> the training or validation photo that it repeats
    warnings: list[str]


def load_held_out(settings: Settings, catalog: Catalog, rows: Mapping[str, int]) -> HeldOut | None:
    """Return the photos of --test, if it is given. `rows` are those of the catalog's photos."""
    if not settings.test:
        return None
    if not Path(settings.test).exists():
        raise InputError(
            f"The test photos {settings.test} do not exist.",
            "Give --test the folder where they are, or `none` to go on without them.",
        )
    source, found, warnings = read_labelled(Path(settings.test), catalog.classes)
    members = by_class(found)
    wanted = [photo for name in catalog.classes for photo in members.pop(name, [])]
    stored, faults = decode_photos(source, wanted, settings.image_size)
    warnings += left_out_as_unreadable(faults, settings.skip_unreadable)
    if not (photos := with_digests(wanted, stored)):
        raise InputError(f"No photo of {settings.test} can be decoded.", "Name other test photos.")
    if members:
        warnings.append(
            f"test photos of unlearned classes are not scored: {name_some(list(members))}"
        )
    tested = by_class(photos)
    if untested := [name for name in catalog.classes if name not in tested]:
        warnings.append(
            f"classes have no test photo ({len(untested):,}): {name_some(untested, 20)}"
        )
    seen = _near_copies(photos, rows_of(stored), catalog, rows, settings.image_size)
    seen |= exact_copies({photo.file: photo.digest for photo in photos}, catalog.photos)
    return HeldOut(photos, rows_of(stored), seen, warnings + seen_warnings(seen))


def exact_copies(digests: Mapping[str, str | None], used: Sequence[Photo]) -> dict[str, str]:
    """Map each file whose pixels have the digest of a photo in `used` to that photo's file."""
    files: dict[str | None, str] = {photo.digest: photo.file for photo in used if photo.digest}
    return {file: files[digest] for file, digest in digests.items() if digest in files}


def seen_warnings(seen: Mapping[str, str]) -> list[str]:
    if not seen:
        return []
    pairs = [f"{file} = {other}" for file, other in seen.items()]
    return [
        f"photos also occur in training or validation, so their accuracy is too high "
        f"({len(pairs):,}): {name_some(pairs, most=20)}. Take them out of the test photos."
    ]


def _near_copies(
    photos: Sequence[Photo],
    own_rows: Mapping[str, int],
    catalog: Catalog,
    rows: Mapping[str, int],
    size_px: int,
) -> dict[str, str]:
    squares, used = open_store(size_px).pixels(), by_class(catalog.photos)
    found: dict[str, str] = {}
    for name, tested in by_class(photos).items():
        if others := [photo for photo in used[name] if photo.file in rows]:
            own = thumbnails_of(squares[own_rows[photo.file]] for photo in tested)
            theirs = thumbnails_of(squares[rows[photo.file]] for photo in others)
            matches = sorted(alike(own, theirs), key=lambda match: match[2])
            found |= {tested[one].file: others[other].file for one, other, _ in matches}
    return found
