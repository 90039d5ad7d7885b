"""Divides an update's new photos into training and validation. No known photo changes sides."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.photo import Photo, by_class, keep_items_together
from recil.data.pixel_store import with_digests
from recil.data.sessions import photos_in_same_sessions
from recil.data.split import group_into_bursts, split_photos
from recil.data.survey import Survey

# Fewer new photos of a known class are most likely corrections, and are all trained on.
_FEWEST_TO_SPLIT = 20


def split_added_photos(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Return the new photos of known classes, each assigned to training or validation."""
    if not added or added[0].split:  # the data has a split of its own
        return inherit_splits(survey, added)

    validation_photos = _validation_photos(survey)
    counts = Counter(photo.class_name for photo in added)
    corrections = []
    others = []
    for photo in added:
        if counts[photo.class_name] < _FEWEST_TO_SPLIT and validation_photos[photo.class_name]:
            corrections.append(replace(photo, split="train"))
        else:
            others.append(photo)

    by_session = _split_by_session(survey, settings, others)
    done = {photo.class_name for photo in by_session}
    remaining = [photo for photo in others if photo.class_name not in done]
    by_burst = _split_by_burst(survey, settings, remaining)

    assigned = keep_items_together(corrections + by_session + by_burst, survey.known.photos)
    return inherit_splits(survey, assigned)


def inherit_splits(survey: Survey, photos: Sequence[Photo]) -> list[Photo]:
    """Give each photo the split of the known one with its pixels, or else with its file's name.

    So a photo that was moved to another class keeps its split, and so does a retouched one.
    """
    by_digest = {photo.digest: photo.split for photo in survey.known.photos}
    by_file = {file: photo.split for photo, file in survey.overwritten.items()}
    return [
        replace(photo, split=by_digest.get(photo.digest) or by_file.get(photo.file) or photo.split)
        for photo in photos
    ]


def _split_by_session(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Split the new photos of the classes that are validated on sessions of their own.

    A photo of a validation session joins it. All others are trained on.
    """
    if settings.split != "session":
        return []
    validation_photos = _validation_photos(survey)
    assigned = []
    for name, photos in by_class(added).items():
        if validation_photos[name] and name not in survey.known.one_session:
            # The stored split may lack the capture times, which the pixel store has.
            with_times = with_digests(validation_photos[name], survey.stored)
            held_out = {photo.file for photo in photos_in_same_sessions(with_times, photos)}
            assigned += _assign(photos, held_out)
    return assigned


def _split_by_burst(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Split new photos among themselves. One in a known photo's burst joins that photo's split."""
    groups = _inseparable_groups(survey, settings, added)
    new_groups = [group for group in groups if not any(photo.split for photo in group)]

    # A class's only new group goes wholly to training, if the class has validation photos.
    group_counts = Counter(group[0].class_name for group in new_groups)
    validation_photos = _validation_photos(survey)
    to_split = []
    for group in new_groups:
        name = group[0].class_name
        if group_counts[name] > 1 or not validation_photos[name]:
            to_split.append(group)

    photos = [photo for group in to_split for photo in group]
    assigned = split_photos(photos, to_split, settings.validation_share)
    held_out = {photo.file for photo in assigned if photo.split == "val"}
    for group in groups:
        if any(photo.split == "val" for photo in group):
            held_out.update(photo.file for photo in group)
    return _assign(added, held_out)


def _inseparable_groups(
    survey: Survey, settings: Settings, added: list[Photo]
) -> list[list[Photo]]:
    """Group the new photos with their near-duplicates, among which may be known photos."""
    if settings.split == "photo":
        return [[photo] for photo in added]
    classes = {photo.class_name for photo in added}
    known = [photo for photo in survey.here(survey.known.photos) if photo.class_name in classes]
    groups = []
    for burst in group_into_bursts(known + added, survey.known.source, framing_of(settings)):
        splits = {photo.split for photo in burst}
        if {"train", "val"} <= splits:  # as from a fixed camera: it is split photo by photo again
            groups += [[photo] for photo in burst]
        else:
            groups.append(burst)
    return groups


def _validation_photos(survey: Survey) -> dict[str, list[Photo]]:
    """Return each class's validation photos that are still there."""
    return by_class(survey.here(survey.known.val))


def _assign(photos: Sequence[Photo], held_out_files: Collection[str]) -> list[Photo]:
    return [
        replace(photo, split="val" if photo.file in held_out_files else "train") for photo in photos
    ]
