"""Gives a data set's photos the classes, splits, contexts and sessions that its tables state."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from recil.data.contexts import ContextNames, require_context_name
from recil.data.labels.matching import PhotoFinder, name_before_upload
from recil.data.labels.table import LEVEL_SEPARATOR, LabelRow, LabelTable
from recil.data.layout import (
    SEVERAL_LABELS,
    SPLIT_NAMES,
    TRAINING_NAMES,
    UNLABELLED,
    Layout,
    as_text,
    context_in_path,
    means_unlabelled,
    split_word,
)
from recil.data.photo import Photo, Split
from recil.errors import InputError, list_some

# Words in the name of a table's file
_LABEL_WORDS = {"labels", "label", "classes", "annotations"}
_GENERIC_WORDS = _LABEL_WORDS | {"data", "set", "list", "split"}
_INVISIBLE = r"\x1b\[[\d;]*m|[\x00-\x08\xad\u200b\ufeff]"  # what pasting leaves in a cell


def label_photos(
    files: Sequence[str],
    tables: Sequence[LabelTable],
    finder: PhotoFinder,
    contexts: ContextNames,
    learned: Collection[str],
    is_for_testing: bool = False,
) -> Layout:
    """Return the photos that the tables give exactly one class, and why the others are left out.

    Args:
        files: The data's photos.
        tables: The tables of labels.
        finder: Finds the file that a row means.
        contexts: The names of contexts.
        learned: The classes that a run has already. A taxonomy's classes keep those names.
        is_for_testing: Whether a split's `test` part is held out, and not its `val` part.
    """
    table_names = list_some([table.name for table in tables])
    titles = list_some([table.title for table in tables])
    layout = Layout(origin=f"The classes are those in {titles}")
    rows_of, missing = _match_rows(tables, finder)
    if missing:
        layout.left_out[f"named in {table_names} but missing"] = missing

    classes_of = _classes_by_file(rows_of, learned)
    _require_one_spelling(classes_of.values(), table_names)
    labelled = {file: rows for file, rows in rows_of.items() if classes_of[file]}
    subset_of = {file: _subset_of(file, rows) for file, rows in labelled.items()}
    layout.doubts += _warn_of_two_subsets(labelled)
    splits = _splits_of_subsets(set(subset_of.values()), is_for_testing)

    for file in sorted(files, key=as_text):
        if file not in rows_of:
            layout.leave_out(file, f"not in {table_names}")
        elif not classes_of[file]:
            layout.leave_out(file, UNLABELLED)
        elif len(classes_of[file]) > 1:
            layout.leave_out(file, SEVERAL_LABELS)
        elif splits and subset_of[file] not in splits:
            used_subsets = " nor ".join(subset or "train" for subset in splits)
            layout.leave_out(file, f"in neither {used_subsets}")
        else:
            (class_name,) = classes_of[file]
            split = splits.get(subset_of[file])
            layout.photos.append(_photo(file, class_name, split, rows_of[file][0], contexts))

    # With one item in each class, that column is an article's number, and does not group views.
    if not is_for_testing and _has_one_item_per_class(layout.photos):
        layout.photos = [replace(photo, item=None) for photo in layout.photos]
    return layout


def is_named_as_labels(table: LabelTable) -> bool:
    """Return whether a table's file is called like labels.csv or train.csv."""
    return any(word in _LABEL_WORDS or word in SPLIT_NAMES for word in _words_in_name(table))


def _photo(
    file: str, class_name: str, split: Split | None, row: LabelRow, contexts: ContextNames
) -> Photo:
    context: str | None
    if row.context:
        require_context_name(row.context, f"In {row.location}")
        context = contexts.find(row.context) or row.context
    else:
        folders = [folder for folder in as_text(file).split("/")[:-1] if folder != class_name]
        context = context_in_path(file, class_name, folders, contexts)
    return Photo(
        file=file,
        class_name=class_name,
        context=context,
        split=split,
        session=row.session or None,
        item=row.item or None,
        original_name=name_before_upload(row.file, file),
    )


def _has_one_item_per_class(photos: Sequence[Photo]) -> bool:
    items = {(photo.class_name, photo.item) for photo in photos}
    classes = {photo.class_name for photo in photos}
    return len(items) == len(classes)


def _match_rows(
    tables: Sequence[LabelTable], finder: PhotoFinder
) -> tuple[dict[str, list[LabelRow]], list[str]]:
    """Return each photo's rows, and the cells whose photos are missing.

    Rows are first matched by their paths. The rest may then take, by its name alone, a photo that
    has no row yet.
    """
    rows_of = defaultdict(list)
    # These three are keyed by the cell that names the photo.
    unmatched = defaultdict(list)
    table_of = {}
    namesakes = {}
    for table in tables:
        has_other_folders = not any(finder.has_folder_of(row.file) for row in table.rows)
        for row in _rows_with_split(table):
            if files := finder.find(row.file, table.folder):
                rows_of[_only_match(row, files)].append(row)
            else:
                unmatched[row.file].append(row)
                table_of[row.file] = (table.folder, table.name)
                namesakes[row.file] = finder.find_loosely(row.file, table.folder, has_other_folders)

    # Each annotator's project renames an upload in its own way, so only one table's rows compete.
    claims: Counter[tuple[object, str]] = Counter()
    candidates = {}
    for cell, files in namesakes.items():
        candidates[cell] = [file for file in files if file not in rows_of]
        claims.update((table_of[cell], file) for file in candidates[cell])

    missing = []
    for cell, rows in unmatched.items():
        if not candidates[cell]:
            missing.append(cell)
            continue
        file = _only_match(rows[0], candidates[cell])
        if claims[table_of[cell], file] > 1:
            raise InputError(
                f"In {rows[0].location}, {cell} could be {file}, and so could another row's photo.",
                "Give each photo its path inside the data.",
            )
        rows_of[file] += rows
    return rows_of, missing


