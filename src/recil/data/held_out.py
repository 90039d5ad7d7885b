"""Decodes a run's test or threshold photos, and checks that they are new to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from recil.config.settings import LabelSettings, Settings
from recil.data.catalog import Catalog
from recil.data.copies import changed_copies, links_by_name
from recil.data.disturbances import Pixels
from recil.data.framing import darker_than_learned, framing_of
from recil.data.ingestion import left_out_as_unreadable
from recil.data.labelled import Labelled, read_labelled
from recil.data.likeness import thumbnails_of
from recil.data.photo import Photo, by_class, indices_by_class
from recil.data.pixel_store import PixelStore, decode_photos, open_store, rows_of, with_digests
from recil.data.sessions import from_the_sessions_of, taken_together_with
from recil.errors import InputError, name_some

_MOST_STRAYS = 0.02


@dataclass(frozen=True)
class HeldOut:
    """The photos of a run's classes, in the order of those classes, and then any others."""

    photos: list[Photo]
    rows: Mapping[str, int]  # each file's row in the pixel store
    seen: Mapping[str, str]  # test file -> the photo that it repeats, if that inflates the accuracy
    warnings: list[str]
    shares_sessions: bool  # with the training photos


def read_held_out(folder: Path, settings: Settings, catalog: Catalog) -> Labelled:
    """List the photos of another folder than the data. Any table of their labels lies in it."""
    classes = [name for name in catalog.classes if name not in catalog.retired]
    labels = "none" if settings.labels == "none" else "auto"
    found = LabelSettings(
        labels=labels, class_column=settings.class_column, zip_encoding=settings.zip_encoding
    )
    return read_labelled(folder, classes, catalog.former_names, found)


def load_held_out(
    option: str, settings: Settings, catalog: Catalog, rows: Mapping[str, int]
) -> HeldOut:
    """Return the photos of the folder that the setting `option` names. `rows` are the catalog's."""
    folder = Path(getattr(settings, option))
    if not folder.exists():
        raise InputError(
            f"The photos {folder} do not exist.",
            f"Give --{option.replace('_', '-')} the folder where they are, or `none` for none.",
        )
    data = Path(settings.data).resolve()
    if (inside := folder.resolve()).is_relative_to(data) and any(
        (data / one.file).is_relative_to(inside) for one in catalog.train
    ):
        raise InputError(
            f"{folder} lies in the data, so the run would train on it.", "Move it out of the data."
        )
    classes = [name for name in catalog.classes if name not in catalog.retired]
    try:
        source, found, warnings = read_held_out(folder, settings, catalog)
    except InputError as error:
        remedy = f"Or give --{option.replace('_', '-')} another folder, or `none` for none."
        raise InputError(error.cause, f"{error.remedy} {remedy}") from None
    members = by_class(photo for photo in found if photo.class_name not in catalog.retired)
    wanted = [photo for name in classes for photo in members.pop(name, [])]
    if option == "threshold_photos":  # they count as errors if they get a name
        members = {}
        wanted += [photo for photo in found if photo.class_name not in catalog.classes]
    stored, faults = decode_photos(source, wanted, framing_of(settings))
    warnings += left_out_as_unreadable(faults, settings.skip_unreadable)
    used_bits = (one.used_bits for one in stored.values())
    warnings += darker_than_learned(used_bits, framing_of(settings).bit_depth)
    if not (photos := with_digests(wanted, stored)):
        raise InputError(f"No photo of {folder} can be decoded.", "Name other photos.")
    if members:
        warnings.append(
            f"test photos of unlearned classes are not scored: {name_some(list(members))}"
        )
    tested = by_class(photos)
    if untested := [name for name in classes if name not in tested]:
        warnings.append(
            f"classes have no test photo ({len(untested):,}): {name_some(untested, 20)}"
        )
    store = open_store(framing_of(settings))
    small = thumbnails_of(store.read(stored[photo.file].row) for photo in photos)
    copies = find_copies(photos, small, catalog.photos, rows, store)
    seen, of_copies = seen_in_training(copies, catalog.one_session)
    is_shared = shares_sessions(photos, seen, catalog.train)
    return HeldOut(photos, rows_of(stored), seen, warnings + of_copies, is_shared)


def shares_sessions(photos: Sequence[Photo], seen: Collection[str], train: Sequence[Photo]) -> bool:
    """Return whether more than a few strays are copies of training photos, or of their sessions."""
    others = *from_the_sessions_of(train, photos), *taken_together_with(train, photos)
    shared = {*seen, *(photo.file for photo in others)}
    return len(shared) > _MOST_STRAYS * len(photos)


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


def find_copies(
    photos: Sequence[Photo],
    thumbnails: Pixels,
    used: Sequence[Photo],
    rows: Mapping[str, int],
    store: PixelStore,
) -> dict[str, Photo]:
    """Map each file of `photos` that repeats one in `used` to that one.

    A changed copy is found within its class, by its name or, if it is in `rows`, by its pixels.
    """
    found: dict[str, Photo] = {}
    members = by_class(used)
    for name, indices in indices_by_class(photos).items():
        others = members[name]
        own, here = [photos[at] for at in indices], [one for one in others if one.file in rows]
        for first, second in links_by_name([*others, *own]):
            if first < len(others) <= second:
                found[own[second - len(others)].file] = others[first]
        if own and here:
            theirs = thumbnails_of(store.read(rows[photo.file]) for photo in here)
            copies = changed_copies(own, thumbnails[indices], here, theirs)
            found |= {photo.file: original for photo, (original, _) in copies.items()}
    by_digest = {one.digest: one for one in reversed(used) if one.digest}  # training photos first
    return found | {one.file: by_digest[one.digest] for one in photos if one.digest in by_digest}
