"""Finds how a run's data differs from what its model has learned, and what it is to learn next.

Two photos are the same if their pixels are. `find_changes` reads the run and the data into a
`Survey`, and `diff_photos` decides from that which photos come and go.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

from recil.config.commands import UpdateSettings
from recil.config.settings import Settings
from recil.data.audit import audit
from recil.data.catalog import Catalog
from recil.data.class_order import order_classes
from recil.data.ingestion import skip_or_refuse_unreadable
from recil.data.listing import split_catalog
from recil.data.photo import Photo, by_class
from recil.data.survey import Survey, take_survey
from recil.data.taught import is_taught
from recil.errors import InputError, list_some
from recil.runs.folder import Run
from recil.runs.results import ClassChanges
from recil.runs.stored_run import stored_catalog
from recil.updates.classes import parse_renames, rename_classes, require_no_merge, retire_classes
from recil.updates.new_photos import inherit_splits, split_added_photos


class PhotoDiff(NamedTuple):
    """The photos that the known classes gain and lose. A moved photo is among both."""

    added: Sequence[Photo]
    removed: Sequence[Photo]  # moved, overwritten or deleted
    is_cross_validated: bool  # whether the run has no validation photos from now on


@dataclass(frozen=True)
class Changes:
    """All that an update has found to do. It is false if there is nothing."""

    survey: Survey
    asked: ClassChanges  # the classes that are renamed, retired or restored
    new: Catalog  # the new classes that can be learned
    incomplete: Sequence[str]  # the new classes that cannot be learned yet
    added: Sequence[Photo]  # to known classes
    removed: Sequence[Photo]  # from known classes: moved, overwritten or deleted
    warnings: Sequence[str]  # about files that are left out

    def __bool__(self) -> bool:
        return bool(self.new.classes or self.added or self.removed or self.asked != ClassChanges())

    def only(self, added: Sequence[Photo], removed: Sequence[Photo]) -> Self:
        """Return these changes, with fewer of the known classes' photos coming and going."""
        return replace(self, added=added, removed=removed)

    @property
    def forgotten(self) -> list[Photo]:
        """The removed photos that are nowhere in the data any more."""
        return _nowhere_in_data(self.survey, self.removed)

    @property
    def counts(self) -> ClassChanges:
        """The changes to the known classes, as the task's record has them."""
        return count_changes(self.survey, self.added, self.removed, self.asked)

    def catalog(self, needs_pixels: bool = False) -> Catalog:
        """Return the run's catalog after the changes.

        A task that `needs_pixels` leaves out retired classes, and training photos that are gone.
        """
        known = self.survey.known
        stored = self.survey.stored
        new = self.new
        removed = set(self.removed)
        kept = [photo for photo in known.photos if photo not in removed]
        if needs_pixels:
            kept = [photo for photo in kept if photo.file in stored or photo.split == "val"]
            known = _without_retired_classes(known)

        classes = known.classes + new.classes
        train, val = _train_and_val([*kept, *self.added, *new.photos], classes)
        catalog = replace(
            known,
            classes=classes,
            increments=[*known.increments, len(new.classes)],
            train=train,
            val=val,
            warnings=new.warnings,
            doubts=new.doubts,
            one_session=[name for name in known.one_session if name in classes] + new.one_session,
        )
        return audit(catalog, stored)


def find_changes(run: Run, asked: UpdateSettings, settings: Settings) -> Changes:
    """Compare the data and the update's options with the run."""
    known = stored_catalog(run, settings)
    renamed = parse_renames(known, asked.rename)
    survey = take_survey(rename_classes(known, renamed), settings, asked.settle_seconds)
    if asked.has_min_accuracy and not survey.stored:
        raise InputError(
            f"{settings.data} holds no photo at all.", "Check that its disk is mounted."
        )
    require_no_merge(survey, renamed)
    survey, retired, restored = retire_classes(survey, asked.retire, asked.restore)

    of_known_classes, of_new_classes = _settled_photos(survey)
    warnings = list(survey.layout.warnings)
    warnings += _unreadable_warnings(survey, of_new_classes, may_skip=settings.skip_unreadable)
    warnings += _unreadable_warnings(survey, of_known_classes, may_skip=True)
    new, incomplete = _new_classes(survey, settings, survey.here(of_new_classes))

    diff = diff_photos(survey, settings)
    if not asked.deleted:
        require_no_mass_deletion(survey, diff)
    known = replace(survey.known, is_cross_validated=diff.is_cross_validated)
    return Changes(
        survey=replace(survey, known=known),
        asked=ClassChanges(retired=retired, restored=restored, renamed=renamed),
        new=new,
        incomplete=incomplete,
        added=diff.added,
        removed=diff.removed,
        warnings=warnings,
    )


