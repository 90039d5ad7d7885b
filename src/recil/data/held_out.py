"""Decodes a run's test photos, which nothing is fitted on, and checks that they are new to it."""

from collections.abc import Collection, Mapping, Sequence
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
    seen: Mapping[str, str]  # test file -> the photo that it repeats, if that inflates the accuracy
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
    copies = _near_copies(photos, rows_of(stored), catalog, rows, settings.image_size)
    copies |= exact_copies({photo.file: photo.digest for photo in photos}, catalog.photos)
    seen, of_copies = seen_in_training(copies, catalog.one_session)
    return HeldOut(photos, rows_of(stored), seen, warnings + of_copies)


def exact_copies(digests: Mapping[str, str | None], used: Sequence[Photo]) -> dict[str, Photo]:
    """Map each file whose pixels have the digest of a photo in `used` to that photo."""
    by_digest = {photo.digest: photo for photo in reversed(used)}  # training photos come first
    return {file: by_digest[one] for file, one in digests.items() if one and one in by_digest}


def seen_in_training(
    copies: Mapping[str, Photo], one_session: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the copies whose accuracy is too high, each with its original's file, and warnings.

    Those repeat a training photo, or a validation photo from the training photos' session.
    """
    seen = {
        file: photo.file
        for file, photo in copies.items()
        if photo.split == "train" or photo.class_name in one_session
    }
    warnings = []
    if pairs := [f"{file} = {original}" for file, original in seen.items()]:
        warnings.append(
            f"photos also occur in training or its session, so their accuracy is too high "
            f"({len(pairs):,}): {name_some(pairs, most=20)}. Take them out of the test photos."
        )
    if others := [file for file in copies if file not in seen]:
        warnings.append(
            f"photos are also the run's validation photos ({len(others):,}): {name_some(others, 3)}"
        )
    return seen, warnings


def _near_copies(
    photos: Sequence[Photo],
    own_rows: Mapping[str, int],
    catalog: Catalog,
    rows: Mapping[str, int],
    size_px: int,
) -> dict[str, Photo]:
    squares, used = open_store(size_px).pixels(), by_class(catalog.photos)
    found: dict[str, Photo] = {}
    for name, tested in by_class(photos).items():
        if others := [photo for photo in used[name] if photo.file in rows]:
            own = thumbnails_of(squares[own_rows[photo.file]] for photo in tested)
            theirs = thumbnails_of(squares[rows[photo.file]] for photo in others)
            matches = sorted(alike(own, theirs), key=lambda match: match[2])
            found |= {tested[one].file: others[other] for one, other, _ in matches}
    return found
