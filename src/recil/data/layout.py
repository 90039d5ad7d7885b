"""Reads class, context and split from the paths of a data set's files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.folder_walk import RECYCLE_BIN, is_mark_of_output, is_system_name
from recil.data.photo import Photo, Split
from recil.data.sessions import names_a_session
from recil.errors import InputError, name_some

SEVERAL_LABELS, NO_PHOTO = "with several labels", "not in a known image format"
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
    origin: str = ""  # where the classes were read from, as a sentence
    class_depth: int | None = None  # None if they are from a table
    doubts: list[str] = field(default_factory=list)  # other ways in which it could be read

    @property
    def is_from_table(self) -> bool:
        return self.class_depth is None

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
        return self.doubts + warnings

    def require_photos(self, data: str) -> None:
        if not self.photos:
            raise InputError(
                "\n".join([f"There are no class folders with photos in {data}.", *self.warnings]),
                f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder of its own, "
                "or give --labels a table of files and classes.",
            )


def as_text(name: str) -> str:
    """Normalise a file name, since macOS stores an umlaut as two characters and others as one.

    Bytes that are not UTF-8 become escapes, since JSON and MLflow cannot hold them.
    """
    escaped = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", escaped)


def spelling(name: str) -> str:
    """Return what two class names share if they differ only in case or spaces."""
    return "".join(name.casefold().split()) if len(name) > 1 else name  # a and A are two letters


def without_leftovers(files: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Drop what systems and recil leave in a folder. Also return the folders to name, by reason."""
    own = {file.rpartition("/")[0] + "/" for file in files if is_mark_of_output(file)} - {"/"}
    bins = {match[0] for file in files if (match := re.match(RECYCLE_BIN, file))}
    folders = tuple(own | bins)
    kept = [
        file
        for file in files
        if not (file.startswith(folders) or any(map(is_system_name, file.split("/"))))
    ]
    named = {"as recil's own output": sorted(own), "as a recycle bin or snapshots": sorted(bins)}
    return kept, {reason: some for reason, some in named.items() if some}


def read_layout(files: list[str], contexts: ContextNames, class_depth: int | None = None) -> Layout:
    """Read the class folders. `class_depth` counts from 1, and leaves the split's folders out."""
    files, left_out = without_leftovers(files)
    layout = Layout(left_out=left_out)
    folders: _Folders = {}
    all_folders: set[tuple[str, ...]] = set()
    for file in sorted(files, key=as_text):
        path = PurePosixPath(as_text(file))
        all_folders.add(path.parts if file.endswith("/") else path.parts[:-1])
        if file.endswith("/"):
            continue
        if is_photo(file):
            folders[file] = list(path.parts[:-1])
        else:
            layout.leave_out(file, NO_PHOTO)
    layout.empty_folders = _without_photos(all_folders, folders)

    wrappers = 0 if class_depth else _drop_wrapping_folders(folders)
    splits = _take_splits(folders, layout)
    if class_depth:
        class_level = _given_level(folders, class_depth)
        layout.doubts += _merged_namesakes(folders, class_level, contexts)
    else:
        wrappers += _drop_wrapping_folders(folders)
        class_level = _class_level(folders, contexts, wrappers)
        layout.doubts += _merged_subfolders(folders, class_level, wrappers, contexts)
    layout.class_depth = wrappers + class_level + 1
    layout.origin = _origin(folders, class_level, wrappers, contexts)
    for file, names in folders.items():
        if len(names) <= class_level:
            layout.leave_out(file, "outside the class folders")
            continue
        class_name = names.pop(class_level)
        context = context_in_path(file, class_name, names, contexts)
        layout.photos.append(Photo(file, class_name, context, splits.get(file)))
    return layout


def context_in_path(
    file: str, class_name: str, other_folders: Iterable[str], contexts: ContextNames
) -> str | None:
    # In white-bread/white-bread_1.jpg, `white` is part of the class's name.
    after_class = as_text(file).rpartition("/")[2].removeprefix(class_name).lstrip("_- ")
    return contexts.find(*other_folders, after_class)


def read_layout_beside(known: Sequence[Photo], files: list[str], contexts: ContextNames) -> Layout:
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
    folders = {split_word(name) for file in files for name in file.split("/")[:-1]}
    return bool(folders & {*TRAINING_NAMES} and folders & {*VALIDATION_NAMES})


def split_word(folder: str) -> str:
    """Return a folder's name as the split's names are spelled. InVar-100 adds `_resized_224`."""
    return re.sub(r"_resized_\d+$", "", folder.lower())


