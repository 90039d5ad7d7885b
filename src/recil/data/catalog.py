"""Lists the classes that a run learns, and their training and validation photos."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TypeVar

from recil.config.schedules import Increments
from recil.config.settings import Settings
from recil.data.class_order import order_classes
from recil.data.decoding import FULL_DEPTH
from recil.data.framing import find_bit_depth, framing_of
from recil.data.layout import as_text
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.reading import check_single_class, read_data
from recil.data.source import Source
from recil.data.sources import open_source
from recil.data.split import assign_splits
from recil.errors import InputError, name_some, suggest

AnySettings = TypeVar("AnySettings", bound=Settings)

_ONE_BURST = "a class has only one burst, so it is validated on near-copies of its training photos"


@dataclass(frozen=True)
class Catalog:
    source: Source
    classes: list[str]  # in the order of arrival: a class's label is its index
    increments: list[int]
    train: list[Photo]
    val: list[Photo]
    notes: list[str] = field(default_factory=list)  # what was found, for the user to check
    warnings: list[str] = field(default_factory=list)  # what was left out, or looks wrong
    doubts: dict[str, list[str]] = field(default_factory=dict)  # flag -> the classes it affects
    # The classes whose validation photos are from the session of their training photos.
    one_session: list[str] = field(default_factory=list)
    # Each retired class, with the digests of the photos that its folder had when it was retired.
    retired: dict[str, list[str]] = field(default_factory=dict)
    former_names: dict[str, str] = field(default_factory=dict)  # -> the class's name today
    is_from_table: bool = False  # whether a table gave the classes, and not the folders
    is_cross_validated: bool = False  # it then has no validation photos
    bit_depth: int = FULL_DEPTH  # what `--bit-depth auto` has found

    def settled(self, settings: AnySettings) -> AnySettings:
        """Resolve `--bit-depth auto`, so that the run records its depth and keeps it."""
        is_open = settings.bit_depth == "auto"
        return settings.model_copy(update={"bit_depth": self.bit_depth}) if is_open else settings

    def answered_labels(self, class_count: int) -> list[int]:
        """Return the labels, of the first `class_count`, whose classes are not retired."""
        return [label for label in range(class_count) if self.classes[label] not in self.retired]

    @property
    def photos(self) -> list[Photo]:
        return self.train + self.val

    @property
    def incomplete(self) -> list[str]:
        """The classes that lack the photos to be both learned and validated."""
        train, val = by_class(self.train), by_class(self.val)
        if self.is_cross_validated:
            return [name for name in self.classes if len(views_of_items(train[name])) < 2]
        return [name for name in self.classes if not (train[name] and val[name])]

    def require_every_class(self, train_context: str | None, val_context: str | None) -> None:
        faults = []
        if self.is_cross_validated and self.incomplete:
            faults.append(
                f"These classes lack two photos or items: {name_some(self.incomplete, 20)}."
            )
        for photos, purpose, context in (
            (self.train, "training", train_context),
            (self.val, "validation", val_context),
        ):
            present = {photo.class_name for photo in photos}
            missing = [name for name in self.classes if name not in present]
            if missing and not self.is_cross_validated:
                where = f" in the context '{context}'" if context else ""
                faults.append(
                    f"These classes have no {purpose} photo{where}: {name_some(missing, most=20)}."
                )
        if faults:
            raise InputError(
                " ".join(faults),
                "Add photos of them, move their folders out of the data, "
                "or name the other classes in a file for --class-order.",
            )


def build_catalog(settings: Settings) -> Catalog:
    source = open_source(settings.data, settings.zip_encoding)
    layout = read_data(source, source.files(), settings)
    layout.require_photos(settings.data)
    is_named = bool(settings.class_depth) or settings.class_order not in ("sorted", "shuffled")
    check_single_class(layout, source, is_named, is_counted=bool(settings.increments))
    found = {photo.class_name for photo in layout.photos}
    classes = order_classes(found, settings.class_order, settings.order_seed)
    sequence = Increments.parse(settings.increments or str(len(classes)))
    increments = sequence.fit(len(classes), settings.truncate)
    classes = classes[: sum(increments)]
    if context := settings.context or settings.train_context:
        _require_context(layout.photos, context)

    members = by_class(layout.photos)
    used = [photo for name in classes for photo in members[name]]
    bit_depth, of_depth = find_bit_depth(source, used, settings)
    settings = settings.model_copy(update={"bit_depth": bit_depth})
    catalog, how = split_catalog(source, classes, used, settings)
    counts = f"{len(catalog.train):,} training and {len(catalog.val):,} validation"
    notes = [
        f"{as_text(source.name)}{' (synthetic)' if source.synthetic else ''}: "
        f"{len(classes)} of {len(found)} classes, "
        f"{counts if catalog.val else f'{len(catalog.train):,}'} photos ({how})",
        f"{layout.origin}.",
        f"Classes: {name_some(classes)}",
        *_describe_contexts(layout.photos, mapped=bool(settings.context_map)),
    ]
    try:
        catalog.require_every_class(context, settings.context)
    except InputError as error:  # the photos may be there, and have been left out
        raise InputError("\n".join([error.cause, *layout.warnings]), error.remedy) from None
    return replace(
        catalog,
        increments=increments,
        notes=notes,
        warnings=layout.warnings + of_depth + catalog.warnings,
        is_from_table=layout.is_from_table,
        bit_depth=bit_depth,
    )


def split_catalog(
    source: Source, classes: list[str], photos: list[Photo], settings: Settings
) -> tuple[Catalog, str]:
    """Return a catalog with `classes` as one task, and a phrase that says how it was split."""
    members = by_class(photos)
    used = [photo for name in classes for photo in members[name]]
    share = settings.validation_share
    used, how, one_session, single = assign_splits(
        used, source, framing_of(settings), settings.split, share
    )
    warning = f"{_ONE_BURST}: {name_some(single, most=20)}. Photograph it in other poses."
    warnings, flags = ([warning], {_ONE_BURST: single}) if single else ([], {})
    train_context = settings.context or settings.train_context
    train, val = (
        [photo for photo in used if photo.split == split and context in (None, photo.context)]
        for split, context in (("train", train_context or None), ("val", settings.context or None))
    )
    catalog = Catalog(source, classes, [len(classes)], train, val, [], warnings, flags, one_session)
    is_cross_validated = not share and not any(one.split for one in photos)
    return replace(catalog, is_cross_validated=is_cross_validated), how


def _describe_contexts(photos: list[Photo], mapped: bool) -> list[str]:
    counts = Counter(photo.context for photo in photos if photo.context)
    if not counts and not mapped:
        return ["Contexts: none in the folder and file names (see --context-map)"]
    listed = ", ".join(f"{context} {count:,}" for context, count in sorted(counts.items()))
    notes = [f"Contexts: {listed or 'none'}"]
    if unmatched := [photo.file for photo in photos if not photo.context]:
        notes.append(f"In no context ({len(unmatched):,}): {name_some(unmatched)}")
    return notes


def _require_context(photos: list[Photo], context: str) -> None:
    present = sorted({photo.context for photo in photos if photo.context})
    if context not in present:
        raise InputError(
            f"No photo is in the context '{context}'.",
            suggest(context, present)
            if present
            else "Use --context-map NAME=GLOB to say which folders or files are in which context.",
        )
