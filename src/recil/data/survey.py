"""Finds how a run's data has changed since its last task."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.layout import Layout
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import Stored, decode_photos
from recil.data.reading import read_data
from recil.support.errors import InputError, name_some


@dataclass(frozen=True)
class Survey:
    known: Catalog  # the run's catalog, with each photo under its current file name
    stored: Mapping[str, Stored]  # every file that is present and can be decoded
    faults: Mapping[str, str]  # file -> why it cannot be decoded
    renamed: Mapping[str, str]  # new folder name -> the known class whose photos it holds
    found: list[Photo]  # every photo of the data, under its class's name
    of_new_classes: list[Photo]
    of_known_classes: list[Photo]  # only their new photos
    unsettled: Mapping[str, float]  # class skipped as still changing -> seconds since it changed
    warnings: list[str]

    def verified(self, settings: Settings) -> "Survey":
        """Return the survey with stored pixels that may be read. Damaged ones are decoded again."""
        stored, _ = decode_photos(self.known.source, self.here(self.found), framing_of(settings))
        return replace(self, stored={**self.stored, **stored})

    def here(self, photos: Sequence[Photo]) -> list[Photo]:
        return [photo for photo in photos if photo.file in self.stored]

    def gone(self, photos: Sequence[Photo]) -> list[Photo]:
        return [photo for photo in photos if photo.file not in self.stored]

    @property
    def vanished(self) -> list[str]:
        """The classes that are not retired, and of which the data has no photo left."""
        present = {photo.class_name for photo in self.found}
        return [name for name in self.known.classes if name not in present | {*self.known.retired}]

    def moved(self, arrivals: Sequence[Photo]) -> list[Photo]:
        """Return the known photos that have left their class, and are now in another one.

        They are among the `arrivals`, or were copied there before an earlier update.
        """
        digests = {photo.digest for photo in (*arrivals, *self.here(self.known.photos))}
        return [one for one in self.gone(self.known.photos) if one.digest and one.digest in digests]

    def edited(self, photos: Sequence[Photo]) -> list[Photo]:
        here = self.here(photos)
        return [one for one in here if one.digest not in (None, self.stored[one.file].digest)]


def take_survey(known: Catalog, settings: Settings, settle_s: float) -> Survey:
    """Compare the data with the run's catalog, by pixels, so that a renamed photo is not new."""
    source = known.source
    files, needs_table = source.files(), known.is_from_table and settings.labels != "none"
    layout = read_data(source, files, settings, known.photos, needs_table)
    if not layout.is_from_table:
        _require_same_layout(known, files, layout)
    stored, faults = decode_photos(source, layout.photos, framing_of(settings), verifies=False)
    found = [
        replace(photo, digest=stored[photo.file].digest) if photo.file in stored else photo
        for photo in layout.photos
    ]
    found = [
        replace(one, class_name=known.former_names.get(one.class_name, one.class_name))
        for one in found
    ]
    renamed = _renamed(known, found)
    found = [replace(one, class_name=renamed.get(one.class_name, one.class_name)) for one in found]
    located = _locate(known.photos, found)
    located += _edited_beside_their_originals(known, located, found)
    train, val = located[: len(known.train)], located[len(known.train) :]
    known = replace(known, train=train, val=val, is_from_table=needs_table or layout.is_from_table)

    placed = {photo.file for photo in located}
    copies = {(photo.class_name, photo.digest) for photo in located if photo.digest}
    unknown = [
        photo
        for photo in found
        if photo.file not in placed and (photo.class_name, photo.digest) not in copies
    ]
    ages_s = {
        name: time.time() - source.last_change_s([photo.file for photo in photos])
        for name, photos in by_class(unknown).items()
    }
    unsettled = {name: age_s for name, age_s in ages_s.items() if max(age_s, 0) < settle_s}
    settled = [photo for photo in unknown if photo.class_name not in unsettled]
    learned = set(known.classes)
    # The run's catalog leaves out photos of other contexts, so they must not count as new.
    context = settings.context or settings.train_context or None
    return Survey(
        known,
        stored,
        faults,
        renamed,
        found,
        [photo for photo in settled if photo.class_name not in learned],
        [one for one in settled if one.class_name in learned and context in (None, one.context)],
        unsettled,
        layout.warnings,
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

    A folder matches a class if the two share more than half the photos of the smaller one. It does
    not if they were moved out of a class that keeps most of its photos: they are then a new class.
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
            is_split_off = 2 * len(in_place[name]) >= sizes[name] and not in_place[name] & digests
            if 2 * count > min(len(digests), sizes[name]) and not is_split_off:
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


def _edited_beside_their_originals(
    known: Catalog, located: Sequence[Photo], found: Sequence[Photo]
) -> list[Photo]:
    """Return new images that have a moved validation photo's old name, marked as validation.

    Each may be a retouched copy of that photo, so it must not be trained on.
    """
    left = {photo.file for photo in known.val} - {photo.file for photo in located}
    digests = {None, *(photo.digest for photo in located)}
    return [
        replace(one, split="val") for one in found if one.file in left and one.digest not in digests
    ]


def _locate(known: Sequence[Photo], found: Sequence[Photo]) -> list[Photo]:
    """Return the known photos, each under the name of the file that holds its pixels.

    If no file does, the photo keeps its name, so a new image of that name inherits its split.
    If another known photo has moved to that name, or a table now gives that file another class,
    " (gone)" is appended instead.
    """
    digests = {photo.file: photo.digest for photo in found}
    # If the run stored no digests, assume that its photos are unchanged.
    known = [replace(photo, digest=photo.digest or digests.get(photo.file)) for photo in known]
    files = defaultdict(list)
    for photo in found:
        if photo.digest:
            files[photo.class_name, photo.digest].append(photo.file)
    places = {
        photo: photo.file if digests.get(photo.file) == photo.digest else same[0]
        for photo in known
        if (same := files.get((photo.class_name, photo.digest or "")))
    }
    classes = {photo.file: photo.class_name for photo in found}
    relabelled = {
        one.file for one in known if classes.get(one.file, one.class_name) != one.class_name
    }
    taken = {*places.values(), *relabelled}
    return [
        replace(one, file=places.get(one, f"{one.file} (gone)" if one.file in taken else one.file))
        for one in known
    ]
