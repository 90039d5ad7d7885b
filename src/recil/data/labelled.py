"""Reads a folder of labelled photos that a model is to be scored on.

Unlike with training data, the classes are known here, so they tell which folders are class folders.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

from recil.config.settings import LabelSettings
from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.labels.detection import refuse_detection_export
from recil.data.layout import (
    NOT_A_PHOTO,
    OUTSIDE_CLASSES,
    UNLABELLED,
    VALIDATION_NAMES,
    Layout,
    as_text,
    has_own_split,
    is_photo,
    means_unlabelled,
    split_word,
    without_leftovers,
)
from recil.data.photo import Photo
from recil.data.reading import read_tables
from recil.data.source import Source
from recil.data.source_lookup import open_source
from recil.errors import InputError, list_some, suggest

_IN_OTHER_SPLIT = "in other parts of its own split"


class LabelledPhotos(NamedTuple):
    source: Source
    photos: list[Photo]  # of any class, learned or not
    warnings: list[str]


def read_labelled(
    path: Path, classes: Collection[str], former_names: Mapping[str, str], settings: LabelSettings
) -> LabelledPhotos:
    """List the photos in a folder or zip. Raise `InputError` if none is of one of `classes`.

    A table or a folder may still have one of a class's `former_names`.
    """
    if not (path.is_dir() or is_zipfile(path)):
        fault = "is neither a folder nor a zip archive" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}.", "Name a folder that has a folder for each class.")
    source = open_source(str(path), settings.zip_encoding)
    files = source.files()

    layout, _ = read_tables(source, files, settings, ContextNames({}), classes, is_for_testing=True)
    if layout is None:
        try:
            layout = _read_folders(path, files, classes, former_names)
        except InputError:
            refuse_detection_export(source, files)
            raise
    layout.require_photos(str(path))
    photos = _photos_to_score(layout, classes, former_names)
    _require_learned_class(path, {photo.class_name for photo in photos}, classes)

    warnings = list(source.warnings)
    for reason, left_out in layout.left_out.items():
        warnings.append(
            f"left out of {as_text(source.name)}, {reason} ({len(left_out):,}): "
            f"{list_some(left_out, most=3)}"
        )
    warnings += _warn_of_misspelt_classes(photos, classes)
    return LabelledPhotos(source, photos, warnings)


def _photos_to_score(
    layout: Layout, classes: Collection[str], former_names: Mapping[str, str]
) -> list[Photo]:
    """Return the labelled photos that are not for training. Note the others in `layout`."""
    photos = []
    for photo in layout.photos:
        name = former_names.get(photo.class_name, photo.class_name)
        if photo.split == "train":
            layout.leave_out(photo.file, _IN_OTHER_SPLIT)
        elif means_unlabelled(name) and name not in classes:
            layout.leave_out(photo.file, UNLABELLED)
        else:
            photos.append(
                Photo(
                    photo.file,
                    name,
                    context=None,
                    split=None,
                    session=photo.session,
                    item=photo.item,
                )
            )
    return photos


def _read_folders(
    path: Path, files: list[str], classes: Collection[str], former_names: Mapping[str, str]
) -> Layout:
    """Take the folders at the level where `classes` occur, whatever lies above or below."""
    files, left_out = without_leftovers(files)
    layout = Layout(left_out=left_out)
    folders_of = {}
    for file in sorted(filter(is_photo, files), key=as_text):
        folders = as_text(file).split("/")[:-1]
        folders_of[file] = [former_names.get(folder, folder) for folder in folders]
    for file in files:
        if file not in folders_of and not file.endswith("/"):
            layout.leave_out(file, NOT_A_PHOTO)

    level = _class_level(path, list(folders_of.values()), set(classes))
    scored_split = _split_to_score(folders_of.keys())
    for file, folders in folders_of.items():
        if len(folders) <= level:
            layout.leave_out(file, OUTSIDE_CLASSES)
        elif scored_split and scored_split not in _split_words_in(file):
            layout.leave_out(file, _IN_OTHER_SPLIT)
        else:
            learned = [folder for folder in folders[level:] if folder in classes]
            name = learned[0] if learned else folders[level]
            layout.photos.append(Photo(file, name, context=None, split=None))
    return layout


def _split_to_score(files: Collection[str]) -> str | None:
    """Return the folder to score if the data has its own split: test/ rather than val/."""
    if has_own_split(files):
        words = {word for file in files for word in _split_words_in(file)}
        for name in reversed(VALIDATION_NAMES):
            if name in words:
                return name
    return None


def _split_words_in(file: str) -> set[str]:
    return {split_word(part) for part in file.split("/")}


def _class_level(path: Path, photo_folders: Sequence[list[str]], classes: set[str]) -> int:
    """Return the level at which most photos have a learned class's folder; the outer on a tie."""
    if not any(photo_folders):
        fault = "its photos lie in no class folder" if photo_folders else "it holds no photo at all"
        raise InputError(
            f"{path} has no labelled photo: {fault}.",
            f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder with that class's "
            "name, and name the folder above those.",
        )
    all_names = {folder for folders in photo_folders for folder in folders}
    _require_learned_class(path, all_names, classes)

    counts: Counter[int] = Counter()
    for folders in photo_folders:
        counts.update(level for level, folder in enumerate(folders) if folder in classes)
    return max(sorted(counts), key=lambda level: counts[level])


def _require_learned_class(path: Path, found: set[str], classes: Collection[str]) -> None:
    if found.isdisjoint(classes):
        names = sorted(found)
        remedy = f"Name its folders as the model's classes: {list_some(list(classes))}."
        raise InputError(
            f"{path} has photos of none of the model's classes, only of {list_some(names)}.",
            suggest(names[0], classes, remedy),
        )


def _warn_of_misspelt_classes(photos: Sequence[Photo], classes: Collection[str]) -> list[str]:
    """Return a warning if a folder differs from a class's name only in case or punctuation."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    by_letters = {letters(name): name for name in classes}
    unlearned = {photo.class_name for photo in photos} - set(classes)
    guesses = []
    for name in sorted(unlearned):
        if letters(name) in by_letters:
            guesses.append(f"{name} ({by_letters[letters(name)]}?)")
    if not guesses:
        return []
    return [
        f"folders count as unlearned classes: {list_some(guesses)}. "
        "Rename them if they are the same classes."
    ]
