"""Finds how a run's data has changed since its last task."""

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
from recil.data.pixel_store import Stored, as_stored, decode_photos
from recil.data.reading import read_data
from recil.data.taught import is_taught
from recil.errors import InputError, name_some


@dataclass(frozen=True)
class Survey:
    known: Catalog  # the run's catalog, with each photo under its current file name
    stored: Mapping[str, Stored]  # every file that is present and can be decoded
    faults: Mapping[str, str]  # file -> why it cannot be decoded
    renamed: Mapping[str, str]  # new folder name -> the known class whose photos it holds
    found: list[Photo]  # every photo of the data, under its class's name
    overwritten: Mapping[Photo, str]  # known photo -> its former file, which holds another image
    unsettled: Mapping[str, float]  # class skipped as still changing -> seconds since it changed
    layout: Layout

    def here(self, photos: Sequence[Photo]) -> list[Photo]:
        return [photo for photo in photos if photo.file in self.stored]

    def gone(self, photos: Sequence[Photo]) -> list[Photo]:
        return [photo for photo in photos if photo.file not in self.stored]

    @property
    def vanished(self) -> list[str]:
        """The classes that are not retired, and of which the user's data has no photo left."""
        had, has = (
            {photo.class_name for photo in photos if not is_taught(photo.file)}
            for photos in (self.known.photos, self.found)
        )
        gone = had - has - {*self.known.retired}
        return [name for name in self.known.classes if name in gone]

    @property
    def untaught(self) -> list[str]:
        """The classes whose last photo was taken back or relabelled at the station."""
        relabelled = {photo.digest for photo in self.found if is_taught(photo.file)}
        left = [one for one in self.known.photos if not is_taught(one.file)]
        left = [one for one in left if one.digest not in relabelled] + self.found
        names = {photo.class_name for photo in left} | {*self.known.retired}
        return [name for name in self.known.classes if name not in names]


def take_survey(known: Catalog, settings: Settings, settle_s: float) -> Survey:
    """Compare the data with the run's catalog, by pixels, so that a renamed photo is not new."""
    source = known.source
    files, needs_table = source.files(), known.is_from_table and settings.labels != "none"
    layout = read_data(source, files, settings, known.photos, needs_table)
    _require_one_label(known, layout)
    if not layout.is_from_table:
        _require_same_layout(known, files, layout)
    photos = layout.photos + _like_the_data(source.taught_photos(), layout, known, settings)
    stored, faults = decode_photos(source, photos, framing_of(settings), verifies=False)
    found = [
        as_stored(photo, stored[photo.file]) if photo.file in stored else photo for photo in photos
    ]
    taught = {photo.digest for photo in found if photo.digest and is_taught(photo.file)}
    relabelled = {one.file for one in found if one.digest in taught and not is_taught(one.file)}
    stored = {file: one for file, one in stored.items() if file not in relabelled}
    found = [photo for photo in found if photo.file not in relabelled]
    found = [
        replace(one, class_name=known.former_names.get(one.class_name, one.class_name))
        for one in found
    ]
    renamed = _renamed(known, [photo for photo in found if not is_taught(photo.file)])
    found = [replace(one, class_name=renamed.get(one.class_name, one.class_name)) for one in found]
    located = _locate(known.photos, found)
    other_images = {photo.file: photo.digest for photo in found if photo.digest}
    overwritten = {
        now: then.file
        for then, now in zip(known.photos, located, strict=True)
        if other_images.get(then.file, then.digest) != then.digest
    }
    train, val = located[: len(known.train)], located[len(known.train) :]
    known = replace(known, train=train, val=val, is_from_table=needs_table or layout.is_from_table)

    learned = {(photo.class_name, photo.digest) for photo in located}
    unknown = [photo for photo in found if (photo.class_name, photo.digest) not in learned]
    ages_s = {
        name: time.time() - source.last_change_s([photo.file for photo in photos])
        for name, photos in by_class(unknown).items()
    }
    unsettled = {name: age_s for name, age_s in ages_s.items() if max(age_s, 0) < settle_s}
    return Survey(known, stored, faults, renamed, found, overwritten, unsettled, layout)


