"""Runs each check of `recil inspect` on a data set, and writes one self-contained HTML page."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from PIL import Image

from recil.config.commands import InspectSettings
from recil.config.paths import anchor_paths, is_page
from recil.config.presets import RECOMMENDED
from recil.data.decoding import Framing
from recil.data.framing import find_bit_depth, framing_of
from recil.data.invar100 import fetch_data
from recil.data.layout import as_text
from recil.data.likeness import thumbnail_framing
from recil.data.photo import Photo, by_class
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, open_store, with_digests
from recil.data.reading import check_single_class, read_data
from recil.data.source import Source
from recil.data.sources import open_source
from recil.data.split import assign_splits
from recil.errors import InputError, explaining_memory, writing_to
from recil.logs import log, reporting_progress
from recil.models.backbone import Backbone
from recil.models.build import build_backbone
from recil.models.layers import AllDepths
from recil.models.normalise import Normalise
from recil.reports.inspect.class_map import LEAST_CLASSES, ClassMap, map_classes, on_grid, sample
from recil.reports.inspect.findings import Inspection
from recil.reports.inspect.flaws import FLAW_KINDS, Pixels, find_duplicates, find_flaws
from recil.reports.inspect.metadata import Measure, Metadata, read_metadata
from recil.reports.outputs import claim_for_output
from recil.reports.page import embedded_figure, embedded_photo, write_page
from recil.reports.plot_style import BLUE, new_figure, outlined, tidy
from recil.runs.folder import default_folder, unique_name
from recil.training.device import choose_device, start_device

_PAGE = "inspection.html"
_BATCH = 16
_SHOWN_SQUARES = 10
_MOST_SUPERCLASSES = 25
_BINS = 15
_WIDEST_LINEAR_RATIO = 100


@using_pixels()
@explaining_memory()
def inspect_data(name: str | Path, settings: InspectSettings) -> Inspection:
    """Check a data set, write its page, and return the findings."""
    metadata = read_metadata(settings.metadata, settings.decimal) if settings.metadata else None
    data = anchor_paths({"data": name}, Path.cwd())["data"]
    fetch_data(data)
    source = open_source(data, settings.zip_encoding)
    layout = read_data(source, source.files(), settings)
    layout.require_photos(data)
    check_single_class(layout, source, is_named=bool(settings.class_depth), is_counted=False)
    warnings = list(layout.warnings)
    backbone = _backbone(settings, len(by_class(layout.photos)), warnings)
    page = _claimed_page(settings.out, source)

    # Sharpness and exposure are judged without padding.
    unpadded = settings.model_copy(update={"fit": "squeeze"})
    bit_depth, of_depth = find_bit_depth(source, layout.photos, unpadded)
    framing = framing_of(unpadded)._replace(bit_depth=bit_depth)
    warnings += of_depth
    photos, split_origin, one_session, _ = assign_splits(
        layout.photos, source, framing, settings.split
    )
    photos, pixels, faults = _decode(source, photos, framing)
    if not photos:
        raise InputError(f"No photo of {data} can be decoded.", "See `recil doctor --data DATA`.")
    _, thumbnails, _ = _decode(source, photos, thumbnail_framing(framing))
    inspection = Inspection(
        title=as_text(source.name) + (" (synthetic data)" if source.synthetic else ""),
        page=page,
        photos=photos,
        split_origin=split_origin,
        one_session=one_session,
        unreadable=faults,
        warnings=warnings,
        duplicates=find_duplicates(photos, thumbnails),
        flaws=find_flaws(photos, pixels),
        class_map=_class_map(backbone, photos, pixels, settings) if backbone else None,
        metadata=metadata,
        class_origin=layout.origin,
    )
    shown = sample(photos, math.ceil(_SHOWN_SQUARES / len(by_class(photos))))
    shown = shown[:: math.ceil(len(shown) / _SHOWN_SQUARES)]
    _, squares, _ = _decode(source, shown, framing._replace(fit=settings.fit))
    if backbone:
        squares = _with_parts_outlined(squares, settings)
    _write_page(inspection, pixels, squares, settings)
    for warning in warnings:
        log.warning(warning)
    return inspection


def _backbone(settings: InspectSettings, class_count: int, warnings: list[str]) -> Backbone | None:
    """Return the backbone for the class map, or None if there is to be no map.

    If the default backbone cannot be loaded, as when offline, only warn: the rest of the page is
    still useful.
    """
    if settings.backbone == "none" or class_count < LEAST_CLASSES:
        return None
    try:
        return build_backbone(settings.backbone, True, settings.image_size)
    except InputError as error:
        if "backbone" in settings.model_fields_set:
            raise
        warnings.append(f"there is no map of the classes. {error.cause} {error.remedy}")
        return None


def _with_parts_outlined(squares: Pixels, settings: InspectSettings) -> Pixels:
    """Show where `learn` would find each part. Without its weights, nothing is drawn."""
    with suppress(InputError):
        finder = AllDepths(
            build_backbone(RECOMMENDED["backbone"], True, settings.image_size), "part"
        )
        images = Normalise(finder.mean, finder.std)(torch.tensor(np.stack([*squares.values()])))
        if (weights := finder.eval().attention(images)) is not None:
            return {
                file: outlined(squares[file], own.numpy())
                for file, own in zip(squares, weights, strict=True)
            }
    return squares


def _claimed_page(out: Path | None, source: Source) -> Path:
    out = out or default_folder(unique_name("inspect", as_text(source.name)), "reports")
    page = out if is_page(out) else out / _PAGE
    claim_for_output(page.parent, [page.name])
    return page


def _decode(
    source: Source, photos: Sequence[Photo], framing: Framing
) -> tuple[list[Photo], Pixels, dict[str, str]]:
    """Return the readable photos with their digests, their pixels, and why each other failed."""
    stored, faults = decode_photos(source, photos, framing)
    squares = open_store(framing).pixels()
    pixels = {file: squares[entry.row] for file, entry in stored.items()}
    return with_digests(photos, stored), pixels, faults


@torch.no_grad()
def _class_map(
    backbone: Backbone, photos: Sequence[Photo], pixels: Pixels, settings: InspectSettings
) -> ClassMap | None:
    if len(by_class(photos)) < LEAST_CLASSES:
        return None
    device = start_device(choose_device(settings.device))
    chosen = sample(photos, settings.photos_per_class)
    backbone, normalise = backbone.eval().to(device), Normalise(backbone.mean, backbone.std)
    features = []
    with reporting_progress("Mapping the classes", len(chosen)) as bar:
        for start in range(0, len(chosen), _BATCH):
            batch = np.stack([pixels[photo.file] for photo in chosen[start : start + _BATCH]])
            pooled = backbone(normalise(torch.from_numpy(batch)).to(device)).pooled
            features.append(pooled.to("cpu", copy=True))  # a view would keep all of a ViT's tokens
            bar.advance(len(batch))
    return map_classes(chosen, torch.cat(features).numpy())


def _write_page(
    inspection: Inspection, pixels: Pixels, squares: Pixels, settings: InspectSettings
) -> None:
    """Write the page. `pixels` has every photo, and `squares` a few as a model sees them."""

    def picture(photo: Photo, size_px: int) -> str:
        return embedded_photo(Image.fromarray(pixels[photo.file]).resize((size_px, size_px)))

    with writing_to(inspection.page.parent):
        write_page(
            inspection.page,
            "inspection.html",
            inspection=inspection,
            settings=settings,
            picture=picture,
            squares={file: embedded_photo(Image.fromarray(one)) for file, one in squares.items()},
            on_grid=on_grid,
            flaw_kinds=FLAW_KINDS,
            histograms=_histograms(inspection.metadata) if inspection.metadata else {},
        )


def _histograms(metadata: Metadata) -> dict[str, str]:
    figures = {"Superclass": _superclasses(metadata.superclasses)} if metadata.superclasses else {}
    figures |= {measure.heading: _histogram(measure) for measure in metadata.measures}
    return {title: embedded_figure(figure) for title, figure in figures.items()}


def _superclasses(counts: Counter[str]) -> Figure:
    bars = counts.most_common(_MOST_SUPERCLASSES)
    if others := counts.total() - sum(count for _, count in bars):
        bars.append(("(all others)", others))
    figure = new_figure("Superclass", 5, max(3.6, 0.22 * len(bars) + 1))
    axes = figure.subplots()
    axes.barh(range(len(bars)), [count for _, count in bars], color=BLUE)
    names = [textwrap.wrap(name, 28, max_lines=1, placeholder="…")[0] for name, _ in bars]
    axes.set_yticks(range(len(bars)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("classes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _histogram(measure: Measure) -> Figure:
    figure = new_figure(measure.heading, 5, 3.6)
    axes = figure.subplots()
    low, high = min(measure.values), max(measure.values)
    if high > _WIDEST_LINEAR_RATIO * low > 0:  # values this far apart need a log scale
        bins = np.geomspace(low, high, _BINS + 1).tolist()
        axes.hist(measure.values, bins, color=BLUE, rwidth=0.9)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.hist(measure.values, _BINS, color=BLUE, rwidth=0.9)
    axes.set_ylabel("classes")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    tidy(axes)
    return figure
