"""Decodes a run's test or threshold photos, and checks that they are new to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from recil.config.settings import LabelSettings, Settings
from recil.data.catalog import Catalog
from recil.data.copies import find_changed_copies, links_by_name
from recil.data.disturbances import Pixels
from recil.data.framing import bit_depth_warnings, framing_of
from recil.data.ingestion import skip_or_refuse_unreadable
from recil.data.labelled import LabelledPhotos, read_labelled
from recil.data.near_duplicates import thumbnails_of
from recil.data.photo import Photo, by_class, indices_by_class
from recil.data.pixel_store import PixelStore, decode_photos, open_store, rows_of, with_digests
from recil.data.sessions import photos_in_same_sessions, photos_taken_near
from recil.data.taught import is_taught
from recil.errors import InputError, list_some

# Up to this share of the photos may be from training's sessions without counting as a leak.
_TOLERATED_SHARE = 0.02


@dataclass(frozen=True)
class HeldOut:
    """The photos of a run's classes, in the order of those classes, and then any others."""

    photos: list[Photo]
    rows: Mapping[str, int]  # each file's row in the pixel store
    seen: Mapping[str, str]  # test file -> the photo that it repeats, if that inflates the accuracy
    warnings: list[str]
    shares_sessions: bool  # with the training photos


def read_held_out(folder: Path, settings: Settings, catalog: Catalog) -> LabelledPhotos:
    """List the photos of another folder than the data. Any table of their labels lies in it."""
    label_settings = LabelSettings(
        labels="none" if settings.labels == "none" else "auto",
        class_column=settings.class_column,
        zip_encoding=settings.zip_encoding,
    )
    return read_labelled(folder, catalog.active_classes, catalog.former_names, label_settings)


def load_held_out(
    option: str, settings: Settings, catalog: Catalog, rows: Mapping[str, int]
) -> HeldOut:
    """Decode the photos of --test or --threshold-photos, and look for training photos among them.

    Args:
        option: The setting that names their folder: `test` or `threshold_photos`.
        settings: The run's settings.
        catalog: The run's catalog.
        rows: The row in the pixel store of each file in that catalog.
    """
    folder = Path(getattr(settings, option))
    source, listed, warnings = _list_photos(folder, option, settings, catalog)
    members = by_class(listed)
    wanted = [photo for name in catalog.active_classes for photo in members[name]]
    not_retired = [photo for photo in listed if photo.class_name not in catalog.retired]
    if option == "threshold_photos":  # those of unlearned classes count as errors if they are named
        wanted += [photo for photo in listed if photo.class_name not in catalog.classes]
        unscored = []
    else:
        unscored = [name for name in by_class(not_retired) if name not in catalog.classes]

    framing = framing_of(settings)
    stored, faults = decode_photos(source, wanted, framing)
    warnings += skip_or_refuse_unreadable(faults, settings.skip_unreadable)
    used_bits = [entry.used_bits for entry in stored.values()]
    warnings += bit_depth_warnings(used_bits, framing.bit_depth)
    photos = with_digests(wanted, stored)
    if not photos:
        raise InputError(f"No photo of {folder} can be decoded.", "Name other photos.")
    warnings += _coverage_warnings(photos, catalog.active_classes, unscored)

    store = open_store(framing)
    thumbnails = thumbnails_of(store.read(stored[photo.file].row) for photo in photos)
    copies = find_copies(photos, thumbnails, catalog.photos, rows, store)
    seen, copy_warnings = seen_in_training(copies, catalog.one_session)
    # Operators teach the photos that a model gets wrong, so even a few of those bias the rest.
    has_taught_photos = any(map(is_taught, seen.values()))
    return HeldOut(
        photos=photos,
        rows=rows_of(stored),
        seen=seen,
        warnings=warnings + copy_warnings,
        shares_sessions=has_taught_photos or shares_sessions(photos, seen, catalog.train),
    )


def shares_sessions(photos: Sequence[Photo], seen: Collection[str], train: Sequence[Photo]) -> bool:
    """Return whether more than a few photos are copies of training photos, or of their sessions."""
    shared = set(seen)
    shared.update(photo.file for photo in photos_in_same_sessions(train, photos))
    shared.update(photo.file for photo in photos_taken_near(train, photos))
    return len(shared) > _TOLERATED_SHARE * len(photos)


