"""Reads class, context and split from the paths of a data set's files."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.photo import Photo, Split
from recil.data.sessions import names_a_session
from recil.support.errors import InputError, name_some
from recil.support.folder_walk import is_system_name

# Names of split folders. From each tuple, the first name that is present is used.
TRAINING_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation", "eval", "test", "testing")

# For each file, the folders above it whose role (wrapper, split, class, context) is still unknown.
_Folders = dict[str, list[str]]


@dataclass
class Layout:
    photos: list[Photo] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # reason -> files
    empty_folders: list[str] = field(default_factory=list)  # folders that hold no photo

    def leave_out(self, file: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(file)

    @property
    def warnings(self) -> list[str]:
        warnings = [
            f"left out, {reason} ({len(files):,}): {name_some(files)}"
            for reason, files in self.left_out.items()
        ]
        if empty := self.empty_folders:
            warnings.append(f"folders hold no photo ({len(empty):,}): {name_some(empty, most=20)}")
        return warnings

    def require_photos(self, data: str) -> None:
        if not self.photos:
            raise InputError(
                "\n".join([f"There are no class folders with photos in {data}.", *self.warnings]),
                f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder of its own.",
            )


def as_text(name: str) -> str:
    """Normalise a file name, since macOS stores an umlaut as two characters and others as one.

    Bytes that are not UTF-8 become escapes, since JSON and MLflow cannot hold them.
    """
    escaped = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", escaped)


def read_layout(files: list[str], contexts: ContextNames) -> Layout:
    layout = Layout()
    folders: _Folders = {}
    all_folders: set[tuple[str, ...]] = set()
    for file in sorted(files, key=as_text):
        path = PurePosixPath(as_text(file))
        if any(map(is_system_name, path.parts)):
            continue
        all_folders.add(path.parts if file.endswith("/") else path.parts[:-1])
        if file.endswith("/"):
            continue
        if is_photo(file):
            folders[file] = list(path.parts[:-1])
        else:
            layout.leave_out(file, "not in a known image format")
    layout.empty_folders = _without_photos(all_folders, folders)

    _drop_wrapping_folders(folders)
    splits = _take_splits(folders, layout)
    _drop_wrapping_folders(folders)
    class_level = _class_level(folders, contexts)
    for file, names in folders.items():
        if len(names) <= class_level:
            layout.leave_out(file, "outside the class folders")
            continue
        class_name = names.pop(class_level)
        file_name = as_text(file).rpartition("/")[2]
        # In white-bread/white-bread_1.jpg, `white` is part of the class's name.
        after_class = file_name.removeprefix(class_name).lstrip("_- ")
        context = contexts.find(*names, after_class)
        layout.photos.append(Photo(file, class_name, context, splits.get(file)))
    return layout


def read_layout_beside(known: list[Photo], files: list[str], contexts: ContextNames) -> Layout:
    """Read the layout of `files`, using the paths of `known` photos to tell what folders mean.

    Those photos may be gone. Without their paths, a single remaining class would be mistaken for a
    wrapping folder, and its contexts for classes.
    """
    present, depths = set(files), {photo.file.count("/") for photo in known}
    with suppress(InputError):
        layout = read_layout([*present | {photo.file for photo in known}], contexts)
        read_as = {photo.file: photo.class_name for photo in layout.photos}
        layout.photos = [photo for photo in layout.photos if photo.file in present]
        is_alike = any(photo.file.count("/") in depths for photo in layout.photos)
        if is_alike and any(read_as.get(photo.file) == photo.class_name for photo in known):
            return layout
    return read_layout(files, contexts)


def has_own_split(files: Iterable[str]) -> bool:
    """Return whether the files lie in both a training and a validation folder."""
    folders = {name.lower() for file in files for name in file.split("/")[:-1]}
    return bool(folders & {*TRAINING_NAMES} and folders & {*VALIDATION_NAMES})


def is_photo(file: str) -> bool:
    return PurePosixPath(file).suffix.lower() in IMAGE_SUFFIXES and not file.endswith("/")


def _without_photos(all_folders: set[tuple[str, ...]], folders: _Folders) -> list[str]:
    distinct = set(map(tuple, folders.values()))
    with_photos = {parts[:depth] for parts in distinct for depth in range(len(parts) + 1)}
    return sorted("/".join(parts) for parts in all_folders - with_photos if parts)


def _names_at(folders: _Folders, level: int) -> Counter[str]:
    return Counter(names[level] for names in folders.values() if len(names) > level)


def _drop_wrapping_folders(folders: _Folders) -> None:
    while len(_names_at(folders, 0)) == 1 and _names_at(folders, 1):
        for names in folders.values():
            del names[:1]


def _take_splits(folders: _Folders, layout: Layout) -> dict[str, Split]:
    """Return each file's split, and strip the split folders, if the data has them at any depth."""
    for level in range(max(map(len, folders.values()), default=0)):
        present = {name.lower() for name in _names_at(folders, level)}
        training = next((name for name in TRAINING_NAMES if name in present), None)
        validation = next((name for name in VALIDATION_NAMES if name in present), None)
        if training and validation:
            break
    else:
        return {}
    split_of: dict[str, Split] = {training: "train", validation: "val"}
    splits = {}
    for file, names in list(folders.items()):
        split = split_of.get(names.pop(level).lower()) if len(names) > level else None
        if split:
            splits[file] = split
        else:
            del folders[file]
            layout.leave_out(file, f"outside {training}/ and {validation}/")
    return splits


def _class_level(folders: _Folders, contexts: ContextNames) -> int:
    """Return the class folders' depth: 1 for CONTEXT/CLASS/ and SESSION/CLASS/, and else 0."""
    outer, inner = _names_at(folders, 0), _names_at(folders, 1)
    if inner.total() <= len(folders) / 2:
        return 0
    outer_share, inner_share = (
        sum(bool(contexts.find(name)) for name in names) / len(names) for names in (outer, inner)
    )
    if inner_share > 0.5 or all(map(names_a_session, inner)):
        return 0
    pairs = {tuple(names[:2]) for names in folders.values() if len(names) > 1}
    inner_names_repeat = len(pairs) > len(inner)
    if (
        inner_names_repeat
        and all(map(names_a_session, outer))
        and not any(map(names_a_session, inner))
    ):
        return 1
    if outer_share > 0.5 or (outer_share == 0.5 and inner_names_repeat):
        return 1
    # Inner folders may be the classes if they outnumber the outer ones, and recur or share one.
    nested_in_one = len({outer_name for outer_name, _ in pairs}) == 1
    if len(inner) > len(outer) and (inner_names_repeat or nested_in_one):
        raise InputError(
            f"Cannot tell whether the classes are {name_some(sorted(outer))}, "
            f"or the folders inside them: {name_some(sorted(inner))}.",
            "Give --data the folder that holds the class folders, "
            "or name the folders that are contexts: --context-map NAME=FOLDER,NAME=FOLDER.",
        )
    return 0
