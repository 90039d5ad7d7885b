"""Divides an update's new photos into training and validation. No known photo changes sides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from recil.config.settings import Settings
from recil.data.framing import framing_of
from recil.data.photo import Photo, by_class, with_items_whole
from recil.data.pixel_store import with_digests
from recil.data.sessions import from_the_sessions_of
from recil.data.split import group_into_bursts, split_photos
from recil.data.survey import Survey

# Fewer new photos of a known class are most likely corrections, and are all trained on.
_FEWEST_TO_SPLIT = 20


def with_splits(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Return the new photos of known classes, each assigned to training or validation."""
    if added and not added[0].split:
        validated, members = by_class(survey.here(survey.known.val)), by_class(added)
        few = {
            name for name in members if len(members[name]) < _FEWEST_TO_SPLIT and validated[name]
        }
        many = [photo for photo in added if photo.class_name not in few]
        by_session = _split_by_session(survey, settings, many)
        done = by_class(by_session).keys()
        added = [
            *(replace(photo, split="train") for photo in added if photo.class_name in few),
            *by_session,
            *_split_by_burst(survey, settings, [one for one in many if one.class_name not in done]),
        ]
        added = with_items_whole(added, survey.known.photos)
    return with_known_splits(survey, added)


def with_known_splits(survey: Survey, photos: Sequence[Photo]) -> list[Photo]:
    """Give each photo the split of the known one with its pixels, or else with its file's name.

    So a photo that was moved to another class keeps its split, and so does a retouched one.
    """
    by_digest = {photo.digest: photo.split for photo in survey.known.photos}
    by_file = {file: photo.split for photo, file in survey.overwritten.items()}
    return [
        replace(one, split=by_digest.get(one.digest) or by_file.get(one.file) or one.split)
        for one in photos
    ]


def _split_by_session(survey: Survey, settings: Settings, added: list[Photo]) -> list[Photo]:
    """Split the new photos of the classes that are validated on sessions of their own.

    A photo of a validation session joins it. All others are trained on.
    """
    if settings.split != "session":
        return []
    validated, split = by_class(survey.here(survey.known.val)), []
    for name, photos in by_class(added).items():
        if validated[name] and name not in survey.known.one_session:
            timed = with_digests(validated[name], survey.stored)  # an old split has no times
            held_out = {*from_the_sessions_of(timed, photos)}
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
    assigned = split_photos(
        [photo for group in free for photo in group], free, settings.validation_share
    )
    held_out = {photo.file for photo in assigned if photo.split == "val"}
    for group in groups:
        if any(photo.split == "val" for photo in group):
            held_out.update(photo.file for photo in group)
    return [replace(one, split="val" if one.file in held_out else "train") for one in added]
