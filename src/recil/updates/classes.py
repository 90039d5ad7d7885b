"""Renames, retires and restores a run's classes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from recil.data.catalog import Catalog
from recil.data.layout import as_text
from recil.data.photo import Photo, by_class
from recil.data.survey import Survey
from recil.errors import InputError, suggest

_HOW_TO_MERGE = "To merge two classes, move one's photos to the other, and --retire the first."


class Retirement(NamedTuple):
    survey: Survey  # with the retired classes as they are now
    retired: list[str]  # by this update
    restored: list[str]


def parse_renames(known: Catalog, options: Iterable[str | tuple[str, str]]) -> dict[str, str]:
    """Check the values of --rename, and map each class that lacks its new name to that name."""
    renamed: dict[str, str] = {}
    for option in options:
        names = _split_rename(option, known) if isinstance(option, str) else option
        old = as_text(names[0])
        new = as_text(names[1])
        if old == new or known.former_names.get(old) == new:
            continue

        _require_class(old, known.classes)
        refusal = f"{old} cannot be renamed to {new}"
        if old in renamed:
            raise InputError(f"{refusal}: it is renamed twice.", _HOW_TO_MERGE)
        taken = {*known.classes, *known.retired, *renamed.values()}
        taken |= {former for former, current in known.former_names.items() if current != old}
        if new in taken:
            raise InputError(f"{refusal}: another class has or had that name.", _HOW_TO_MERGE)
        if not new.strip() or "/" in new:
            raise InputError(
                f"A class cannot be called {new!r}.", "Give a name that a folder can have."
            )
        renamed[old] = new
    return renamed


def _split_rename(option: str, known: Catalog) -> tuple[str, str]:
    """Split OLD=NEW. Since a name may hold a `=`, prefer the place that leaves a class's name."""
    positions = [position for position, letter in enumerate(option) if letter == "="]
    if not positions:
        raise InputError(f"--rename {option} has no new name.", "Write --rename OLD=NEW.")
    readings = [(option[:position], option[position + 1 :]) for position in positions]
    for old, new in readings:
        if as_text(old) in (*known.classes, *known.former_names):
            return old, new
    return readings[0]


def rename_classes(known: Catalog, renamed: dict[str, str]) -> Catalog:
    """Return the catalog with the new names everywhere. It remembers the former ones."""

    def new_name(name: str) -> str:
        return renamed.get(name, name)

    def new_names(names: Sequence[str]) -> list[str]:
        return [new_name(name) for name in names]

    def relabelled(photos: Sequence[Photo]) -> list[Photo]:
        return [replace(photo, class_name=new_name(photo.class_name)) for photo in photos]

    former_names = {former: new_name(current) for former, current in known.former_names.items()}
    former_names |= renamed
    return replace(
        known,
        classes=new_names(known.classes),
        train=relabelled(known.train),
        val=relabelled(known.val),
        doubts={flag: new_names(names) for flag, names in known.doubts.items()},
        one_session=new_names(known.one_session),
        retired={new_name(name): digests for name, digests in known.retired.items()},
        former_names={former: name for former, name in former_names.items() if former != name},
    )


def require_no_merge(survey: Survey, renamed: dict[str, str]) -> None:
    """Refuse a new name that another part's folder has, while the class's own folder is there."""
    for old, new in renamed.items():
        members = [photo for photo in survey.here(survey.known.photos) if photo.class_name == new]
        digests = {photo.digest for photo in members}
        others = [photo for photo in survey.found if photo.digest not in digests]
        if members and not _any_in_folder(members, new) and _any_in_folder(others, new):
            raise InputError(
                f"{old} cannot be renamed to {new}: a folder of that name holds other photos.",
                "Choose another name. If both folders show one part, merge them first.",
            )


def _any_in_folder(photos: Sequence[Photo], folder_name: str) -> bool:
    return any(folder_name in as_text(photo.file).split("/")[:-1] for photo in photos)


def retire_classes(survey: Survey, retire: Sequence[str], restore: Sequence[str]) -> Retirement:
    """Retire and restore the classes that are named.

    A class also retires with its last taught photo, and comes back once its folder gains a photo.
    """
    known = survey.known
    present = by_class(survey.here(survey.found))
    to_retire = _current_names(known, [*retire, *survey.untaught])
    to_restore = _current_names(known, restore)
    _check_names(known, to_retire, to_restore, with_photos=present.keys())

    overwritten_files = set(survey.overwritten.values())

    def has_gained_photos(name: str) -> bool:
        digests = {photo.digest for photo in present[name] if photo.file not in overwritten_files}
        return not digests.issubset(known.retired[name])

    def has_come_back(name: str) -> bool:
        return name not in to_retire and name not in survey.unsettled and has_gained_photos(name)

    restored = [name for name in known.retired if name in to_restore or has_come_back(name)]
    retired = [name for name in to_retire if name not in known.retired or has_gained_photos(name)]

    digests_when_retired = {}
    for name, digests in known.retired.items():
        if name not in restored:  # once its folder has gone, any photo brings the class back
            digests_when_retired[name] = digests if present[name] else []
    for name in retired:
        digests_when_retired[name] = sorted(str(photo.digest) for photo in present[name])

    all_classes = set(known.classes) | {name for name, photos in present.items() if photos}
    if all_classes.issubset(digests_when_retired):
        raise InputError("That would retire every class.", "A model needs at least one.")
    survey = replace(survey, known=replace(known, retired=digests_when_retired))
    return Retirement(survey, retired, restored)


def _current_names(known: Catalog, names: Sequence[str]) -> list[str]:
    """Return the names that these classes have today, each once."""
    current = [known.current_name(name) for name in map(as_text, names)]
    return list(dict.fromkeys(current))


def _check_names(
    known: Catalog, to_retire: list[str], to_restore: list[str], with_photos: Collection[str]
) -> None:
    for name in to_retire + to_restore:
        _require_class(name, [*known.classes, *known.retired])
    if both := set(to_retire) & set(to_restore):
        raise InputError(f"{min(both)} is both retired and restored.", "Leave one of the two out.")
    for name in to_restore:
        if name not in known.classes and name not in with_photos:
            raise InputError(
                f"A joint update has dropped {name}, and its photos are not in the data.",
                "Put its folder back. The next update then learns it.",
            )


def _require_class(name: str, classes: Collection[str]) -> None:
    if name not in classes:
        remedy = suggest(name, classes, "Name a class as `recil predict` answers it.")
        raise InputError(f"The run has no class '{name}'.", remedy)
