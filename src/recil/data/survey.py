"""Finds how a run's data has changed since its last task.

Photos are compared by their pixels, so a renamed photo or folder is not new. A *known* photo is one
in the run's catalog, and a *found* photo is one that the data has now.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.layout import SEVERAL_LABELS, Layout
from recil.data.photo import Photo, Split, by_class
from recil.data.pixel_store import StoredPhoto, as_stored, decode_photos
from recil.data.reading import read_data
from recil.data.taught import is_taught
from recil.errors import InputError, list_some


@dataclass(frozen=True)
class Survey:
    """What a run's data holds now, matched with what the run knows."""

    known: Catalog  # the run's catalog, with each photo under its current file name
    stored: Mapping[str, StoredPhoto]  # every file that is present and can be decoded
    faults: Mapping[str, str]  # file -> why it cannot be decoded
    renamed: Mapping[str, str]  # new folder name -> the known class whose photos it holds
    found: list[Photo]  # every photo of the data, under its class's name
    overwritten: Mapping[Photo, str]  # known photo -> its former file, which holds another image
    unsettled: Mapping[str, float]  # class skipped as still changing -> seconds since it changed
    layout: Layout

    def here(self, photos: Sequence[Photo]) -> list[Photo]:
        """Return those of the photos whose files are present and can be decoded."""
        return [photo for photo in photos if photo.file in self.stored]

    def gone(self, photos: Sequence[Photo]) -> list[Photo]:
        """Return those of the photos whose files are missing or cannot be decoded."""
        return [photo for photo in photos if photo.file not in self.stored]

    @property
    def vanished(self) -> list[str]:
        """The classes that are not retired, and of which the user's data has no photo left."""
        before = {photo.class_name for photo in _without_taught(self.known.photos)}
        now = {photo.class_name for photo in _without_taught(self.found)}
        return [name for name in self.known.active_classes if name in before and name not in now]

    @property
    def untaught(self) -> list[str]:
        """The classes whose last photo was taken back or relabelled at the station."""
        taught_digests = {photo.digest for photo in self.found if is_taught(photo.file)}
        with_photos = {photo.class_name for photo in self.found}
        for photo in _without_taught(self.known.photos):
            if photo.digest not in taught_digests:
                with_photos.add(photo.class_name)
        return [name for name in self.known.active_classes if name not in with_photos]


def take_survey(known: Catalog, settings: Settings, settle_s: float) -> Survey:
    """Compare the data with the run's catalog.

    A class whose new photos changed within the last `settle_s` seconds counts as unsettled.
    """
    needs_table = known.is_from_table and settings.labels != "none"
    layout = _read_current_layout(known, settings, needs_table)
    photos = layout.photos + _taught_photos(layout, known, settings)
    stored, faults = decode_photos(known.source, photos, framing_of(settings), verifies=False)
    found = [
        as_stored(photo, stored[photo.file]) if photo.file in stored else photo for photo in photos
    ]

    relabelled = _files_replaced_by_taught(found)
    stored = {file: entry for file, entry in stored.items() if file not in relabelled}
    found = [photo for photo in found if photo.file not in relabelled]

    found = _rename_classes(found, known.former_names)
    renamed = _renamed_folders(known, _without_taught(found))
    found = _rename_classes(found, renamed)

    located = _locate(known.photos, found)
    current = replace(
        known,
        train=located[: len(known.train)],
        val=located[len(known.train) :],
        is_from_table=needs_table or layout.is_from_table,
    )
    return Survey(
        known=current,
        stored=stored,
        faults=faults,
        renamed=renamed,
        found=found,
        overwritten=_overwritten(known.photos, located, found),
        unsettled=_unsettled_classes(current, found, settle_s),
        layout=layout,
    )


def _read_current_layout(known: Catalog, settings: Settings, needs_table: bool) -> Layout:
    files = known.source.files()
    layout = read_data(known.source, files, settings, known.photos, needs_table)
    _require_one_label(known, layout)
    if not layout.is_from_table:
        _require_same_layout(known, files, layout)
    return layout


def _require_one_label(known: Catalog, layout: Layout) -> None:
    """Refuse tables that disagree about a learned photo, since one of them is a correction."""
    known_files = {photo.file for photo in known.photos}
    disputed = [file for file in layout.left_out.get(SEVERAL_LABELS, ()) if file in known_files]
    if disputed:
        raise InputError(
            f"{layout.origin}, where learned photos now have several labels "
            f"({len(disputed):,}): {list_some(disputed)}.",
            "Give each photo one row. If a table is an old copy, remove it, or name the right one "
            "with --labels.",
        )


def _require_same_layout(known: Catalog, files: Sequence[str], layout: Layout) -> None:
    """Refuse new folders that make the layout leave out known photos."""
    read = {photo.file for photo in layout.photos}
    left_out = set(files) - read
    if hidden := [photo.file for photo in known.photos if photo.file in left_out]:
        raise InputError(
            f"{list_some(sorted(read), most=2)} follow another layout than the run's photos, "
            f"such as {min(hidden)}.",
            "Arrange the new folders like the old ones.",
        )


def _without_taught(photos: Sequence[Photo]) -> list[Photo]:
    return [photo for photo in photos if not is_taught(photo.file)]


