"""Which photos a run uses, and for what. Nothing is decoded here."""

from collections import Counter
from dataclasses import dataclass

from recil.config.increments import Increments
from recil.config.settings import Settings
from recil.data.class_order import order_classes
from recil.data.contexts import ContextNames
from recil.data.layout import IMAGE_SUFFIXES, read_layout
from recil.data.photo import Photo
from recil.data.sources import Source, open_source
from recil.data.split import split_photos
from recil.errors import InputError, name_some, suggest


@dataclass(frozen=True)
class Catalog:
    source: Source
    classes: list[str]  # in the order of arrival: a class's label is its index
    increments: list[int]
    train: list[Photo]
    val: list[Photo]
    notes: list[str]  # what was found and what was left out, for the user to check


def build_catalog(settings: Settings) -> Catalog:
    source = open_source(settings.data)
    layout = read_layout(source.files(), ContextNames(settings.context_map))
    notes = [
        f"Left out, {reason} ({len(files)}): {name_some(files)}"
        for reason, files in layout.left_out.items()
    ]
    if not layout.photos:
        raise InputError(
            "\n".join([f"There are no class folders with photos in {settings.data}.", *notes]),
            f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder of its own.",
        )
    brings_split = layout.photos[0].split is not None
    photos = layout.photos if brings_split else split_photos(layout.photos)
    notes += _describe_contexts(photos, mapped=bool(settings.context_map))

    found = {photo.class_name for photo in photos}
    classes = order_classes(found, settings.class_order, settings.order_seed)
    sequence = Increments.parse(settings.increments or str(len(classes)))
    increments = sequence.fit(len(classes), settings.truncate)
    classes = classes[: sum(increments)]
    labels = {name: label for label, name in enumerate(classes)}
    used = [photo for photo in photos if photo.class_name in labels]
    used.sort(key=lambda photo: labels[photo.class_name])
    train = [photo for photo in used if photo.split == "train"]
    val = [photo for photo in used if photo.split == "val"]
    if context := settings.context or settings.train_context:
        train = _of_context(train, context)
    if settings.context:
        val = [photo for photo in val if photo.context == settings.context]
    _require_every_class(classes, train, "training", context)
    _require_every_class(classes, val, "validation", settings.context)

    headline = (
        f"{source.name}{' (synthetic)' if source.synthetic else ''}: "
        f"{len(classes)} of {len(found)} classes, "
        f"{len(train):,} training and {len(val):,} validation photos "
        f"({'its own split' if brings_split else 'split 80/20'})"
    )
    return Catalog(
        source,
        classes,
        increments,
        train,
        val,
        [headline, f"Classes: {name_some(classes)}", *notes],
    )


def _describe_contexts(photos: list[Photo], mapped: bool) -> list[str]:
    counts = Counter(photo.context for photo in photos if photo.context)
    if not counts and not mapped:
        return ["Contexts: none in the folder and file names (see --context-map)"]
    listed = ", ".join(f"{context} {count:,}" for context, count in sorted(counts.items()))
    notes = [f"Contexts: {listed or 'none'}"]
    if unmatched := [photo.file for photo in photos if not photo.context]:
        notes.append(f"In no context ({len(unmatched):,}): {name_some(unmatched)}")
    return notes


def _of_context(photos: list[Photo], context: str) -> list[Photo]:
    present = sorted({photo.context for photo in photos if photo.context})
    if context not in present:
        raise InputError(
            f"No photo is in the context '{context}'.",
            suggest(context, present)
            if present
            else "Say how folders or files name their context, with --context-map NAME=GLOB.",
        )
    return [photo for photo in photos if photo.context == context]


def _require_every_class(
    classes: list[str], photos: list[Photo], purpose: str, context: str | None
) -> None:
    present = {photo.class_name for photo in photos}
    if missing := [name for name in classes if name not in present]:
        where = f" in the context '{context}'" if context else ""
        raise InputError(
            f"These classes have no {purpose} photo{where}: {name_some(missing)}.",
            "Add photos of them, or move their folders out of the data.",
        )
