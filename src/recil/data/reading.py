"""Finds each photo's class: from a table of labels if there is one, and else from its folder."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import digits

from recil.config.settings import LabelSettings, PhotoSettings
from recil.data.contexts import ContextNames
from recil.data.labels.exports import file_with_shapes, masks_among
from recil.data.labels.labelling import is_named_as_labels, label_photos
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.row import LabelTable, means_unlabelled, shapes_error
from recil.data.labels.tables import may_hold_labels, named_table, tables_in
from recil.data.layout import (
    NO_PHOTO,
    Layout,
    as_text,
    is_photo,
    read_layout,
    read_layout_beside,
    without_leftovers,
)
from recil.data.photo import Photo
from recil.data.sessions import names_a_session
from recil.data.source import Source
from recil.errors import InputError, name_some

# Folders that say what kind of files they hold, and not what those show.
_GENERIC_FOLDER = (
    r"(jpeg|train|val|test|raw|all)?[_ -]?(images?|imgs?|photos?|pictures?|pics?|bilder|fotos?)\d*"
    r"|data(set)?s?|default|exports?|raw|all|files|uploads?|media|frames|dcim|obj_\w+_data"
    r"|(train(ing)?|val(id(ation)?)?|test(ing)?)\d*"
    r"|masks?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"
)
_OR_FOLDERS = "To take the classes from the folders alone, give --labels none."


def read_data(
    source: Source,
    files: list[str],
    settings: PhotoSettings,
    known: Sequence[Photo] = (),
    needs_table: bool = False,
) -> Layout:
    """Return the labelled photos. `known` are those that a run has already."""
    contexts, learned = ContextNames(settings.context_map), {photo.class_name for photo in known}
    by_table, notes = read_tables(
        source, files, settings, contexts, learned, needs_table, class_depth=settings.class_depth
    )
    if by_table is None and needs_table and any(map(is_photo, files)):
        raise _no_table_error(source)
    layout = by_table or _read_folders(source, files, settings, known)
    layout.doubts += [*notes, *source.warnings]
    return layout


def read_tables(
    source: Source,
    files: list[str],
    settings: LabelSettings,
    contexts: ContextNames,
    learned: Collection[str],
    needs_table: bool = False,
    is_for_testing: bool = False,
    class_depth: int | None = None,
) -> tuple[Layout | None, list[str]]:
    """Return the photos as the tables of `--labels` label them, and notes for the user.

    There is no layout without a table, or if one that was not asked for repeats the class folders.
    Raise `InputError` if labels may lie in a file that cannot be used.
    """
    labels, column = settings.labels, settings.class_column
    if labels == "none" or (labels == "auto" and not any(map(may_hold_labels, files))):
        return None, []
    files, left_out = without_leftovers(files)
    photos = list(filter(is_photo, files))
    finder = PhotoFinder(photos)
    is_optional = labels == "auto" and not needs_table
    in_folders = _in_class_folders(photos, contexts, class_depth) if labels == "auto" else {}
    try:
        if labels != "auto":
            tables = [named_table(Path(labels), source, finder, column)]
        elif not (tables := tables_in(source, files, finder, column)):
            return None, []
        doubtful = [one for one in tables if one.is_guess and not is_named_as_labels(one)]
        if doubtful and ((in_folders and is_optional) or len(doubtful) < len(tables)):
            raise _no_class_column_error(doubtful[0])
        layout = label_photos(photos, tables, finder, contexts, learned, is_for_testing)
        is_blank = not any(row.classes for table in tables for row in table.rows)
        if is_blank or (is_optional and not layout.photos):
            raise _no_labelled_photo_error(layout, tables)
    except InputError as error:
        if not (in_folders and is_optional):
            blame_shapes(source, files)
            raise
        raise InputError(error.cause, f"{error.remedy}\n{_OR_FOLDERS}") from None
    if not any(map(str.isdecimal, learned)):
        _name_numbers_after_folders(layout, in_folders)
    if is_optional and _repeats_the_folders(layout, tables, in_folders):
        return None, [_repetition(layout, tables)]
    read = {table.name for table in tables} | {as_text(file) for file in photos}
    unread = [file for file in files if as_text(file) not in read and not file.endswith("/")]
    unread = [file for file in unread if file.rpartition("/")[2] != Path(labels).name]
    layout.left_out |= left_out | ({NO_PHOTO: unread} if unread else {})
    return layout, []


def check_single_class(layout: Layout, source: Source, is_named: bool, is_counted: bool) -> None:
    """Refuse a single class folder that is more likely a folder of unsorted photos.

    It `is_named` if the user gave its depth or a class order, and `is_counted` under --increments.
    """
    classes = {photo.class_name for photo in layout.photos}
    if len(classes) != 1:
        return
    (name,) = classes
    others = [file for files in layout.left_out.values() for file in files if may_hold_labels(file)]
    is_doubtful = name == as_text(source.name) or names_a_session(name) or others
    is_accident = _is_generic(name) or (is_doubtful and not is_counted)
    if is_accident and not (is_named or layout.is_from_table):
        beside = f" No labels were found in {name_some(others, 3)}." if others else ""
        raise InputError(
            f"All photos lie in one folder, `{name}`, which would be the only class, and always "
            f"right.{beside}",
            "Put each class's photos into a folder of its own, or give --labels a table of files "
            f"and classes. If `{name}` is a class, give --class-depth {layout.class_depth}.",
        )
    layout.doubts.append(f"{name} is the only class, so its accuracy will be 100% and say nothing")


def _read_folders(
    source: Source, files: list[str], settings: PhotoSettings, known: Sequence[Photo]
) -> Layout:
    """Read the class folders. If there seem to be none, blame a detection export first."""
    contexts, depth = ContextNames(settings.context_map), settings.class_depth
    is_checked = settings.labels != "none" and not (known or depth)
    learned = {photo.file for photo in known}
    masks = {*masks_among([*filter(is_photo, files)])} - learned
    others = [file for file in files if file not in masks]
    try:
        if known and not depth:
            layout = read_layout_beside(known, others, contexts)
        else:
            layout = read_layout(others, contexts, depth if any(map(is_photo, others)) else None)
    except InputError:
        if is_checked:
            blame_shapes(source, files)
        raise
    if is_checked and not _has_classes(layout):
        blame_shapes(source, files)
    elif is_checked and not source.synthetic and (file := file_with_shapes(source, others)):
        layout.doubts.append(
            f"{as_text(file)} marks regions in a photo. Those are not read: each photo is taken "
            "whole, with its folder as its class"
        )
    layout.left_out |= {"as masks of other photos": sorted(masks)} if masks else {}
    _leave_out_unlabelled(layout, {photo.class_name for photo in known})
    return layout


def blame_shapes(source: Source, files: list[str]) -> None:
    """Raise `InputError` if the data is a detection or a segmentation export."""
    if not source.synthetic and (file := file_with_shapes(source, files)):
        raise shapes_error(as_text(file))


def _name_numbers_after_folders(layout: Layout, in_folders: Mapping[str, Photo]) -> None:
    """Give classes their folders' names, if the table merely numbers those."""
    pairs = {
        (photo.class_name, same.class_name if (same := in_folders.get(photo.file)) else "")
        for photo in layout.photos
    }
    names = {number: name for number, name in pairs if number.isdecimal() and name.strip(digits)}
    if len(pairs) == len(names) == len({*names.values()}):
        layout.photos = [replace(one, class_name=names[one.class_name]) for one in layout.photos]


