"""Extends a run's catalog with the photos that a survey of its data has found.

No photo ever moves between training and validation.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from recil.config.settings import Settings
from recil.data.audit import audit
from recil.data.catalog import Catalog, split_catalog
from recil.data.class_order import order_classes
from recil.data.framing import framing_of
from recil.data.ingestion import left_out_as_unreadable, with_digests
from recil.data.photo import Photo, by_class
from recil.data.sessions import find_sessions
from recil.data.split import group_into_bursts, split_photos
from recil.data.survey import Survey

# Fewer new photos of a known class are most likely corrections, and are all trained on.
_FEWEST_TO_SPLIT = 20


def new_classes(survey: Survey, settings: Settings) -> tuple[Catalog, list[str]]:
    """Return a catalog of the new classes that can be learned, and the names of the others.

    A class can be learned once it has both training and validation photos.
    """
    found = survey.of_new_classes
    names = order_classes({photo.class_name for photo in found}, "sorted", seed=0)
    catalog, _ = split_catalog(survey.known.source, names, found, settings)
    warnings = unreadable(survey, catalog.photos, settings.skip_unreadable)
    train, val = _train_and_val(_with_known_splits(survey, survey.here(catalog.photos)), names)
    complete = by_class(train).keys() & by_class(val).keys()
    ready = [name for name in names if name in complete]
    train, val = _train_and_val(train + val, ready)
    catalog = replace(
        catalog, classes=ready, train=train, val=val, warnings=catalog.warnings + warnings
    )
    return catalog, [name for name in names if name not in complete]


def added_photos(survey: Survey, settings: Settings) -> list[Photo]:
    """Return the new photos of known classes, each assigned to training or validation."""
    added = survey.here(survey.of_known_classes)
    if added and not added[0].split:
        validated, counts = (
            by_class(survey.here(survey.known.val)),
            Counter(one.class_name for one in added),
        )
        few = {name for name in counts if counts[name] < _FEWEST_TO_SPLIT and validated[name]}
        many = [photo for photo in added if photo.class_name not in few]
        by_session = _split_by_session(survey, settings, many)
        done = by_class(by_session).keys()
        added = [
            *(replace(photo, split="train") for photo in added if photo.class_name in few),
            *by_session,
            *_split_by_burst(survey, settings, [one for one in many if one.class_name not in done]),
        ]
    return _with_known_splits(survey, added)


def for_incremental_task(
    survey: Survey, new: Catalog, added: Sequence[Photo], moved: Sequence[Photo]
) -> Catalog:
    """Return the run's catalog with the new classes and photos.

    Photos that are merely gone stay listed, since the model has still learned them.
    """
    known, left = survey.known, set(moved)
    kept = [photo for photo in known.photos if photo not in left]
    return _joined(survey, known, new, [*kept, *added], [])


def for_joint_task(
    survey: Survey,
    new: Catalog,
    added: Sequence[Photo],
    moved: Sequence[Photo],
    warnings: list[str],
) -> Catalog:
    """Return the run's catalog with the new classes and photos, and without the retired classes.

    Training photos that are gone are dropped. Validation photos stay listed, as they may come back.
    """
    known, left = survey.known, set(moved)
    edited = survey.edited(known.photos)
    current = with_digests(edited, survey.stored)
    now = dict(zip(edited, _with_known_splits(survey, current), strict=True))
    kept = [now.get(one, one) for one in survey.here(known.train) + known.val if one not in left]
    ends = list(accumulate(known.increments))
    answered = [len(known.answered_labels(end)) for end in (0, *ends)]
    known = replace(
        known,
        classes=[name for name in known.classes if name not in known.retired],
        increments=[after - before for before, after in pairwise(answered)],
    )
    return _joined(survey, known, new, [*kept, *added], warnings)


def depleted_classes(survey: Survey, moved: Sequence[Photo], catalog: Catalog) -> list[str]:
    """Return the classes of `catalog` that have lost over half of their training photos.

    Photos that were moved to another class are not lost.
    """
    left = set(moved)
    had = Counter(photo.class_name for photo in survey.known.train if photo not in left)
    has = Counter(photo.class_name for photo in catalog.train)
    return [name for name in catalog.classes if 2 * has[name] < had[name]]


def _joined(
    survey: Survey, known: Catalog, new: Catalog, old: list[Photo], warnings: list[str]
) -> Catalog:
    classes = known.classes + new.classes
    train, val = _train_and_val(old + new.photos, classes)
    catalog = replace(
        known,
        classes=classes,
        increments=[*known.increments, len(new.classes)],
        train=train,
        val=val,
        warnings=[*survey.warnings, *new.warnings, *warnings],
        doubts=new.doubts,
        one_session=[name for name in known.one_session if name in classes] + new.one_session,
    )
    return audit(catalog, survey.stored)


def _train_and_val(
    photos: Sequence[Photo], classes: Sequence[str]
) -> tuple[list[Photo], list[Photo]]:
    """Return the training and the validation photos of `classes`, in the order of the classes."""
    members = by_class(photos)
    ordered = [photo for name in classes for photo in members[name]]
    train, val = ([one for one in ordered if one.split == split] for split in ("train", "val"))
    return train, val


def _split_by_session(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Split the new photos of the classes that are validated on sessions of their own.

    A photo of a validation session joins it. All others are trained on.
    """
    if settings.split != "session":
        return []
    validated, split = by_class(survey.here(survey.known.val)), []
    named = {photo.file: photo.session for photo in survey.found}
    taken_s = {file: entry.taken_s for file, entry in survey.stored.items()}
    for name, photos in by_class(added).items():
        if validated[name] and name not in survey.known.one_session:
            known = [replace(one, session=named.get(one.file)) for one in validated[name]]
            sessions = find_sessions(known + photos, taken_s)
            held_out = {one for same in sessions if any(one.split for one in same) for one in same}
            split += [replace(one, split="val" if one in held_out else "train") for one in photos]
    return split


