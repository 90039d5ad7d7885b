"""Gives a data set's photos the classes, splits, contexts and sessions that its tables state."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from recil.data.contexts import ContextNames, require_context_name
from recil.data.labels.matching import PhotoFinder, name_before_upload
from recil.data.labels.row import LEVEL, LabelTable, Row, means_unlabelled
from recil.data.layout import (
    SEVERAL_LABELS,
    TRAINING_NAMES,
    VALIDATION_NAMES,
    Layout,
    as_text,
    context_in_path,
    split_word,
)
from recil.data.photo import Photo, Split
from recil.errors import InputError, name_some

_SPLIT_NAMES = (*TRAINING_NAMES, *VALIDATION_NAMES)
_NO_SPLIT = ("", "default")
_LABEL_WORDS = {"labels", "label", "classes", "annotations"}
_TABLE_WORDS = {*_LABEL_WORDS, "data", "set", "list", "split"}
_INVISIBLE = r"\x1b\[[\d;]*m|[\x00-\x08\xad\u200b\ufeff]"  # what pasting leaves in a cell


def label_photos(
    photos: Sequence[str],
    tables: Sequence[LabelTable],
    finder: PhotoFinder,
    contexts: ContextNames,
    learned: Collection[str],
    is_for_testing: bool = False,
) -> Layout:
    """Return the labelled photos. If `is_for_testing`, a split's test part is its validation."""
    names = name_some([table.name for table in tables])
    layout = Layout(origin=f"The classes are those in {name_some([one.title for one in tables])}")
    rows_of = _matched(tables, finder, layout, names)
    classes_of = _classes_by_file(rows_of, learned)
    _require_one_spelling(classes_of.values(), names)
    words = {file: _split_of(file, rows) for file, rows in rows_of.items() if classes_of[file]}
    if twice := [file for file in words if len({row.split for row in rows_of[file]} - {""}) > 1]:
        layout.doubts.append(
            f"photos in two parts of the split count in the first of train, val and test "
            f"({len(twice):,}): {name_some(twice)}"
        )
    splits = _splits(set(words.values()), is_for_testing)
    for file in sorted(photos, key=as_text):
        if file not in rows_of:
            layout.leave_out(file, f"not in {names}")
        elif len(classes := classes_of[file]) != 1:
            layout.leave_out(file, SEVERAL_LABELS if classes else "unlabelled")
        elif splits and words[file] not in splits:
            layout.leave_out(file, f"in neither {' nor '.join(one or 'train' for one in splits)}")
        else:
            row, folders = rows_of[file][0], as_text(file).split("/")[:-1]
            context = _context(row, contexts) or context_in_path(
                file, classes[0], [one for one in folders if one != classes[0]], contexts
            )
            split, session = splits.get(words[file]), row.session or None
            name = name_before_upload(row.file, file)
            layout.photos.append(
                Photo(
                    file,
                    classes[0],
                    context,
                    split,
                    session=session,
                    item=row.item or None,
                    original_name=name,
                )
            )
    items = {(photo.class_name, photo.item) for photo in layout.photos}
    if not is_for_testing and len(items) == len(dict(items)):  # an article's number, and no views
        layout.photos = [replace(photo, item=None) for photo in layout.photos]
    return layout


def _matched(
    tables: Sequence[LabelTable], finder: PhotoFinder, layout: Layout, names: str
) -> dict[str, list[Row]]:
    """Return each photo's rows, and note the rows whose photos are missing."""
    rows_of, unmatched, candidates, table_of = defaultdict(list), defaultdict(list), {}, {}
    for table in tables:
        of_table = _split_in_name(table)
        has_other_folders = not any(finder.has_folder_of(row.file) for row in table.rows)
        for row in table.rows:
            row = row if row.split or not of_table else row._replace(split=of_table)
            if files := finder.find(row.file, table.folder):
                rows_of[_only(row, files)].append(row)
            else:
                unmatched[row.file].append(row)
                table_of[row.file] = table.folder, table.name
                candidates[row.file] = finder.find_loosely(
                    row.file, table.folder, has_other_folders
                )
    loose = {cell: [one for one in own if one not in rows_of] for cell, own in candidates.items()}
    # Each annotator's project renames an upload in its own way, so only one table's rows compete.
    claims = Counter((table_of[cell], file) for cell, files in loose.items() for file in files)
    for cell, rows in unmatched.items():
        if not loose[cell]:
            layout.leave_out(cell, f"named in {names} but missing")
        elif claims[table_of[cell], file := _only(rows[0], loose[cell])] == 1:
            rows_of[file] += rows
        else:
            raise InputError(
                f"In {rows[0].place}, {cell} could be {file}, and so could another row's photo.",
                "Give each photo its path inside the data.",
            )
    return rows_of


