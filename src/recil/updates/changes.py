"""Finds how a run's data differs from what its model has learned, and what it is to learn next."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

from recil.config.commands import UpdateSettings
from recil.config.settings import Settings
from recil.data.audit import audit
from recil.data.catalog import Catalog, split_catalog
from recil.data.class_order import order_classes
from recil.data.ingestion import left_out_as_unreadable
from recil.data.photo import Photo, by_class
from recil.data.survey import Survey, take_survey
from recil.data.taught import is_taught
from recil.errors import InputError, name_some
from recil.runs.folder import Run
from recil.runs.results import ClassChanges
from recil.runs.stored_run import stored_catalog
from recil.updates.classes import renames, require_no_merge, with_names, with_retirements
from recil.updates.new_photos import with_known_splits, with_splits


@dataclass(frozen=True)
class Changes:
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
        return replace(self, added=added, removed=removed)

    @property
    def forgotten(self) -> list[Photo]:
        """The removed photos that no file of the data shows any more."""
        present = {photo.digest for photo in self.survey.found}
        return [photo for photo in self.removed if photo.digest not in present]

    @property
    def counts(self) -> ClassChanges:
        in_class = {(photo.class_name, photo.digest) for photo in self.survey.found}
        forgotten, overwritten = set(self.forgotten), self.survey.overwritten
        left = (one for one in self.removed if (one.class_name, one.digest) not in in_class)
        photos = {
            "added_photos": self.added,
            "moved_photos": [one for one in left if one not in forgotten],
            "deleted_photos": [one for one in self.forgotten if one not in overwritten],
            "replaced_photos": [one for one in self.forgotten if one in overwritten],
        }
        counts = {name: {**Counter(one.class_name for one in own)} for name, own in photos.items()}
        return self.asked.model_copy(update=counts)

    def catalog(self, needs_pixels: bool = False) -> Catalog:
        """Return the run's catalog after the changes.

        A task that `needs_pixels` leaves out retired classes, and training photos that are gone.
        """
        survey, known, new, removed = self.survey, self.survey.known, self.new, set(self.removed)
        photos = [photo for photo in known.photos if photo not in removed]
        if needs_pixels:
            photos = [one for one in photos if one.file in survey.stored or one.split == "val"]
            answered = [
                len(known.answered_labels(end)) for end in (0, *accumulate(known.increments))
            ]
            known = replace(
                known,
                classes=[name for name in known.classes if name not in known.retired],
                increments=[after - before for before, after in pairwise(answered)],
            )
        classes = known.classes + new.classes
        train, val = _train_and_val([*photos, *self.added, *new.photos], classes)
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
        return audit(catalog, survey.stored)


def find_changes(run: Run, asked: UpdateSettings, settings: Settings) -> Changes:
    """Compare the data and the options with the run. Photos are the same if their pixels are."""
    known = stored_catalog(run, settings)
    renamed = renames(known, asked)
    survey = take_survey(with_names(known, renamed), settings, asked.settle_seconds)
    if asked.has_floor and not survey.stored:
        raise InputError(
            f"{settings.data} holds no photo at all.", "Check that its disk is mounted."
        )
    require_no_merge(survey, renamed)
    survey, retired, restored = with_retirements(survey, asked)

    known, waiting = survey.known, {*survey.unsettled, *survey.known.retired}
    settled = [photo for photo in survey.found if photo.class_name not in waiting]
    of_new = [photo for photo in settled if photo.class_name not in known.classes]
    # The run's catalog leaves out photos of other contexts, so they must not count as new.
    contexts = {settings.context or settings.train_context} - {None}
    of_known = [one for one in settled if one.class_name in known.classes]
    warnings = _unreadable(survey, of_new, settings.skip_unreadable)
    warnings += _unreadable(survey, of_known, may_skip=True)
    of_known = [one for one in survey.here(of_known) if contexts <= {one.context}]
    new, incomplete = _new_classes(survey, settings, survey.here(of_new))

    if survey.stored and not settings.validation_share:
        survey, added, removed = _as_a_fresh_run_would(survey, of_known)
    else:
        learned = {(photo.class_name, photo.digest) for photo in known.photos}
        unknown = [one for one in of_known if (one.class_name, one.digest) not in learned]
        added, removed = with_splits(survey, settings, unknown), []
    removed += _taken_out(survey, forgets=settings.deleted == "forget")
    asked_for = ClassChanges(retired=retired, restored=restored, renamed=renamed)
    warnings = survey.layout.warnings + warnings
    changes = Changes(survey, asked_for, new, incomplete, added, removed, warnings)
    if not asked.deleted:
        _require_no_mass_deletion(changes)
    return changes


def _new_classes(
    survey: Survey, settings: Settings, photos: list[Photo]
) -> tuple[Catalog, list[str]]:
    """Return a catalog of the new classes that can be learned, and the names of the others."""
    names = order_classes({photo.class_name for photo in photos}, "sorted", seed=0)
    catalog, _ = split_catalog(survey.known.source, names, photos, settings)
    split = catalog.photos
    if settings.validation_share:
        split = with_known_splits(survey, split)
    train, val = _train_and_val(split, names)
    incomplete = replace(catalog, train=train, val=val).incomplete
    ready = [name for name in names if name not in incomplete]
    train, val = _train_and_val(split, ready)
    return replace(catalog, classes=ready, train=train, val=val), incomplete


def _as_a_fresh_run_would(
    survey: Survey, today: list[Photo]
) -> tuple[Survey, list[Photo], list[Photo]]:
    """Let the data alone say which photos are held out. Return those that come and go by that."""
    known, has_split = survey.known, any(photo.split for photo in survey.found)
    now = {(one.class_name, one.digest, one.split or "train"): one for one in today}
    then = {(one.class_name, one.digest, one.split) for one in known.photos}
    present = {(one.class_name, one.digest) for one in today}
    added = [replace(one, split=key[2]) for key, one in now.items() if key not in then]
    removed = [
        one
        for one in known.photos
        if (one.class_name, one.digest, one.split) not in now
        and ((one.class_name, one.digest) in present or (one.split == "val" and not has_split))
    ]
    return replace(survey, known=replace(known, is_cross_validated=not has_split)), added, removed


def _taken_out(survey: Survey, forgets: bool) -> list[Photo]:
    """Return the known photos that have moved and, if the run `forgets`, that were deleted."""
    known, homes = survey.known, {photo.digest: photo.class_name for photo in survey.found}
    waiting, vanished = {*survey.unsettled, *known.retired}, {*survey.vanished}

    def is_out(photo: Photo) -> bool:
        if photo.class_name in waiting or photo.file in survey.faults:
            return False
        if photo.digest in homes:
            return homes[photo.digest] not in survey.unsettled
        return is_taught(photo.file) or (forgets and photo.class_name not in vanished)

    return [*filter(is_out, survey.gone(known.photos))]


def _require_no_mass_deletion(changes: Changes) -> None:
    """Refuse to guess whether photos were wrong, or were merely archived."""
    had = Counter(one.class_name for one in changes.survey.known.photos)
    added, removed = (
        [photo for photo in photos if not is_taught(photo.file)]
        for photos in (changes.added, changes.removed)
    )
    counts = changes.only(added, removed).counts
    if depleted := [
        f"{name} ({lost:,} of {had[name]:,})"
        for name, lost in counts.deleted_photos.items()
        if 2 * lost > had[name] and name not in counts.added_photos
    ]:
        raise InputError(
            f"Most photos of {name_some(depleted, most=20)} are deleted. Nothing was changed.",
            "If they were wrong, unlearn them: --deleted forget\n"
            "If they were only archived, keep them: --deleted keep",
        )


def _unreadable(survey: Survey, photos: Sequence[Photo], may_skip: bool) -> list[str]:
    faults = {photo.file: survey.faults[photo.file] for photo in survey.gone(photos)}
    return left_out_as_unreadable(faults, may_skip)


def _train_and_val(
    photos: Sequence[Photo], classes: Collection[str]
) -> tuple[list[Photo], list[Photo]]:
    """Return the training and the validation photos of `classes`, in the order of the classes."""
    members = by_class(photos)
    ordered = [photo for name in classes for photo in members[name]]
    train, val = ([one for one in ordered if one.split == split] for split in ("train", "val"))
    return train, val