def _only_match(row: LabelRow, files: Sequence[str]) -> str:
    if len(files) > 1:
        raise InputError(
            f"In {row.location}, {row.file} could be any of {list_some(sorted(files), most=3)}.",
            "Give each photo its path inside the data.",
        )
    return files[0]


def _rows_with_split(table: LabelTable) -> list[LabelRow]:
    """Default the rows' split to `train` in train.csv or train_labels.csv, not drive_train.csv."""
    words = _words_in_name(table) - _GENERIC_WORDS
    if len(words) != 1 or words.isdisjoint(SPLIT_NAMES):
        return table.rows
    (split,) = words
    return [row._replace(split=row.split or split) for row in table.rows]


def _words_in_name(table: LabelTable) -> set[str]:
    return set(re.findall(r"[a-z]+", PurePosixPath(table.name).stem.lower()))


def _classes_by_file(
    rows_of: Mapping[str, list[LabelRow]], learned: Collection[str]
) -> dict[str, set[str]]:
    """Return each photo's classes. `a;b` and `0 1` are two, if those also occur alone."""
    labels_of = {}
    for file, rows in rows_of.items():
        labels = [label for row in rows for label in row.classes]
        labels_of[file] = {as_text(label) for label in labels if not means_unlabelled(label)}

    all_labels = {label for labels in labels_of.values() for label in labels}
    class_names = _shortest_names(all_labels, learned)
    classes_of_label = {}
    for label in all_labels:
        parts = set(re.split(r"\s*[,;|]\s*", label))
        if not parts.issubset(all_labels):
            parts = {label}
        numbers = set(label.split())
        if all(map(str.isdecimal, numbers)) and not numbers.isdisjoint(all_labels):
            parts = numbers
        classes_of_label[label] = {class_names.get(part, part) for part in parts}

    classes_of = {}
    for file, file_labels in labels_of.items():
        classes_of[file] = {name for label in file_labels for name in classes_of_label[label]}
    return classes_of


def _shortest_names(labels: set[str], learned: Collection[str]) -> dict[str, str]:
    """Name a taxonomy's class by its leaf, or by all its levels if another has the same leaf."""
    full_names = {label: label.replace(LEVEL_SEPARATOR, " > ") for label in labels}
    all_names = set(full_names.values()) | set(learned)
    leaf_counts = Counter(name.rpartition(" > ")[2] for name in all_names)

    names = {}
    for label, full_name in full_names.items():
        leaf = label.rpartition(LEVEL_SEPARATOR)[2]
        classes_with_leaf = leaf_counts[leaf]
        if leaf in learned and leaf not in labels:  # that is this class, under its short name
            classes_with_leaf -= 1
        needs_levels = classes_with_leaf > 1 or full_name in learned
        names[label] = full_name if needs_levels else leaf
    return names


def _require_one_spelling(photo_classes: Iterable[set[str]], table_names: str) -> None:
    spellings = defaultdict(set)
    for name in {name for classes in photo_classes for name in classes}:
        spellings[_normal_spelling(name)].add(name)

    clashes = []
    for names in spellings.values():
        if len(names) > 1:
            clashes.append(" and ".join(repr(name) for name in sorted(names)))
    if clashes:
        raise InputError(
            f"Classes in {table_names} differ only in case, spaces, hidden characters or a full "
            f"stop: {list_some(sorted(clashes))}.",
            "Spell each class in one way, and give different parts clearly different names.",
        )


def _normal_spelling(name: str) -> str:
    name = re.sub(_INVISIBLE, "", unicodedata.normalize("NFKC", name))
    if len(name) > 1:  # a and A are two letters
        name = " ".join(name.casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", name).rstrip(".")


def _subset_of(file: str, rows: Sequence[LabelRow]) -> str:
    """Return `train`, `val` or `test`, from a photo's rows or its folders. Or else nothing."""
    in_rows = {split_word(row.split) for row in rows} - {"", "default"}
    if not in_rows.issubset(SPLIT_NAMES):
        raise InputError(
            f"In {rows[-1].location}, the split of {file} is {' and '.join(sorted(in_rows))}.",
            "Give each photo one of train, val and test.",
        )
    in_path = [word for word in map(split_word, file.split("/")[:-1]) if word in SPLIT_NAMES]
    # A photo in two subsets counts in the first, so that none is scored after training.
    words = sorted(in_rows, key=SPLIT_NAMES.index) + in_path
    if not words:
        return ""
    if words[0] in TRAINING_NAMES:
        return "train"
    return "test" if words[0].startswith("test") else "val"


def _warn_of_two_subsets(rows_of: Mapping[str, list[LabelRow]]) -> list[str]:
    files = []
    for file, rows in rows_of.items():
        subsets = {row.split for row in rows if row.split}
        if len(subsets) > 1:
            files.append(file)
    if not files:
        return []
    return [
        "photos in two parts of the split count in the first of train, val and test "
        f"({len(files):,}): {list_some(files)}"
    ]


def _splits_of_subsets(subsets: set[str], is_for_testing: bool) -> dict[str, Split]:
    """Return the split that each subset stands for, or nothing unless both splits occur.

    If only the held-out photos are marked, the others are for training.
    """
    preferred = ("test", "val") if is_for_testing else ("val", "test")
    held_out = [subset for subset in preferred if subset in subsets]
    training = [subset for subset in ("train", "") if subset in subsets]
    if not training or not held_out:
        return {}
    return {training[0]: "train", held_out[0]: "val"}
