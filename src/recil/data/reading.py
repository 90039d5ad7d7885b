"""Finds each photo's class: from a table of labels if there is one, and else from its folder."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import digits

from recil.config.settings import LabelSettings, PhotoSettings
from recil.data.contexts import ContextNames
from recil.data.labels.detection import file_with_regions, masks_among, refuse_detection_export
from recil.data.labels.label_files import find_tables, may_hold_labels, read_named_table
from recil.data.labels.labelling import is_named_as_labels, label_photos
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.table import LabelTable
from recil.data.layout import (
    NOT_A_PHOTO,
    SEVERAL_LABELS,
    UNLABELLED,
    Layout,
    as_text,
    context_in_path,
    is_photo,
    means_unlabelled,
    read_layout,
    read_layout_beside,
    unread_labels_note,
    without_leftovers,
)
from recil.data.photo import Photo
from recil.data.sessions import names_a_session
from recil.data.source import Source
from recil.data.taught import is_taught
from recil.errors import InputError, list_some

# Folders that say what kind of files they hold, and not what those show.
_GENERIC_FOLDER = (
    r"(jpeg|train|val|test|raw|all)?[_ -]?(images?|imgs?|photos?|pictures?|pics?|bilder|fotos?)\d*"
    r"|data(set)?s?|default|exports?|raw|all|files|uploads?|media|frames|dcim|obj_\w+_data"
    r"|(train(ing)?|val(id(ation)?)?|test(ing)?)\d*"
    r"|masks?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"
)
_FOLDERS_REMEDY = "To take the classes from the folders alone, give --labels none."


def read_data(
    source: Source,
    files: list[str],
    settings: PhotoSettings,
    known: Sequence[Photo] = (),
    needs_table: bool = False,
) -> Layout:
    """Return the labelled photos of a data set.

    Args:
        source: The data set.
        files: Its files.
        settings: They say where the labels are.
        known: The photos that a run has already.
        needs_table: Whether that run took its classes from a table, so that folders will not do.
    """
    layout, notes = read_tables(
        source,
        files,
        settings,
        ContextNames(settings.context_map),
        learned={photo.class_name for photo in known},
        needs_table=needs_table,
        class_depth=settings.class_depth,
    )
    if layout is None:
        if needs_table and any(map(is_photo, files)):
            raise InputError(
                f"The run took its classes from a table, and {as_text(source.name)} has none now.",
                "Put it back, or give --labels its path.",
            )
        layout = _read_folders(source, files, settings, known)
    if not settings.context_map and not any(photo.context for photo in known):
        _drop_chance_contexts(layout)
    layout.doubts += notes
    layout.doubts += source.warnings
    return layout


def read_tables(
    source: Source,
    files: list[str],
    settings: LabelSettings,
    contexts: ContextNames,
    learned: Collection[str],
    *,
    needs_table: bool = False,
    is_for_testing: bool = False,
    class_depth: int | None = None,
) -> tuple[Layout | None, list[str]]:
    """Return the photos as the tables of `--labels` label them, and notes for the user.

    There is no layout without a table, or if one that was not asked for repeats the class folders.
    Raise `InputError` if labels may lie in a file that cannot be used.
    """
    is_auto = settings.labels == "auto"
    if settings.labels == "none" or (is_auto and not any(map(may_hold_labels, files))):
        return None, []
    files, leftovers = without_leftovers(files)
    photo_files = [file for file in files if is_photo(file)]
    finder = PhotoFinder(photo_files)
    by_folders = _photos_in_class_folders(photo_files, contexts, class_depth) if is_auto else {}
    is_optional = is_auto and not needs_table
    folders_would_do = is_optional and bool(by_folders)

    try:
        if is_auto:
            tables = find_tables(source, files, finder, settings.class_column)
        else:
            path = Path(settings.labels)
            tables = [read_named_table(path, source, finder, settings.class_column)]
        if not tables:
            return None, []
        _refuse_doubtful_tables(tables, folders_would_do)
        layout = label_photos(photo_files, tables, finder, contexts, learned, is_for_testing)
        _require_labelled_photos(layout, tables, is_optional)
    except InputError as error:
        if folders_would_do:
            raise InputError(error.cause, f"{error.remedy}\n{_FOLDERS_REMEDY}") from None
        refuse_detection_export(source, files)
        raise

    if not any(name.isdecimal() for name in learned):
        _name_numbers_after_folders(layout, by_folders)
    if is_optional and _repeats_the_folders(layout, tables, by_folders):
        return None, [_repetition_note(layout, tables)]
    layout.left_out |= leftovers
    if unread := _unread_files(files, photo_files, tables, settings.labels):
        layout.left_out[NOT_A_PHOTO] = unread
    return layout, []


def check_single_class(layout: Layout, source: Source, is_named: bool, is_counted: bool) -> None:
    """Refuse a single class folder that is more likely a folder of unsorted photos, or else warn.

    Args:
        layout: What was read. It gains the warning.
        source: The data set.
        is_named: Whether the user gave the class's depth, or a file with a class order.
        is_counted: Whether the user gave --increments.
    """
    classes = {photo.class_name for photo in layout.photos}
    if len(classes) != 1:
        return
    (name,) = classes
    left_out = [file for files in layout.left_out.values() for file in files]
    label_files = [file for file in left_out if may_hold_labels(file)]
    is_doubtful = name == as_text(source.name) or names_a_session(name) or bool(label_files)
    is_accident = _is_generic(name) or (is_doubtful and not is_counted)
    if is_accident and not is_named and not layout.is_from_table:
        cause = (
            f"All photos lie in one folder, `{name}`, which would be the only class, and always "
            "right."
        )
        if label_files:
            cause += f" {unread_labels_note(label_files)}"
        raise InputError(
            cause,
            "Put each class's photos into a folder of its own, or give --labels a table of files "
            f"and classes. If `{name}` is a class, give --class-depth {layout.class_depth}.",
        )
    layout.doubts.append(f"{name} is the only class, so its accuracy will be 100% and say nothing")


def _drop_chance_contexts(layout: Layout) -> None:
    """A word such as `white` at the start of a few files' names is no context."""
    if 2 * sum(bool(photo.context) for photo in layout.photos) > len(layout.photos):
        return
    contexts = ContextNames({})
    for index, photo in enumerate(layout.photos):
        if photo.context:
            *folders, _ = as_text(photo.file).split("/")
            by_name = context_in_path(photo.file, photo.class_name, [], contexts)
            if photo.context == by_name and contexts.find(*folders) != by_name:
                layout.photos[index] = replace(photo, context=None)