def _split_by_burst(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Split new photos among themselves. One in a known photo's burst joins that photo's split."""
    groups = [[photo] for photo in added]
    if settings.split != "photo":
        names = {photo.class_name for photo in added}
        known = [one for one in survey.here(survey.known.photos) if one.class_name in names]
        groups = []
        for burst in group_into_bursts(known + added, survey.known.source, framing_of(settings)):
            # A burst in both splits, as from a fixed camera, is split photo by photo again.
            is_split = {"train", "val"} <= {photo.split for photo in burst}
            groups += [[photo] for photo in burst] if is_split else [burst]
    free = [group for group in groups if not any(photo.split for photo in group)]
    # A class's only new burst goes wholly to training, if the class has validation photos.
    counts = Counter(group[0].class_name for group in free)
    validated = by_class(survey.here(survey.known.val))
    free = [
        one for one in free if counts[one[0].class_name] > 1 or not validated[one[0].class_name]
    ]
    assigned = split_photos([photo for group in free for photo in group], free)
    held_out = {photo.file for photo in assigned if photo.split == "val"}
    for group in groups:
        if any(photo.split == "val" for photo in group):
            held_out.update(photo.file for photo in group)
    return [replace(one, split="val" if one.file in held_out else "train") for one in added]


def _with_known_splits(survey: Survey, photos: Sequence[Photo]) -> list[Photo]:
    """Give each photo the split of the known photo with the same pixels, if there is one.

    A photo that was moved to another class, as when a label is corrected, thus keeps its split.
    """
    splits = {photo.digest: photo.split for photo in survey.known.photos}
    return [replace(photo, split=splits.get(photo.digest, photo.split)) for photo in photos]


def unreadable(survey: Survey, photos: Sequence[Photo], may_skip: bool) -> list[str]:
    faults = {photo.file: survey.faults[photo.file] for photo in survey.gone(photos)}
    return left_out_as_unreadable(faults, may_skip)