def is_named_as_labels(table: LabelTable) -> bool:
    return bool(_words_in_name(table) & {*_LABEL_WORDS, *_SPLIT_NAMES})


def _words_in_name(table: LabelTable) -> set[str]:
    return set(re.findall(r"[a-z]+", PurePosixPath(table.name).stem.lower()))


def _split_in_name(table: LabelTable) -> str:
    """Return `train` for train.csv or train_labels.csv, but nothing for drive_train.csv."""
    words = _words_in_name(table) - _TABLE_WORDS
    return words.pop() if len(words) == 1 and words <= {*_SPLIT_NAMES} else ""


def _only(row: Row, files: Sequence[str]) -> str:
    if len(files) > 1:
        raise InputError(
            f"In {row.place}, {row.file} could be any of {name_some(sorted(files), 3)}.",
            "Give each photo its path inside the data.",
        )
    return files[0]


def _classes_by_file(
    rows_of: dict[str, list[Row]], learned: Collection[str]
) -> dict[str, list[str]]:
    """Return each photo's distinct classes. `a;b` is two, if both also occur alone."""
    named = {
        file: {as_text(name) for row in rows for name in row.classes if not means_unlabelled(name)}
        for file, rows in rows_of.items()
    }
    known = set().union(*named.values())
    parts = {name: set(re.split(r"\s*[,;|]\s*", name)) for name in known}
    short = _without_needless_levels(known, learned)
    meant = {
        name: {*map(short.__getitem__, own if own <= known else [name])}
        for name, own in parts.items()
    }
    return {file: sorted(set().union(*map(meant.__getitem__, own))) for file, own in named.items()}


def _without_needless_levels(names: set[str], learned: Collection[str]) -> dict[str, str]:
    """Name a taxonomy's class by its leaf, or by all its levels if another has the same leaf."""
    in_full = {name: name.replace(LEVEL, " > ") for name in names}
    leaves = Counter(name.rpartition(" > ")[2] for name in {*in_full.values(), *learned})

    def shortest(name: str) -> str:
        leaf = name.rpartition(LEVEL)[2]
        others = leaves[leaf] - 1 - (leaf in learned and leaf not in names)
        return in_full[name] if others > 0 or in_full[name] in learned else leaf

    return {name: shortest(name) for name in names}


def _require_one_spelling(classes: Collection[list[str]], names: str) -> None:
    spellings = defaultdict(set)
    for name in {name for own in classes for name in own}:
        plain = re.sub(_INVISIBLE, "", unicodedata.normalize("NFKC", name))
        plain = " ".join(plain.casefold().split()) if len(plain) > 1 else plain  # a and A differ
        spellings[re.sub(r"^(\d+)\.0$", r"\1", plain).rstrip(".")].add(name)
    if mixed := sorted(
        " and ".join(map(repr, sorted(own))) for own in spellings.values() if len(own) > 1
    ):
        raise InputError(
            f"Classes in {names} differ only in case, spaces, hidden characters or a full stop: "
            f"{name_some(mixed)}.",
            "Spell each class in one way, and give different parts clearly different names.",
        )


def _split_of(file: str, rows: Sequence[Row]) -> str:
    """Return the name of a photo's part of the split, from its rows or its folders, if any."""
    words = {split_word(row.split) for row in rows} - {*_NO_SPLIT}
    if not words <= {*_SPLIT_NAMES}:
        raise InputError(
            f"In {rows[-1].place}, the split of {file} is {' and '.join(sorted(words))}.",
            "Give each photo one of train, val and test.",
        )
    in_path = [word for word in map(split_word, file.split("/")[:-1]) if word in _SPLIT_NAMES]
    # A photo in two parts of the split counts in the first, so that none is scored after training.
    word = next(iter((*sorted(words, key=_SPLIT_NAMES.index), *in_path)), "")
    return "train" if word in TRAINING_NAMES else "test" if "test" in word else word and "val"


def _splits(words: set[str], is_for_testing: bool) -> dict[str, Split]:
    """Return the split that each name stands for, or nothing unless both splits occur.

    If only the held-out photos are marked, the others are for training.
    """
    held_out = [word for word in ("val", "test") if word in words]
    training = next((word for word in ("train", "") if word in words), None)
    if training is None or not held_out:
        return {}
    return {training: "train", held_out[-1 if is_for_testing else 0]: "val"}


def _context(row: Row, contexts: ContextNames) -> str | None:
    if not row.context:
        return None
    require_context_name(row.context, f"In {row.place}")
    return contexts.find(row.context) or row.context