def _read_folders(
    source: Source, files: list[str], settings: PhotoSettings, known: Sequence[Photo]
) -> Layout:
    """Read the class folders. If there seem to be none, check for a detection export."""
    photo_files = [file for file in files if is_photo(file)]
    masks = set(masks_among(photo_files)) - {photo.file for photo in known}
    without_masks = [file for file in files if file not in masks]
    may_be_detection = settings.labels != "none" and not known and not settings.class_depth
    try:
        layout = _read_class_folders(without_masks, settings, known)
    except InputError:
        if may_be_detection:
            refuse_detection_export(source, files)
        raise

    if may_be_detection:
        if not _has_classes(layout):
            refuse_detection_export(source, files)
        elif file := file_with_regions(source, without_masks):
            layout.doubts.append(
                f"{as_text(file)} marks regions in a photo. Those are not read: each photo is "
                "taken whole, with its folder as its class"
            )
    if masks:
        layout.left_out["as masks of other photos"] = sorted(masks)
    _leave_out_unlabelled(layout, learned={photo.class_name for photo in known})
    return layout


def _read_class_folders(
    files: list[str], settings: PhotoSettings, known: Sequence[Photo]
) -> Layout:
    contexts = ContextNames(settings.context_map)
    if known and not settings.class_depth:
        in_data = [photo for photo in known if not is_taught(photo.file)]
        return read_layout_beside(in_data, files, contexts)
    class_depth = settings.class_depth if any(map(is_photo, files)) else None
    return read_layout(files, contexts, class_depth)