def seen_in_training(
    copies: Mapping[str, Photo], one_session: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the copies whose accuracy is too high, each with its original's file, and warnings.

    Those repeat a training photo, or a validation photo from the training photos' session.
    """
    seen = {
        file: original.file
        for file, original in copies.items()
        if original.split == "train" or original.class_name in one_session
    }
    warnings = []
    if pairs := [f"{file} = {original}" for file, original in seen.items()]:
        warnings.append(
            f"photos also occur in training or its session, so their accuracy is too high "
            f"({len(pairs):,}): {list_some(pairs, most=20)}. Take them out of the test photos."
        )
    if others := [file for file in copies if file not in seen]:
        warnings.append(
            f"photos are also the run's validation photos ({len(others):,}): "
            f"{list_some(others, most=3)}"
        )
    return seen, warnings


def find_copies(
    photos: Sequence[Photo],
    thumbnails: Pixels,
    used: Sequence[Photo],
    rows: Mapping[str, int],
    store: PixelStore,
) -> dict[str, Photo]:
    """Map each file of `photos` that repeats one in `used` to that one.

    An exact copy is found in any class. A changed copy is found within its class, by its name or,
    if its original is in `rows`, by its pixels.
    """
    originals: dict[str, Photo] = {}
    used_by_class = by_class(used)
    for name, indices in indices_by_class(photos).items():
        members = [photos[index] for index in indices]
        originals |= _copies_by_name(members, used_by_class[name])
        decoded = [photo for photo in used_by_class[name] if photo.file in rows]
        if decoded:
            decoded_thumbnails = thumbnails_of(store.read(rows[photo.file]) for photo in decoded)
            copies = find_changed_copies(members, thumbnails[indices], decoded, decoded_thumbnails)
            for photo, (original, _) in copies.items():
                originals[photo.file] = original

    # Reversed, so that a training photo wins over a validation photo with the same pixels.
    by_digest = {photo.digest: photo for photo in reversed(used) if photo.digest}
    for photo in photos:
        if photo.digest in by_digest:
            originals[photo.file] = by_digest[photo.digest]
    return originals


def _copies_by_name(photos: Sequence[Photo], used: Sequence[Photo]) -> dict[str, Photo]:
    both = [*used, *photos]
    return {
        both[second].file: both[first]
        for first, second in links_by_name(both)
        if first < len(used) <= second
    }


def _list_photos(folder: Path, option: str, settings: Settings, catalog: Catalog) -> LabelledPhotos:
    """Like `read_held_out`, with checks of the folder, and errors that name the option."""
    flag = "--" + option.replace("_", "-")
    if not folder.exists():
        raise InputError(
            f"The photos {folder} do not exist.",
            f"Give {flag} the folder where they are, or `none` for none.",
        )
    if _holds_training_photos(folder.resolve(), Path(settings.data).resolve(), catalog):
        raise InputError(
            f"{folder} lies in the data, so the run would train on it.", "Move it out of the data."
        )
    try:
        return read_held_out(folder, settings, catalog)
    except InputError as error:
        remedy = f"{error.remedy} Or give {flag} another folder, or `none` for none."
        raise InputError(error.cause, remedy) from None


def _holds_training_photos(folder: Path, data: Path, catalog: Catalog) -> bool:
    if not folder.is_relative_to(data):
        return False
    return any((data / photo.file).is_relative_to(folder) for photo in catalog.train)


def _coverage_warnings(
    photos: Sequence[Photo], classes: Sequence[str], unscored: Sequence[str]
) -> list[str]:
    warnings = []
    if unscored:
        warnings.append(f"test photos of unlearned classes are not scored: {list_some(unscored)}")
    tested = {photo.class_name for photo in photos}
    if untested := [name for name in classes if name not in tested]:
        warnings.append(
            f"classes have no test photo ({len(untested):,}): {list_some(untested, most=20)}"
        )
    return warnings
