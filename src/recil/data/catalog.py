"""Which photos a run uses, and for what."""

from collections import Counter
from dataclasses import dataclass, field

from recil.config.increments import Increments
from recil.config.progress import Tracker, untracked
from recil.config.settings import Settings
from recil.data.class_order import order_classes
from recil.data.contexts import ContextNames
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.layout import Layout, as_text, read_layout
from recil.data.photo import Photo
from recil.data.sources import Source, open_source
from recil.data.split import group_into_bursts, split_photos
from recil.errors import InputError, name_some, suggest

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
    doubts: dict[str, list[str]] = field(default_factory=dict)  # classes, by what skews accuracy

    @property
    def photos(self) -> list[Photo]:
        return self.train + self.val

    def require_every_class(self, train_context: str | None, val_context: str | None) -> None:
        faults = []
        for photos, purpose, context in (
            (self.train, "training", train_context),
            (self.val, "validation", val_context),
        ):
            present = {photo.class_name for photo in photos}
            if missing := [name for name in self.classes if name not in present]:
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


def build_catalog(settings: Settings, track: Tracker = untracked) -> Catalog:
    source = open_source(settings.data)
    layout = read_layout(source.files(), ContextNames(settings.context_map))
    warnings = _describe_left_out(layout)
    if not layout.photos:
        raise InputError(
            "\n".join([f"There are no class folders with photos in {settings.data}.", *warnings]),
            f"Put each class's photos ({' '.join(IMAGE_SUFFIXES)}) into a folder of its own.",
        )
    found = {photo.class_name for photo in layout.photos}
    classes = order_classes(found, settings.class_order, settings.order_seed)
    sequence = Increments.parse(settings.increments or str(len(classes)))
    increments = sequence.fit(len(classes), settings.truncate)
    classes = classes[: sum(increments)]
    labels = {name: label for label, name in enumerate(classes)}
    used = [photo for photo in layout.photos if photo.class_name in labels]
    used.sort(key=lambda photo: labels[photo.class_name])

    doubts = {}
    if used[0].split:
        how = "its own split"
    elif settings.split == "photo":
        used, how = split_photos(used), "split 80/20"
    else:
        bursts = group_into_bursts(used, source, track)
        used = split_photos(used, bursts)
        how = f"split 80/20, keeping {sum(len(burst) > 1 for burst in bursts):,} bursts whole"
        counts = Counter(burst[0].class_name for burst in bursts)
        if single := [name for name in classes if counts[name] == 1]:
            doubts[_ONE_BURST] = single
            warnings.append(
                f"{_ONE_BURST}: {name_some(single, most=20)}. Photograph it in other poses."
            )
    train = [photo for photo in used if photo.split == "train"]
    val = [photo for photo in used if photo.split == "val"]
    if context := settings.context or settings.train_context:
        train = _of_context(train, context)
    if settings.context:
        val = [photo for photo in val if photo.context == settings.context]

    notes = [
        f"{as_text(source.name)}{' (synthetic)' if source.synthetic else ''}: "
        f"{len(classes)} of {len(found)} classes, "
        f"{len(train):,} training and {len(val):,} validation photos ({how})",
        f"Classes: {name_some(classes)}",
        *_describe_contexts(layout.photos, mapped=bool(settings.context_map)),
    ]
    catalog = Catalog(source, classes, increments, train, val, notes, warnings, doubts)
    catalog.require_every_class(context, settings.context)
    return catalog


def _describe_left_out(layout: Layout) -> list[str]:
    warnings = [
        f"left out, {reason} ({len(files):,}): {name_some(files)}"
        for reason, files in layout.left_out.items()
    ]
    if empty := layout.empty_folders:
        warnings.append(f"folders hold no photo ({len(empty):,}): {name_some(empty, most=20)}")
    return warnings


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