def diff_photos(survey: Survey, settings: Settings) -> PhotoDiff:
    """Return the photos that the known classes gain and lose."""
    of_known_classes, _ = _settled_photos(survey)
    current = survey.here(of_known_classes)
    # The run's catalog leaves out photos of other contexts, so they must not count as new.
    if context := settings.context or settings.train_context:
        current = [photo for photo in current if photo.context == context]

    if survey.stored and not settings.validation_share:
        diff = _follow_split_of_data(survey, current)
    else:
        learned = _identities(survey.known.photos)
        unknown = [photo for photo in current if _identity(photo) not in learned]
        added = split_added_photos(survey, settings, unknown)
        diff = PhotoDiff(added, [], survey.known.is_cross_validated)

    taken_out = _moved_or_deleted(survey, forgets=settings.deleted == "forget")
    return diff._replace(removed=[*diff.removed, *taken_out])


def count_changes(
    survey: Survey, added: Sequence[Photo], removed: Sequence[Photo], asked: ClassChanges
) -> ClassChanges:
    """Return `asked` with each class's counts of added, moved, deleted and replaced photos."""
    in_data = _identities(survey.found)
    forgotten = _nowhere_in_data(survey, removed)
    unmoved = in_data | _identities(forgotten)
    moved = [photo for photo in removed if _identity(photo) not in unmoved]
    replaced = [photo for photo in forgotten if photo in survey.overwritten]
    deleted = [photo for photo in forgotten if photo not in survey.overwritten]
    counts = {
        "added_photos": _count_by_class(added),
        "moved_photos": _count_by_class(moved),
        "deleted_photos": _count_by_class(deleted),
        "replaced_photos": _count_by_class(replaced),
    }
    return asked.model_copy(update=counts)


def require_no_mass_deletion(survey: Survey, diff: PhotoDiff) -> None:
    """Refuse to guess whether most of a class's photos were wrong, or were merely archived."""
    added = [photo for photo in diff.added if not is_taught(photo.file)]
    removed = [photo for photo in diff.removed if not is_taught(photo.file)]
    counts = count_changes(survey, added, removed, ClassChanges())
    sizes = _count_by_class(survey.known.photos)
    depleted = [
        f"{name} ({deleted:,} of {sizes[name]:,})"
        for name, deleted in counts.deleted_photos.items()
        if 2 * deleted > sizes[name] and name not in counts.added_photos
    ]
    if depleted:
        raise InputError(
            f"Most photos of {list_some(depleted, most=20)} are deleted. Nothing was changed.",
            "If they were wrong, unlearn them: --deleted forget\n"
            "If they were only archived, keep them: --deleted keep",
        )


def _settled_photos(survey: Survey) -> tuple[list[Photo], list[Photo]]:
    """Return the data's photos of known classes, and those of new classes.

    Classes that are retired, or may still be being copied, are left out.
    """
    known = survey.known
    skipped = {*survey.unsettled, *known.retired}
    settled = [photo for photo in survey.found if photo.class_name not in skipped]
    of_known = [photo for photo in settled if photo.class_name in known.classes]
    of_new = [photo for photo in settled if photo.class_name not in known.classes]
    return of_known, of_new