def _leave_out_unlabelled(layout: Layout, learned: Collection[str]) -> None:
    photos, layout.photos = layout.photos, []
    for photo in photos:
        if means_unlabelled(photo.class_name) and photo.class_name not in learned:
            layout.leave_out(photo.file, "unlabelled")
        else:
            layout.photos.append(photo)


def _in_class_folders(
    photos: list[str], contexts: ContextNames, class_depth: int | None
) -> dict[str, Photo]:
    """Return each photo as its folders describe it, if they give at least two classes."""
    with suppress(InputError):
        layout = read_layout(photos, contexts, class_depth)
        if _has_classes(layout):
            return {photo.file: photo for photo in layout.photos}
    return {}


def _has_classes(layout: Layout) -> bool:
    return sum(not _is_generic(name) for name in {one.class_name for one in layout.photos}) > 1


def _repeats_the_folders(
    layout: Layout, tables: Sequence[LabelTable], in_folders: Mapping[str, Photo]
) -> bool:
    """Return whether the tables add nothing. The folders then count, as they may have more."""
    adds = any(row.context or row.session for one in tables for row in one.rows)
    adds |= any(photo.item for photo in layout.photos)
    doubts = {"unlabelled", "with several labels"} & layout.left_out.keys()
    return not (adds or doubts) and all(
        (same := in_folders.get(photo.file))
        and photo.class_name == same.class_name
        and photo.split in (None, same.split)
        for photo in layout.photos
    )


def _is_generic(folder: str) -> bool:
    return re.fullmatch(_GENERIC_FOLDER, folder.casefold()) is not None


def _no_class_column_error(table: LabelTable) -> InputError:
    return InputError(
        f"{table.name} lists photos, but has no column `class`.",
        "If it has their classes, give it to --labels.",
    )


def _repetition(layout: Layout, tables: Sequence[LabelTable]) -> str:
    missing = [file for why, own in layout.left_out.items() if "missing" in why for file in own]
    also = f" It names missing photos ({len(missing):,}): {name_some(missing)}." if missing else ""
    return (
        f"{tables[0].name} only repeats the class folders.{also} To use only the photos that it "
        "names, give it to --labels."
    )


def _no_table_error(source: Source) -> InputError:
    return InputError(
        f"The run took its classes from a table, and {as_text(source.name)} has none now.",
        "Put it back, or give --labels its path.",
    )


def _no_labelled_photo_error(layout: Layout, tables: Sequence[LabelTable]) -> InputError:
    return InputError(
        "\n".join([f"{tables[0].name} gives no photo of the data one class.", *layout.warnings]),
        "Check that the table and the photos belong together.",
    )
