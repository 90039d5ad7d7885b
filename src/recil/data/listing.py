"""Lists a new run's photos, orders their classes into tasks, and splits them."""

from collections import Counter
from dataclasses import replace

from recil.config.schedules import Increments
from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.class_order import order_classes
from recil.data.domains import by_context
from recil.data.framing import find_bit_depth, framing_of
from recil.data.layout import Layout, as_text
from recil.data.photo import Photo, Split, by_class
from recil.data.reading import check_single_class, read_data
from recil.data.source import Source
from recil.data.source_lookup import open_data
from recil.data.split import assign_splits
from recil.errors import InputError, list_some, suggest

_ONE_BURST = "a class has only one burst, so it is validated on near-copies of its training photos"


def build_catalog(settings: Settings) -> Catalog:
    """List a new run's photos, order their classes into tasks, and split them."""
    source = open_data(settings.data, settings)
    layout = _read_photos(source, settings)
    members = by_class(layout.photos)

    ordered = order_classes(set(members), settings.class_order, settings.order_seed)
    schedule = Increments.parse(settings.increments or str(len(ordered)))
    increments = schedule.fit(len(ordered), settings.truncate)
    classes = ordered[: sum(increments)]
    train_context = settings.context or settings.train_context
    if train_context:
        _require_context(layout.photos, train_context)

    photos = [photo for name in classes for photo in members[name]]
    bit_depth, depth_warnings = find_bit_depth(source, photos, settings)
    settings = settings.model_copy(update={"bit_depth": bit_depth})
    catalog, how_split = split_catalog(source, classes, photos, settings)
    catalog = replace(catalog, increments=increments)
    if settings.scenario == "domain":
        catalog = by_context(catalog, settings)
    try:
        catalog.require_every_class(train_context, settings.context)
    except InputError as error:  # the photos may be there, and have been left out
        raise InputError("\n".join([error.cause, *layout.warnings]), error.remedy) from None

    notes = [
        _describe_size(catalog, len(members), how_split),
        f"{layout.origin}.",
        f"Classes: {list_some(classes)}",
        *_describe_contexts(layout.photos, has_context_map=bool(settings.context_map)),
    ]
    if catalog.contexts:
        notes.append(f"Tasks: {list_some(catalog.contexts, most=20)}")
    return replace(
        catalog,
        notes=notes,
        warnings=layout.warnings + depth_warnings + catalog.warnings,
        is_from_table=layout.is_from_table,
        bit_depth=bit_depth,
    )


def split_catalog(
    source: Source, classes: list[str], photos: list[Photo], settings: Settings
) -> tuple[Catalog, str]:
    """Return a catalog with `classes` as one task, and a phrase that says how it was split."""
    members = by_class(photos)
    in_class_order = [photo for name in classes for photo in members[name]]
    split = assign_splits(
        in_class_order,
        source,
        framing_of(settings),
        unit=settings.split,
        share=settings.validation_share,
    )

    warnings = []
    flags = {}
    if split.one_burst:
        names = list_some(split.one_burst, most=20)
        warnings.append(f"{_ONE_BURST}: {names}. Photograph it in other poses.")
        flags[_ONE_BURST] = split.one_burst

    has_own_split = any(photo.split for photo in photos)
    catalog = Catalog(
        source,
        classes,
        increments=[len(classes)],
        train=_select(split.photos, "train", settings.context or settings.train_context),
        val=_select(split.photos, "val", settings.context),
        warnings=warnings,
        doubts=flags,
        one_session=split.one_session,
        is_cross_validated=not settings.validation_share and not has_own_split,
    )
    return catalog, split.how


def _read_photos(source: Source, settings: Settings) -> Layout:
    layout = read_data(source, source.files(), settings)
    layout.require_photos(settings.data)
    has_order_file = settings.class_order not in ("sorted", "shuffled")
    check_single_class(
        layout,
        source,
        is_named=bool(settings.class_depth) or has_order_file,
        is_counted=bool(settings.increments),
    )
    return layout


def _select(photos: list[Photo], split: Split, context: str | None) -> list[Photo]:
    in_split = [photo for photo in photos if photo.split == split]
    if not context:
        return in_split
    return [photo for photo in in_split if photo.context == context]


def _require_context(photos: list[Photo], context: str) -> None:
    present = sorted({photo.context for photo in photos if photo.context})
    if context in present:
        return
    if present:
        remedy = suggest(context, present)
    else:
        remedy = "Use --context-map NAME=GLOB to say which folders or files are in which context."
    raise InputError(f"No photo is in the context '{context}'.", remedy)


def _describe_size(catalog: Catalog, available_classes: int, how_split: str) -> str:
    name = as_text(catalog.source.name)
    if catalog.source.synthetic:
        name += " (synthetic)"
    photos = f"{len(catalog.train):,}"
    if catalog.val:
        photos += f" training and {len(catalog.val):,} validation"
    classes = f"{len(catalog.classes)} of {available_classes} classes"
    return f"{name}: {classes}, {photos} photos ({how_split})"


def _describe_contexts(photos: list[Photo], has_context_map: bool) -> list[str]:
    counts = Counter(photo.context for photo in photos if photo.context)
    if not counts and not has_context_map:
        return ["Contexts: none in the folder and file names (see --context-map)"]
    listed = ", ".join(f"{context} {count:,}" for context, count in sorted(counts.items()))
    notes = [f"Contexts: {listed or 'none'}"]
    if unmatched := [photo.file for photo in photos if not photo.context]:
        notes.append(f"In no context ({len(unmatched):,}): {list_some(unmatched)}")
    return notes