def _new_classes(
    survey: Survey, settings: Settings, photos: list[Photo]
) -> tuple[Catalog, list[str]]:
    """Return a catalog of the new classes that can be learned, and the names of the others."""
    names = order_classes({photo.class_name for photo in photos}, "sorted", seed=0)
    catalog, _ = split_catalog(survey.known.source, names, photos, settings)
    photos = catalog.photos
    if settings.validation_share:
        photos = inherit_splits(survey, photos)

    train, val = _train_and_val(photos, names)
    incomplete = replace(catalog, train=train, val=val).incomplete
    ready = [name for name in names if name not in incomplete]
    train, val = _train_and_val(photos, ready)
    return replace(catalog, classes=ready, train=train, val=val), incomplete


def _follow_split_of_data(survey: Survey, current: list[Photo]) -> PhotoDiff:
    """Let the data alone say which photos are held out, as it would in a fresh run.

    A photo that changes between training and validation is both removed and added.
    """
    has_split = any(photo.split for photo in survey.found)
    with_splits = [replace(photo, split=photo.split or "train") for photo in current]
    now = {(_identity(photo), photo.split): photo for photo in with_splits}
    before = {(_identity(photo), photo.split) for photo in survey.known.photos}
    added = [photo for key, photo in now.items() if key not in before]

    present = _identities(current)
    removed = []
    for photo in survey.known.photos:
        if (_identity(photo), photo.split) in now:
            continue
        has_changed_split = _identity(photo) in present
        is_validation_over = photo.split == "val" and not has_split
        if has_changed_split or is_validation_over:
            removed.append(photo)
    return PhotoDiff(added, removed, is_cross_validated=not has_split)


def _moved_or_deleted(survey: Survey, forgets: bool) -> list[Photo]:
    """Return the known photos that have moved and, if the run `forgets`, that were deleted."""
    class_of_digest = {photo.digest: photo.class_name for photo in survey.found}
    skipped = {*survey.unsettled, *survey.known.retired}
    vanished = set(survey.vanished)

    def is_taken_out(photo: Photo) -> bool:
        if photo.class_name in skipped or photo.file in survey.faults:
            return False
        if photo.digest in class_of_digest:  # it goes once its new class can take it
            return class_of_digest[photo.digest] not in survey.unsettled
        if is_taught(photo.file):  # an operator has taken it back
            return True
        return forgets and photo.class_name not in vanished

    return [photo for photo in survey.gone(survey.known.photos) if is_taken_out(photo)]


def _nowhere_in_data(survey: Survey, photos: Sequence[Photo]) -> list[Photo]:
    present = {photo.digest for photo in survey.found}
    return [photo for photo in photos if photo.digest not in present]


def _unreadable_warnings(survey: Survey, photos: Sequence[Photo], may_skip: bool) -> list[str]:
    faults = {photo.file: survey.faults[photo.file] for photo in survey.gone(photos)}
    return skip_or_refuse_unreadable(faults, may_skip)


def _without_retired_classes(catalog: Catalog) -> Catalog:
    """Drop the retired classes from the catalog's classes and increments."""
    task_ends = [0, *accumulate(catalog.increments)]
    class_counts = [len(catalog.answered_labels(end)) for end in task_ends]
    return replace(
        catalog,
        classes=[name for name in catalog.classes if name not in catalog.retired],
        increments=[after - before for before, after in pairwise(class_counts)],
    )


def _train_and_val(
    photos: Sequence[Photo], classes: Collection[str]
) -> tuple[list[Photo], list[Photo]]:
    """Return the training and the validation photos of `classes`, in the order of the classes."""
    members = by_class(photos)
    ordered = [photo for name in classes for photo in members[name]]
    train = [photo for photo in ordered if photo.split == "train"]
    val = [photo for photo in ordered if photo.split == "val"]
    return train, val


def _identity(photo: Photo) -> tuple[str, str | None]:
    """Return what a model knows of a photo: its class and its pixels, but not its file."""
    return photo.class_name, photo.digest


def _identities(photos: Iterable[Photo]) -> set[tuple[str, str | None]]:
    return {_identity(photo) for photo in photos}


def _count_by_class(photos: Iterable[Photo]) -> dict[str, int]:
    return dict(Counter(photo.class_name for photo in photos))
