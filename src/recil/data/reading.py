"""Finds each photo's class: from a table of labels if there is one, and else from its folder."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from recil.config.settings import PhotoSettings
from recil.data.contexts import ContextNames
from recil.data.labels.exports import file_with_shapes
from recil.data.labels.labelling import is_named_as_labels, label_photos
from recil.data.labels.matching import PhotoFinder
from recil.data.labels.row import LabelTable, means_unlabelled, shapes_error
from recil.data.labels.tables import named_table, tables_in
from recil.data.layout import Layout, as_text, is_photo, read_layout, read_layout_beside
from recil.data.photo import Photo
from recil.data.sessions import names_a_session
from recil.data.source import Source
from recil.support.errors import InputError, name_some
from recil.support.folder_walk import is_system_name

# Folders that say what kind of files they hold, and not what those show.
_GENERIC_FOLDER = (
    r"(jpeg|train|val|test|raw|all)?[_ -]?(images?|imgs?|photos?|pictures?|pics?|bilder|fotos?)\d*"
    r"|data(set)?s?|default|exports?|raw|all|files|uploads?|media|frames|dcim|obj_\w+_data"
    r"|(train(ing)?|val(id(ation)?)?|test(ing)?)\d*"
    r"|masks?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"
)
_MAY_HOLD_LABELS = (
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".txt",
    ".yaml",
    ".yml",
    ".xlsx",
    ".xls",
    ".ods",
)


def read_data(
    source: Source,
    files: list[str],
    settings: PhotoSettings,
    known: Sequence[Photo] = (),
    needs_table: bool = False,
) -> Layout:
    """Return the labelled photos. `known` are those that a run has already."""
    contexts = ContextNames(settings.context_map)
    by_table, faults = read_tables(
        source, files, settings.labels, contexts, needs_table, class_depth=settings.class_depth
    )
    if by_table is None and needs_table and any(map(is_photo, files)):
        raise (faults or [_no_table_error(source)])[0]
    layout = by_table or _read_folders(source, files, settings, known, faults)
    layout.doubts += source.warnings
    return layout


def read_tables(
    source: Source,
    files: list[str],
    labels: str,
    contexts: ContextNames,
    needs_table: bool = False,
    is_for_testing: bool = False,
    class_depth: int | None = None,
) -> tuple[Layout | None, list[InputError]]:
    """Return the photos as the tables of `--labels` label them, and other tables' faults.

    There is no layout without a table, or if one that was not asked for repeats the class folders.
    """
    if labels == "none" or (labels == "auto" and not any(map(_may_hold_labels, files))):
        return None, []
    files = [file for file in files if not any(map(is_system_name, file.split("/")))]
    photos = list(filter(is_photo, files))
    finder, faults = PhotoFinder(photos), list[InputError]()
    if labels == "auto":
        tables, faults = tables_in(source, files, finder)
    else:
        tables = [named_table(Path(labels), source, finder)]
    is_optional = labels == "auto" and not needs_table
    in_folders = _in_class_folders(photos, contexts, class_depth) if tables and is_optional else {}
    doubtful = [one for one in tables if one.is_guess and not is_named_as_labels(one)]
    if in_folders or len(doubtful) < len(tables):
        faults += map(_no_class_column_error, doubtful)
        tables = [one for one in tables if one not in doubtful]
    if not tables:
        return None, faults
    layout = label_photos(photos, tables, finder, contexts, is_for_testing)
    if is_optional:
        if not layout.photos:
            return None, [*faults, _no_labelled_photo_error(layout, tables)]
        if _repeats_the_folders(layout, tables, in_folders):
            return None, [*faults, _repetition_error(layout, tables)]
    if faults and 2 * len(layout.photos) < len(photos):
        raise faults[0]  # most likely the table of the other photos
    layout.doubts += [_not_used(fault) for fault in faults]
    return layout, faults


def check_single_class(layout: Layout, source: Source, is_named: bool, is_counted: bool) -> None:
    """Refuse a single class folder that is more likely a folder of unsorted photos.

    It `is_named` if the user gave its depth or a class order, and `is_counted` under --increments.
    """
    classes = {photo.class_name for photo in layout.photos}
    if len(classes) != 1:
        return
    (name,) = classes
    others = [
        file for files in layout.left_out.values() for file in files if _may_hold_labels(file)
    ]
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
    source: Source,
    files: list[str],
    settings: PhotoSettings,
    known: Sequence[Photo],
    faults: Sequence[InputError],
) -> Layout:
    """Read the class folders. If there seem to be none, blame a table or an export first."""
    contexts, depth = ContextNames(settings.context_map), settings.class_depth
    is_checked = settings.labels != "none" and not (known or depth)
    try:
        if known and not depth:
            layout = read_layout_beside(known, files, contexts)
        else:
            layout = read_layout(files, contexts, depth if any(map(is_photo, files)) else None)
    except InputError:
        if is_checked:
            blame_other_files(source, files, faults)
        raise
    if is_checked and not _has_classes(layout):
        blame_other_files(source, files, faults)
    elif is_checked and not source.synthetic and (file := file_with_shapes(source, files)):
        layout.doubts.append(
            f"{as_text(file)} marks regions in a photo. Those are not read: each photo is taken "
            "whole, with its folder as its class"
        )
    layout.doubts += [_not_used(fault) for fault in faults]
    _leave_out_unlabelled(layout, {photo.class_name for photo in known})
    return layout


def blame_other_files(source: Source, files: list[str], faults: Sequence[InputError]) -> None:
    """Raise the error of a detection export or of a faulty table, if the data has either."""
    if not source.synthetic and (file := file_with_shapes(source, files)):
        raise shapes_error(as_text(file))
    if faults:
        raise faults[0]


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


def _may_hold_labels(file: str) -> bool:
    return file.lower().endswith(_MAY_HOLD_LABELS)


def _not_used(fault: InputError) -> str:
    return f"a file is not used for labels. {fault.cause} {fault.remedy}"


def _no_class_column_error(table: LabelTable) -> InputError:
    return InputError(
        f"{table.name} lists photos, but has no column `class`.",
        "If it has their classes, give it to --labels.",
    )


def _repetition_error(layout: Layout, tables: Sequence[LabelTable]) -> InputError:
    missing = [file for why, own in layout.left_out.items() if "missing" in why for file in own]
    also = f" It names missing photos ({len(missing):,}): {name_some(missing)}." if missing else ""
    return InputError(
        f"{tables[0].name} only repeats the class folders.{also}",
        "To use only the photos that it names, give it to --labels.",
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
