"""Reads a folder of labelled photos that a model is to be scored on."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

from recil.config.settings import LabelSettings
from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.labels.row import means_unlabelled
from recil.data.layout import (
    NO_PHOTO,
    VALIDATION_NAMES,
    Layout,
    as_text,
    has_own_split,
    is_photo,
    split_word,
    without_leftovers,
)
from recil.data.photo import Photo
from recil.data.reading import blame_shapes, read_tables
from recil.data.source import Source
from recil.data.sources import open_source
from recil.errors import InputError, name_some, suggest

_OTHER_PARTS = "in other parts of its own split"


class Labelled(NamedTuple):
    source: Source
    photos: list[Photo]  # of any class, learned or not
    warnings: list[str]


def read_labelled(
    path: Path, classes: Collection[str], former_names: Mapping[str, str], settings: LabelSettings
) -> Labelled:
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
            layout = _in_folders(path, files, classes, former_names)
        except InputError:
            blame_shapes(source, files)
            raise
    layout.require_photos(str(path))
    photos = []
    for photo in layout.photos:
        name = former_names.get(photo.class_name, photo.class_name)
        if photo.split == "train":
            layout.leave_out(photo.file, _OTHER_PARTS)
        elif means_unlabelled(name) and name not in classes:
            layout.leave_out(photo.file, "unlabelled")
        else:
            photos.append(
                Photo(photo.file, name, None, None, session=photo.session, item=photo.item)
            )
    _require_learned(path, {photo.class_name for photo in photos}, classes)
    warnings = [
        f"left out of {as_text(source.name)}, {reason} ({len(files):,}): {name_some(files, 3)}"
        for reason, files in layout.left_out.items()
    ]
    return Labelled(
        source, photos, [*source.warnings, *warnings, *_misspelt_classes(photos, classes)]
    )


def _in_folders(
    path: Path, files: list[str], classes: Collection[str], former_names: Mapping[str, str]
) -> Layout:
    """Take the folders at the depth where `classes` occur, whatever lies above or below."""
    files, left_out = without_leftovers(files)
    folders = {
        file: tuple(former_names.get(name, name) for name in as_text(file).split("/")[:-1])
        for file in sorted(filter(is_photo, files), key=as_text)
    }
    depth, layout = (
        _class_depth(path, list(folders.values()), {*classes}),
        Layout(left_out=left_out),
    )
    for file in files:
        if file not in folders and not file.endswith("/"):
            layout.leave_out(file, NO_PHOTO)
    above = {file: {*map(split_word, file.split("/"))} for file in folders}
    words = set().union(*above.values()) if has_own_split(folders) else set()
    used = next((name for name in VALIDATION_NAMES[::-1] if name in words), None)
    for file, names in folders.items():
        if len(names) <= depth:
            layout.leave_out(file, "outside the class folders")
        elif used and used not in above[file]:
            layout.leave_out(file, _OTHER_PARTS)
        else:
            name = next((name for name in names[depth:] if name in classes), names[depth])
            layout.photos.append(Photo(file, name, None, None))
    return layout


def _class_depth(path: Path, folders: Sequence[tuple[str, ...]], classes: set[str]) -> int:
    if not any(folders):
        raise InputError(
            f"{path} has no labelled photo: "
            + ("its photos lie in no class folder." if folders else "it holds no photo at all."),
            f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder with that class's "
            "name, and name the folder above those.",
        )
    _require_learned(path, {name for names in folders for name in names}, classes)
    depths = Counter(
        depth for names in folders for depth, name in enumerate(names) if name in classes
    )
    return max(sorted(depths), key=depths.__getitem__)


def _require_learned(path: Path, found: set[str], classes: Collection[str]) -> None:
    if not found & {*classes}:
        names, known = sorted(found), name_some(list(classes))
        raise InputError(
            f"{path} has photos of none of the model's classes, only of {name_some(names)}.",
            suggest(names[0], classes, f"Name its folders as the model's classes: {known}."),
        )


def _misspelt_classes(photos: Sequence[Photo], classes: Collection[str]) -> list[str]:
    """Return a warning if a folder differs from a class's name only in case or punctuation."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    known = {letters(name): name for name in classes}
    others = sorted({photo.class_name for photo in photos} - {*classes})
    pairs = [f"{name} ({known[letters(name)]}?)" for name in others if letters(name) in known]
    remedy = "Rename them if they are the same classes."
    return [f"folders count as unlearned classes: {name_some(pairs)}. {remedy}"] if pairs else []