def is_photo(file: str) -> bool:
    return PurePosixPath(file).suffix.lower() in IMAGE_SUFFIXES and not file.endswith("/")


def _without_photos(all_folders: set[tuple[str, ...]], folders: _Folders) -> list[str]:
    distinct = set(map(tuple, folders.values()))
    with_photos = {parts[:depth] for parts in distinct for depth in range(len(parts) + 1)}
    return sorted("/".join(parts) for parts in all_folders - with_photos if parts)


def _names_at(folders: _Folders, level: int) -> Counter[str]:
    return Counter(names[level] for names in folders.values() if len(names) > level)


def _drop_wrapping_folders(folders: _Folders) -> int:
    """Strip the folders that hold all others, and return their number."""
    dropped = 0
    while len(_names_at(folders, 0)) == 1 and _names_at(folders, 1):
        dropped += 1
        for names in folders.values():
            del names[:1]
    return dropped


def _take_splits(folders: _Folders, layout: Layout) -> dict[str, Split]:
    """Return each file's split, and strip the split folders, if the data has them at any depth."""
    for level in range(max(map(len, folders.values()), default=0)):
        present = {name.lower() for name in _names_at(folders, level)}
        training, validation = (
            _first_of(TRAINING_NAMES, present),
            _first_of(VALIDATION_NAMES, present),
        )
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


def _first_of(words: Sequence[str], folders: Iterable[str]) -> str | None:
    """Return the folder with the earliest word. A plain name goes before a resized copy's."""
    by_word = {split_word(name): name for name in sorted(folders, reverse=True)}
    return next((by_word[word] for word in words if word in by_word), None)


def _given_level(folders: _Folders, class_depth: int) -> int:
    if folders and class_depth > (deepest := max(map(len, folders.values()))):
        raise InputError(
            f"--class-depth is {class_depth}, but no photo lies deeper than {deepest} folders.",
            "Give a lower --class-depth. Folders such as train/ and val/ do not count.",
        )
    return class_depth - 1


def _others_at(folders: _Folders, level: int, contexts: ContextNames) -> list[str]:
    """Return the folders at `level` that name neither a context nor a session."""
    names = _names_at(folders, level)
    return sorted(name for name in names if not (contexts.find(name) or names_a_session(name)))


def _origin(folders: _Folders, class_level: int, wrappers: int, contexts: ContextNames) -> str:
    """Say which level of folders names the classes, and what became of the others."""
    parts = [f"The classes are the folders at depth {wrappers + class_level + 1}"]
    for level in range(max(map(len, folders.values()), default=0)):
        names = sorted(_names_at(folders, level))
        if level != class_level:
            kinds = {
                "contexts": [name for name in names if contexts.find(name)],
                "sessions": [name for name in names if names_a_session(name)],
                "ignored": _others_at(folders, level, contexts),
            }
            roles = [f"{kind} ({name_some(own, 3)})" for kind, own in kinds.items() if own]
            parts.append(f"those at depth {wrappers + level + 1} are {' or '.join(roles)}")
    return "; ".join(parts)


def _merged_subfolders(
    folders: _Folders, class_level: int, wrappers: int, contexts: ContextNames
) -> list[str]:
    if not (inner := _others_at(folders, class_level + 1, contexts)):
        return []
    depth, classes = wrappers + class_level + 1, sorted(_names_at(folders, class_level))
    return [
        f"the classes are taken to be {name_some(classes, 3)}, each with all folders inside it. If "
        f"those are the classes ({name_some(inner, 6)}), give --class-depth {depth + 1}; if not, "
        f"--class-depth {depth} silences this."
    ]


def _merged_namesakes(folders: _Folders, class_level: int, contexts: ContextNames) -> list[str]:
    groups = set(_others_at(folders, class_level - 1, contexts)) if class_level else set()
    pairs = {tuple(names[class_level - 1 : class_level + 1]) for names in folders.values()}
    parents = Counter(pair[1] for pair in pairs if len(pair) == 2 and pair[0] in groups)
    repeated = sorted(name for name, count in parents.items() if count > 1)
    remedy = "If they are different parts, give them different names."
    warning = f"folders of the same name are one class, wherever they lie: {name_some(repeated)}."
    return [f"{warning} {remedy}"] if repeated else []


def _class_level(folders: _Folders, contexts: ContextNames, wrappers: int) -> int:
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
            f"Give --class-depth {wrappers + 1} or {wrappers + 2}, "
            "or name the folders that are contexts: --context-map NAME=FOLDER,NAME=FOLDER.",
        )
    return 0
