"""Runs each check of `recil inspect` on a data set, and writes the page."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from recil.config.paths import anchor_paths, is_page
from recil.data.decoding import Framing
from recil.data.framing import find_bit_depth, framing_of
from recil.data.ingestion import with_digests
from recil.data.invar100 import fetch_data
from recil.data.layout import as_text
from recil.data.likeness import thumbnail_framing
from recil.data.photo import Photo, by_class
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, open_store
from recil.data.reading import check_single_class, read_data
from recil.data.source import Source
from recil.data.sources import open_source
from recil.data.split import assign_splits
from recil.models.backbone import Backbone
from recil.models.build import build_backbone
from recil.models.normalise import Normalise
from recil.runs.naming import default_folder, unique_name
from recil.support.errors import InputError
from recil.support.logs import log
from recil.support.outputs import claim_for_output
from recil.support.progress import reporting_progress
from recil.training.device import choose_device, explaining_memory, start_device
from recil.workflows.inspect.class_map import LEAST_CLASSES, ClassMap, map_classes, sample
from recil.workflows.inspect.findings import Inspection
from recil.workflows.inspect.flaws import Pixels, find_duplicates, find_flaws
from recil.workflows.inspect.metadata import read_metadata
from recil.workflows.inspect.page import write_inspection
from recil.workflows.inspect.settings import InspectSettings

_PAGE = "inspection.html"
_BATCH = 16
_SHOWN_SQUARES = 10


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
    write_inspection(inspection, pixels, squares, settings)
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