def _like_the_data(
    taught: Sequence[Photo], layout: Layout, known: Catalog, settings: Settings
) -> list[Photo]:
    """Give taught photos the run's context and, if the data has a split of its own, a side."""
    own = layout.photos or [photo for photo in known.photos if not is_taught(photo.file)]
    validated = {photo.class_name for photo in own if photo.split == "val"}
    sides = {photo.file: photo.split for photo in known.photos}

    def side(photo: Photo, number: int) -> Split | None:
        is_held_out = photo.class_name not in validated and number % 5 == 1
        return sides.get(photo.file) or ("val" if is_held_out else "train")

    context = settings.context or settings.train_context
    return [
        replace(photo, context=context, split=side(photo, number) if validated else None)
        for members in by_class(taught).values()
        for number, photo in enumerate(members)
    ]


def _require_one_label(known: Catalog, layout: Layout) -> None:
    """Refuse tables that disagree about a learned photo, since one of them is a correction."""
    learned = {photo.file for photo in known.photos}
    if disputed := [file for file in layout.left_out.get(SEVERAL_LABELS, ()) if file in learned]:
        raise InputError(
            f"{layout.origin}, where learned photos now have several labels "
            f"({len(disputed):,}): {name_some(disputed)}.",
            "Give each photo one row. If a table is an old copy, remove it, or name the right one "
            "with --labels.",
        )


def _require_same_layout(known: Catalog, files: Sequence[str], layout: Layout) -> None:
    read = {photo.file for photo in layout.photos}
    if hidden := sorted({photo.file for photo in known.photos} & set(files) - read):
        raise InputError(
            f"{name_some(sorted(read), 2)} follow another layout than the run's photos, "
            f"such as {hidden[0]}.",
            "Arrange the new folders like the old ones.",
        )


def _renamed(known: Catalog, found: Sequence[Photo]) -> dict[str, str]:
    """Map each renamed folder to its known class.

    A folder matches a class if the two share more than half the photos of the smaller one. While
    the class's own folder keeps most of its photos, only a mere copy of that matches.
    """
    class_of = {photo.digest: photo.class_name for photo in known.photos if photo.digest}
    class_of = {one: name for name, own in known.retired.items() for one in own} | class_of
    sizes = Counter(class_of.values())
    in_place = defaultdict(set)
    for photo in found:
        if class_of.get(photo.digest or "") == photo.class_name:
            in_place[photo.class_name].add(photo.digest)
    renamed = {}
    for folder, photos in by_class(found).items():
        digests = {photo.digest for photo in photos}
        shared = Counter(class_of[digest] for digest in digests if digest in class_of)
        if folder not in (*known.classes, *known.retired) and shared:
            ((name, count),) = shared.most_common(1)
            if 2 * len(in_place[name]) >= sizes[name]:
                is_same = count == len(digests) and bool(in_place[name] & digests)
            else:
                is_same = 2 * count > min(len(digests), sizes[name])
            if is_same:
                renamed[folder] = name
    renamed = _without_halves(renamed, found)
    for folder, name in renamed.items():
        if not in_place[name] and any(photo.class_name == name for photo in found):
            raise InputError(
                f"{folder} holds the photos that were learned as {name}, and {name} holds others.",
                "If the others show a new part, give their folder a new name. If not, merge both.",
            )
    return renamed


def _without_halves(renamed: dict[str, str], found: Sequence[Photo]) -> dict[str, str]:
    """Leave out the folders among which one class's photos were divided: they are new classes."""
    members, halves = by_class(found), set[str]()
    for one, other in combinations(renamed, 2):
        own, others = ({photo.digest for photo in members[folder]} for folder in (one, other))
        if renamed[one] == renamed[other] and not own & others:
            halves |= {one, other}
    return {folder: name for folder, name in renamed.items() if folder not in halves}


def _locate(known: Sequence[Photo], found: Sequence[Photo]) -> list[Photo]:
    """Return the known photos, each under the name of a file of its class that holds its pixels.

    If there is none, the photo keeps its name, which is marked if another photo now has it.
    """
    files = defaultdict(list)
    for photo in found:
        files[photo.class_name, photo.digest].append(photo.file)

    def place(photo: Photo) -> str:
        if same := files.get((photo.class_name, photo.digest)):
            return photo.file if photo.file in same else same[0]
        return f"{photo.file} (was {photo.digest})" if photo.file in now else photo.file

    def as_it_is_now(photo: Photo) -> Photo:
        if not (own := now.get(file := place(photo))):
            return replace(photo, file=file)
        return replace(photo, file=file, session=own.session, item=own.item, taken_s=own.taken_s)

    now = {photo.file: photo for photo in found if photo.digest}
    return [*map(as_it_is_now, known)]
