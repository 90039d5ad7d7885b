"""Renames, retires and restores a run's classes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from recil.config.commands import UpdateSettings
from recil.data.catalog import Catalog
from recil.data.layout import as_text
from recil.data.photo import Photo, by_class
from recil.data.survey import Survey
from recil.errors import InputError, suggest


class Retirement(NamedTuple):
    survey: Survey  # with the retired classes as they are now
    retired: list[str]
    restored: list[str]


def renames(known: Catalog, asked: UpdateSettings) -> dict[str, str]:
    """Return the new name of each class that is to be renamed, unless it has that name already."""
    found: dict[str, str] = {}
    for given in asked.rename:
        old, new = map(as_text, _old_and_new(given, known) if isinstance(given, str) else given)
        if old == new or known.former_names.get(old) == new:
            continue
        _require_class(old, known.classes)
        taken = {*known.classes, *known.retired, *found.values()}
        taken |= {name for name, today in known.former_names.items() if today != old}
        if new in taken or old in found:
            raise InputError(
                f"{old} cannot be renamed to {new}: "
                + (
                    "it is renamed twice."
                    if old in found
                    else "another class has or had that name."
                ),
                "To merge two classes, move one's photos to the other, and --retire the first.",
            )
        if not new.strip() or "/" in new:
            raise InputError(
                f"A class cannot be called {new!r}.", "Give a name that a folder can have."
            )
        found[old] = new
    return found


def _old_and_new(given: str, known: Catalog) -> tuple[str, str]:
    """Split OLD=NEW. Since a name may hold a `=`, prefer the place that leaves a class's name."""
    pairs = [(given[:at], given[at + 1 :]) for at, letter in enumerate(given) if letter == "="]
    if not pairs:
        raise InputError(f"--rename {given} has no new name.", "Write --rename OLD=NEW.")
    names = {*known.classes, *known.former_names}
    return next((pair for pair in pairs if as_text(pair[0]) in names), pairs[0])


def with_names(known: Catalog, renamed: dict[str, str]) -> Catalog:
    def today(name: str) -> str:
        return renamed.get(name, name)

    def moved(photos: Sequence[Photo]) -> list[Photo]:
        return [replace(photo, class_name=today(photo.class_name)) for photo in photos]

    former = {name: today(now) for name, now in known.former_names.items()} | renamed
    return replace(
        known,
        classes=list(map(today, known.classes)),
        train=moved(known.train),
        val=moved(known.val),
        doubts={flag: list(map(today, names)) for flag, names in known.doubts.items()},
        one_session=list(map(today, known.one_session)),
        retired={today(name): digests for name, digests in known.retired.items()},
        former_names={name: now for name, now in former.items() if name != now},
    )


def require_no_merge(survey: Survey, renamed: dict[str, str]) -> None:
    """Refuse a new name that another part's folder has, while the class's own folder is there."""
    for old, new in renamed.items():
        own = [one for one in survey.here(survey.known.photos) if one.class_name == new]
        digests = {photo.digest for photo in own}
        others = [one for one in survey.found if one.digest not in digests]
        has_folder = [
            any(new in as_text(one.file).split("/")[:-1] for one in photos)
            for photos in (own, others)
        ]
        if own and has_folder == [False, True]:
            raise InputError(
                f"{old} cannot be renamed to {new}: a folder of that name holds other photos.",
                "Choose another name. If both folders show one part, merge them first.",
            )


def with_retirements(survey: Survey, asked: UpdateSettings) -> Retirement:
    """Retire and restore classes. One comes back by itself once its folder gains a photo."""
    known, present = survey.known, by_class(survey.here(survey.found))
    to_retire, to_restore = (
        [known.former_names.get(name, name) for name in map(as_text, names)]
        for names in ([*asked.retire, *survey.untaught], asked.restore)
    )
    for name in (*to_retire, *to_restore):
        _require_class(name, [*known.classes, *known.retired])
    if both := sorted({*to_retire} & {*to_restore}):
        raise InputError(f"{both[0]} is both retired and restored.", "Leave one of the two out.")
    if absent := [name for name in to_restore if name not in (*known.classes, *present)]:
        raise InputError(
            f"A joint update has dropped {absent[0]}, and its photos are not in the data.",
            "Put its folder back. The next update then learns it.",
        )

    edited = {*survey.overwritten.values()}

    def has_new_photos(name: str) -> bool:
        digests = {photo.digest for photo in present[name] if photo.file not in edited}
        return bool(digests - {*known.retired[name]})

    def has_come_back(name: str) -> bool:
        return name not in (*to_retire, *survey.unsettled) and has_new_photos(name)

    restored = [name for name in known.retired if name in to_restore or has_come_back(name)]
    retired = [
        name
        for name in dict.fromkeys(to_retire)
        if name not in known.retired or has_new_photos(name)
    ]
    now = {
        name: own if present[name] else []
        for name, own in known.retired.items()
        if name not in restored
    }
    now |= {name: sorted(str(photo.digest) for photo in present[name]) for name in retired}
    if not {*known.classes, *filter(present.get, present)} - now.keys():
        raise InputError("That would retire every class.", "A model needs at least one.")
    return Retirement(replace(survey, known=replace(known, retired=now)), retired, restored)


def _require_class(name: str, classes: Collection[str]) -> None:
    if name not in classes:
        remedy = suggest(name, classes, "Name a class as `recil predict` answers it.")
        raise InputError(f"The run has no class '{name}'.", remedy)
