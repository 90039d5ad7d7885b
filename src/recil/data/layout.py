"""Reads class, context and split from the paths of a data set's files.

The folders above a photo are explained from the outside in: first the wrappers, which hold all
photos, then any split such as train/ and val/, and then the class. The others may name a context.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.folder_walk import RECYCLE_BIN, is_output_marker, is_system_name
from recil.data.photo import Photo, Split
from recil.data.sessions import names_a_session
from recil.errors import InputError, list_some

# Reasons to leave out a file
NOT_A_PHOTO = "not in a known image format"
OUTSIDE_CLASSES = "outside the class folders"
SEVERAL_LABELS = "with several labels"
UNLABELLED = "unlabelled"

# Names of split folders. From each tuple, the first name that is present is used.
TRAINING_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation", "eval", "test", "testing")
SPLIT_NAMES = TRAINING_NAMES + VALIDATION_NAMES

# What labelling tools and people call the photos that have no label yet.
_UNLABELLED_NAME = (
    r"_?(un_?label+ed|no[_ -]?labels?|not[_ -]label+ed|un(annotat|tagg|sort)ed)"
    r"([_ -](images|photos))?"
)

# For each photo, the folders above it that are not explained yet. A level is an index into them.
_Folders = dict[str, list[str]]


@dataclass
class Layout:
    """The labelled photos of a data set, and what else was found there."""

    photos: list[Photo] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # reason -> files
    empty_folders: list[str] = field(default_factory=list)  # folders that hold no photo
    origin: str = ""  # where the classes were read from, as a sentence
    class_depth: int | None = None  # None if they are from a table
    doubts: list[str] = field(default_factory=list)  # other ways in which it could be read

    @property
    def is_from_table(self) -> bool:
        return self.class_depth is None

    @property
    def warnings(self) -> list[str]:
        warnings = self.doubts + left_out_warnings(self.left_out)
        if empty := self.empty_folders:
            warnings.append(f"folders hold no photo ({len(empty):,}): {list_some(empty, most=20)}")
        return warnings

    def leave_out(self, file: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(file)

    def require_photos(self, data: str) -> None:
        if not self.photos:
            cause = f"There are no class folders with photos in {data}."
            others = self.left_out.get(NOT_A_PHOTO, [])
            if documents := [file for file in others if file.lower().endswith((".json", ".xml"))]:
                cause += f" {unread_labels_note(documents)}"
            raise InputError(
                "\n".join([cause, *self.warnings]),
                f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder of its own, "
                "or give --labels a table of files and classes.",
            )


def read_layout(files: list[str], contexts: ContextNames, class_depth: int | None = None) -> Layout:
    """Read the class folders. `class_depth` counts from 1, and leaves the split's folders out."""
    files, left_out = without_leftovers(files)
    layout = Layout(left_out=left_out)
    folders = _folders_of_photos(files, layout)

    if class_depth:
        wrappers = 0
        splits = _take_splits(folders, layout)
        class_level = _given_class_level(folders, class_depth)
        layout.doubts += _warn_of_merged_namesakes(folders, class_level, contexts)
    else:
        wrappers = _drop_wrappers(folders)
        splits = _take_splits(folders, layout)
        wrappers += _drop_wrappers(folders)
        class_level = _guess_class_level(folders, contexts, wrappers)
        layout.doubts += _warn_of_merged_subfolders(folders, class_level, wrappers, contexts)
    layout.class_depth = wrappers + class_level + 1
    layout.origin = _describe_levels(folders, class_level, wrappers, contexts)

    for file, names in folders.items():
        if len(names) <= class_level:
            layout.leave_out(file, OUTSIDE_CLASSES)
            continue
        class_name = names.pop(class_level)
        context = context_in_path(file, class_name, names, contexts)
        layout.photos.append(Photo(file, class_name, context, splits.get(file)))
    return layout


def read_layout_beside(known: Sequence[Photo], files: list[str], contexts: ContextNames) -> Layout:
    """Read the layout of `files`, using the paths of `known` photos to tell what folders mean.

    Those photos may be gone. Without their paths, a single remaining class would be mistaken for a
    wrapping folder, and its contexts for classes.
    """
    present = set(files)
    known_files = {photo.file for photo in known}
    known_depths = {file.count("/") for file in known_files}
    with suppress(InputError):
        layout = read_layout(list(present | known_files), contexts)
        class_of = {photo.file: photo.class_name for photo in layout.photos}
        layout.photos = [photo for photo in layout.photos if photo.file in present]
        has_known_depth = any(photo.file.count("/") in known_depths for photo in layout.photos)
        keeps_a_class = any(class_of.get(photo.file) == photo.class_name for photo in known)
        if has_known_depth and keeps_a_class:
            return layout
    return read_layout(files, contexts)