def _leave_out_unlabelled(layout: Layout, learned: Collection[str]) -> None:
    labelled = []
    for photo in layout.photos:
        if means_unlabelled(photo.class_name) and photo.class_name not in learned:
            layout.leave_out(photo.file, UNLABELLED)
        else:
            labelled.append(photo)
    layout.photos = labelled


def _photos_in_class_folders(
    files: list[str], contexts: ContextNames, class_depth: int | None
) -> dict[str, Photo]:
    """Return each file's photo as its folders describe it, if they give at least two classes."""
    with suppress(InputError):
        layout = read_layout(files, contexts, class_depth)
        if _has_classes(layout):
            return {photo.file: photo for photo in layout.photos}
    return {}


def _has_classes(layout: Layout) -> bool:
    names = {photo.class_name for photo in layout.photos}
    real_classes = [name for name in names if not _is_generic(name)]
    return len(real_classes) > 1


def _is_generic(folder: str) -> bool:
    return re.fullmatch(_GENERIC_FOLDER, folder.casefold()) is not None


def _refuse_doubtful_tables(tables: Sequence[LabelTable], folders_would_do: bool) -> None:
    """Refuse a table whose class column is a guess, if there is another source of classes."""
    doubtful = [table for table in tables if table.is_guess and not is_named_as_labels(table)]
    if doubtful and (folders_would_do or len(doubtful) < len(tables)):
        raise InputError(
            f"{doubtful[0].name} lists photos, but has no column `class`.",
            "If it has their classes, give it to --labels.",
        )


def _require_labelled_photos(
    layout: Layout, tables: Sequence[LabelTable], is_optional: bool
) -> None:
    is_blank = not any(row.classes for table in tables for row in table.rows)
    if is_blank or (is_optional and not layout.photos):
        cause = f"{tables[0].name} gives no photo of the data one class."
        raise InputError(
            "\n".join([cause, *layout.warnings]),
            "Check that the table and the photos belong together.",
        )


def _name_numbers_after_folders(layout: Layout, by_folders: Mapping[str, Photo]) -> None:
    """Give classes their folders' names, if the table merely numbers those, one to one."""
    folder_of: dict[str, str] = {}
    for photo in layout.photos:
        if photo.file not in by_folders or not photo.class_name.isdecimal():
            return
        folder = by_folders[photo.file].class_name
        is_only_digits = not folder.strip(digits)
        if is_only_digits or folder_of.setdefault(photo.class_name, folder) != folder:
            return
    if len(set(folder_of.values())) == len(folder_of):
        layout.photos = [
            replace(photo, class_name=folder_of[photo.class_name]) for photo in layout.photos
        ]


def _repeats_the_folders(
    layout: Layout, tables: Sequence[LabelTable], by_folders: Mapping[str, Photo]
) -> bool:
    """Return whether the tables add nothing. The folders then count, as they may have more."""
    if any(row.context or row.session for table in tables for row in table.rows):
        return False
    if UNLABELLED in layout.left_out or SEVERAL_LABELS in layout.left_out:
        return False
    for photo in layout.photos:
        in_folder = by_folders.get(photo.file)
        if photo.item or in_folder is None:
            return False
        if photo.class_name != in_folder.class_name or photo.split not in (None, in_folder.split):
            return False
    return True


def _repetition_note(layout: Layout, tables: Sequence[LabelTable]) -> str:
    missing = []
    for reason, files in layout.left_out.items():
        if "missing" in reason:
            missing += files
    note = f"{tables[0].name} only repeats the class folders."
    if missing:
        note += f" It names missing photos ({len(missing):,}): {list_some(missing)}."
    return f"{note} To use only the photos that it names, give it to --labels."


def _unread_files(
    files: Sequence[str], photo_files: Sequence[str], tables: Sequence[LabelTable], labels: str
) -> list[str]:
    """Return the files that are neither photos nor tables. `labels` is the value of --labels."""
    read = {table.name for table in tables} | {as_text(file) for file in photo_files}
    unread = [file for file in files if as_text(file) not in read and not file.endswith("/")]
    return [file for file in unread if file.rpartition("/")[2] != Path(labels).name]