def _taught_photos(layout: Layout, known: Catalog, settings: Settings) -> list[Photo]:
    """Return the taught photos, in the run's context. They get a split if the data has its own."""
    data_photos = layout.photos or _without_taught(known.photos)
    validated_classes = {photo.class_name for photo in data_photos if photo.split == "val"}
    known_splits = {photo.file: photo.split for photo in known.photos if known.val}

    def split_of(photo: Photo, number_in_class: int) -> Split | None:
        if not validated_classes:
            return None
        if known_split := known_splits.get(photo.file):
            return known_split
        # A class that the data does not validate gives up every fifth photo, from its second on.
        if photo.class_name not in validated_classes and number_in_class % 5 == 1:
            return "val"
        return "train"

    context = settings.context or settings.train_context
    photos = []
    for members in by_class(known.source.taught_photos()).values():
        for number, photo in enumerate(members):
            photos.append(replace(photo, context=context, split=split_of(photo, number)))
    return photos


def _files_replaced_by_taught(found: Sequence[Photo]) -> set[str]:
    """Return the data's files that have the same pixels as a taught photo."""
    taught_digests = {photo.digest for photo in found if photo.digest and is_taught(photo.file)}
    return {photo.file for photo in _without_taught(found) if photo.digest in taught_digests}


def _rename_classes(photos: Sequence[Photo], new_names: Mapping[str, str]) -> list[Photo]:
    return [
        replace(photo, class_name=new_names.get(photo.class_name, photo.class_name))
        for photo in photos
    ]


def _renamed_folders(known: Catalog, found: Sequence[Photo]) -> dict[str, str]:
    """Map each renamed folder to its known class.

    A folder matches a class if the two share more than half the photos of the smaller one. While
    the class's own folder keeps most of its photos, only a mere copy of that matches.
    """
    class_of = _classes_by_digest(known)
    class_sizes = Counter(class_of.values())
    folder_digests = {
        folder: {photo.digest for photo in photos} for folder, photos in by_class(found).items()
    }

    def still_in_place(name: str) -> set[str | None]:
        return {digest for digest in folder_digests.get(name, ()) if class_of.get(digest) == name}

    renamed = {}
    for folder, digests in folder_digests.items():
        if folder in known.classes or folder in known.retired:
            continue
        shared_counts = Counter(class_of[digest] for digest in digests if digest in class_of)
        if not shared_counts:
            continue
        name, shared_count = shared_counts.most_common(1)[0]
        in_place = still_in_place(name)
        if len(in_place) >= class_sizes[name] / 2:
            is_match = shared_count == len(digests) and not in_place.isdisjoint(digests)
        else:
            is_match = shared_count > min(len(digests), class_sizes[name]) / 2
        if is_match:
            renamed[folder] = name

    renamed = _without_divided_classes(renamed, folder_digests)
    for folder, name in renamed.items():
        if name in folder_digests and not still_in_place(name):
            raise InputError(
                f"{folder} holds the photos that were learned as {name}, and {name} holds others.",
                "If the others show a new part, give their folder a new name. If not, merge both.",
            )
    return renamed


def _classes_by_digest(known: Catalog) -> dict[str | None, str]:
    class_of: dict[str | None, str] = {}
    for name, digests in known.retired.items():
        class_of |= dict.fromkeys(digests, name)
    for photo in known.photos:
        if photo.digest:
            class_of[photo.digest] = photo.class_name
    return class_of


def _without_divided_classes(
    renamed: dict[str, str], folder_digests: Mapping[str, set[str | None]]
) -> dict[str, str]:
    """Leave out the folders among which one class's photos were divided: they are new classes."""
    parts: set[str] = set()
    for first, second in combinations(renamed, 2):
        is_one_class = renamed[first] == renamed[second]
        if is_one_class and folder_digests[first].isdisjoint(folder_digests[second]):
            parts.update((first, second))
    return {folder: name for folder, name in renamed.items() if folder not in parts}


def _locate(known: Sequence[Photo], found: Sequence[Photo]) -> list[Photo]:
    """Return the known photos, each under the name of a file of its class that holds its pixels.

    If there is none, the photo keeps its name, which is marked if another photo now has it.
    """
    found_by_file = {photo.file: photo for photo in found if photo.digest}
    files_with_pixels = defaultdict(list)
    for photo in found:
        files_with_pixels[photo.class_name, photo.digest].append(photo.file)

    def current_file(photo: Photo) -> str:
        if files := files_with_pixels.get((photo.class_name, photo.digest)):
            return photo.file if photo.file in files else files[0]
        if photo.file in found_by_file:
            return f"{photo.file} (was {photo.digest})"
        return photo.file

    located = []
    for photo in known:
        file = current_file(photo)
        now = found_by_file.get(file, photo)
        located.append(
            replace(photo, file=file, session=now.session, item=now.item, taken_s=now.taken_s)
        )
    return located


def _overwritten(
    known: Sequence[Photo], located: Sequence[Photo], found: Sequence[Photo]
) -> dict[Photo, str]:
    """Map each located photo whose former file now holds other pixels to that file."""
    digest_of = {photo.file: photo.digest for photo in found if photo.digest}
    overwritten = {}
    for before, now in zip(known, located, strict=True):
        if before.file in digest_of and digest_of[before.file] != before.digest:
            overwritten[now] = before.file
    return overwritten


def _unsettled_classes(known: Catalog, found: Sequence[Photo], settle_s: float) -> dict[str, float]:
    """Return the classes whose new photos have just changed, with the seconds since then."""
    learned = {(photo.class_name, photo.digest) for photo in known.photos}
    new = [photo for photo in found if (photo.class_name, photo.digest) not in learned]
    unsettled = {}
    for name, photos in by_class(new).items():
        age_s = time.time() - known.source.last_change_s([photo.file for photo in photos])
        if max(age_s, 0) < settle_s:
            unsettled[name] = age_s
    return unsettled