def without_leftovers(files: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Drop what systems and recil leave in a folder. Also return the dropped folders, by reason."""
    outputs = set()
    recycle_bins = set()
    for file in files:
        folder = file.rpartition("/")[0]
        if folder and is_output_marker(file):
            outputs.add(f"{folder}/")
        if match := re.match(RECYCLE_BIN, file):
            recycle_bins.add(match[0])

    dropped_folders = tuple(outputs | recycle_bins)
    kept = []
    for file in files:
        is_system_file = any(map(is_system_name, file.split("/")))
        if not is_system_file and not file.startswith(dropped_folders):
            kept.append(file)

    left_out = {}
    if outputs:
        left_out["as recil's own output"] = sorted(outputs)
    if recycle_bins:
        left_out["as a recycle bin or snapshots"] = sorted(recycle_bins)
    return kept, left_out


def left_out_warnings(left_out: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"left out, {reason} ({len(files):,}): {list_some(files)}"
        for reason, files in left_out.items()
    ]


def unread_labels_note(files: Sequence[str]) -> str:
    return (
        f"No labels were found in {list_some(files, most=3)}. If there are any, they have a form "
        "that recil does not read: export them as CSV, with a column of files and one of classes."
    )


def context_in_path(
    file: str, class_name: str, other_folders: Iterable[str], contexts: ContextNames
) -> str | None:
    """Return the context that a photo's folders, besides its class's, or its own name give."""
    # In white-bread/white-bread_1.jpg, `white` is part of the class's name.
    name = as_text(file).rpartition("/")[2]
    after_class = name.removeprefix(class_name)
    # In c/cam1_3.jpg, the name only happens to start like the class's.
    whole = [name] if after_class[:1].isalpha() else []
    return contexts.find(*other_folders, *whole, after_class.lstrip("_- "))


def has_own_split(files: Iterable[str]) -> bool:
    """Return whether the files lie in both a training and a validation folder."""
    words = {split_word(folder) for file in files for folder in file.split("/")[:-1]}
    return not words.isdisjoint(TRAINING_NAMES) and not words.isdisjoint(VALIDATION_NAMES)


def split_word(folder: str) -> str:
    """Return a folder's name as the split's names are spelled. InVar-100 adds `_resized_224`."""
    return re.sub(r"_resized_\d+$", "", folder.lower())


def is_photo(file: str) -> bool:
    return PurePosixPath(file).suffix.lower() in IMAGE_SUFFIXES and not file.endswith("/")


def means_unlabelled(class_name: str) -> bool:
    return re.fullmatch(_UNLABELLED_NAME, class_name.casefold()) is not None


def as_text(name: str) -> str:
    """Normalise a file name, since macOS stores an umlaut as two characters and others as one.

    Bytes that are not UTF-8 become escapes, since JSON and MLflow cannot hold them.
    """
    escaped = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", escaped)


def spelling(name: str) -> str:
    """Return what two class names share if they differ only in case or spaces."""
    if len(name) <= 1:  # a and A are two letters
        return name
    return "".join(name.casefold().split())


def _folders_of_photos(files: Sequence[str], layout: Layout) -> _Folders:
    """Return the folders above each photo. Note other files and empty folders in `layout`."""
    folders: _Folders = {}
    all_folders: set[tuple[str, ...]] = set()
    for file in sorted(files, key=as_text):
        parts = PurePosixPath(as_text(file)).parts
        if file.endswith("/"):
            all_folders.add(parts)
            continue
        all_folders.add(parts[:-1])
        if is_photo(file):
            folders[file] = list(parts[:-1])
        else:
            layout.leave_out(file, NOT_A_PHOTO)

    with_photos: set[tuple[str, ...]] = {()}
    for parts in {tuple(names) for names in folders.values()}:
        with_photos.update(parts[:depth] for depth in range(len(parts) + 1))
    layout.empty_folders = sorted("/".join(parts) for parts in all_folders - with_photos)
    return folders


def _level_count(folders: _Folders) -> int:
    return max(map(len, folders.values()), default=0)


def _names_at(folders: _Folders, level: int) -> Counter[str]:
    """Count the photos below each folder name at a level."""
    return Counter(names[level] for names in folders.values() if len(names) > level)


def _unexplained_names_at(folders: _Folders, level: int, contexts: ContextNames) -> list[str]:
    """Return the folders at `level` that name neither a context nor a session."""
    names = _names_at(folders, level)
    return sorted(name for name in names if not (contexts.find(name) or names_a_session(name)))


def _nested_names_at(folders: _Folders, level: int) -> set[tuple[str, str]]:
    """Return each folder at `level` paired with each folder directly inside it."""
    deep_enough = [names for names in folders.values() if len(names) > level + 1]
    return {(names[level], names[level + 1]) for names in deep_enough}


def _drop_wrappers(folders: _Folders) -> int:
    """Strip the folders that hold all others, and return their number."""
    dropped = 0
    while len(_names_at(folders, 0)) == 1 and _names_at(folders, 1):
        dropped += 1
        for names in folders.values():
            del names[:1]
    return dropped


def _take_splits(folders: _Folders, layout: Layout) -> dict[str, Split]:
    """Return each file's split, and strip the split folders, if the data has them at any depth."""
    found = _find_split_folders(folders)
    if not found:
        return {}
    level, training, validation = found
    split_of_folder: dict[str, Split] = {training: "train", validation: "val"}
    splits = {}
    for file, names in list(folders.items()):
        folder = names.pop(level).lower() if len(names) > level else ""
        if folder in split_of_folder:
            splits[file] = split_of_folder[folder]
        else:
            del folders[file]
            layout.leave_out(file, f"outside {training}/ and {validation}/")
    return splits


def _find_split_folders(folders: _Folders) -> tuple[int, str, str] | None:
    """Return the first level with a training and a validation folder, and their lowercase names."""
    for level in range(_level_count(folders)):
        names = {name.lower() for name in _names_at(folders, level)}
        training = _preferred_folder(names, TRAINING_NAMES)
        validation = _preferred_folder(names, VALIDATION_NAMES)
        if training and validation:
            return level, training, validation
    return None


def _preferred_folder(names: set[str], words: Sequence[str]) -> str | None:
    """Return the folder with the earliest word. A plain name goes before a resized copy's."""
    by_word = {split_word(name): name for name in sorted(names, reverse=True)}
    for word in words:
        if word in by_word:
            return by_word[word]
    return None


def _given_class_level(folders: _Folders, class_depth: int) -> int:
    deepest = _level_count(folders)
    if folders and class_depth > deepest:
        raise InputError(
            f"--class-depth is {class_depth}, but no photo lies deeper than {deepest} folders.",
            "Give a lower --class-depth. Folders such as train/ and val/ do not count.",
        )
    return class_depth - 1


def _guess_class_level(folders: _Folders, contexts: ContextNames, wrappers: int) -> int:
    """Return the class folders' level: 1 for CONTEXT/CLASS/ and SESSION/CLASS/, and else 0."""
    outer = _names_at(folders, 0)
    inner = _names_at(folders, 1)
    if inner.total() <= len(folders) / 2:  # most photos have no second level
        return 0
    if _context_share(inner, contexts) > 0.5 or all(map(names_a_session, inner)):
        return 0

    pairs = _nested_names_at(folders, 0)
    inner_names_repeat = len(pairs) > len(inner)
    only_outer_are_sessions = all(map(names_a_session, outer)) and not any(
        map(names_a_session, inner)
    )
    if inner_names_repeat and only_outer_are_sessions:
        return 1
    outer_share = _context_share(outer, contexts)
    if outer_share > 0.5 or (outer_share == 0.5 and inner_names_repeat):
        return 1

    # Inner folders may be the classes if they outnumber the outer ones, and recur or share one.
    share_one_parent = len({parent for parent, _ in pairs}) == 1
    if len(inner) > len(outer) and (inner_names_repeat or share_one_parent):
        raise InputError(
            f"Cannot tell whether the classes are {list_some(sorted(outer))}, "
            f"or the folders inside them: {list_some(sorted(inner))}.",
            f"Give --class-depth {wrappers + 1} or {wrappers + 2}, "
            "or name the folders that are contexts: --context-map NAME=FOLDER,NAME=FOLDER.",
        )
    return 0


def _context_share(names: Counter[str], contexts: ContextNames) -> float:
    context_names = [name for name in names if contexts.find(name)]
    return len(context_names) / len(names)


def _describe_levels(
    folders: _Folders, class_level: int, wrappers: int, contexts: ContextNames
) -> str:
    """Say which level of folders names the classes, and what became of the others."""
    clauses = [f"The classes are the folders at depth {wrappers + class_level + 1}"]
    for level in range(_level_count(folders)):
        if level == class_level:
            continue
        all_names = sorted(_names_at(folders, level))
        by_role = {
            "contexts": [name for name in all_names if contexts.find(name)],
            "sessions": [name for name in all_names if names_a_session(name)],
            "ignored": _unexplained_names_at(folders, level, contexts),
        }
        roles = [f"{role} ({list_some(names, most=3)})" for role, names in by_role.items() if names]
        clauses.append(f"those at depth {wrappers + level + 1} are {' or '.join(roles)}")
    return "; ".join(clauses)


def _warn_of_merged_subfolders(
    folders: _Folders, class_level: int, wrappers: int, contexts: ContextNames
) -> list[str]:
    subfolders = _unexplained_names_at(folders, class_level + 1, contexts)
    if not subfolders:
        return []
    depth = wrappers + class_level + 1
    classes = sorted(_names_at(folders, class_level))
    return [
        f"the classes are taken to be {list_some(classes, most=3)}, each with all folders inside "
        f"it. If those are the classes ({list_some(subfolders, most=6)}), give --class-depth "
        f"{depth + 1}; if not, --class-depth {depth} silences this."
    ]


def _warn_of_merged_namesakes(
    folders: _Folders, class_level: int, contexts: ContextNames
) -> list[str]:
    """Return a warning if one class name occurs in several groups, as screws/m4 and nuts/m4."""
    if class_level == 0:
        return []
    groups = set(_unexplained_names_at(folders, class_level - 1, contexts))
    pairs = _nested_names_at(folders, class_level - 1)
    group_counts = Counter(class_name for group, class_name in pairs if group in groups)
    repeated = sorted(name for name, count in group_counts.items() if count > 1)
    if not repeated:
        return []
    return [
        f"folders of the same name are one class, wherever they lie: {list_some(repeated)}. "
        "If they are different parts, give them different names."
    ]
