"""Runs `recil inspect`: it reads a data set, checks it, and writes a page about it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from recil.config.commands import InspectSettings
from recil.config.paths import anchor_paths, is_html_file
from recil.config.presets import LEARN_DEFAULTS
from recil.data.decoding import Framing
from recil.data.framing import find_bit_depth, framing_of
from recil.data.layout import as_text
from recil.data.near_duplicates import thumbnail_framing
from recil.data.photo import Photo, by_class
from recil.data.pixel_cap import using_pixels
from recil.data.pixel_store import decode_photos, open_store, with_digests
from recil.data.reading import check_single_class, read_data
from recil.data.source import Source
from recil.data.source_lookup import fetch_data, open_data
from recil.data.split import assign_splits
from recil.errors import InputError, explaining_memory
from recil.logs import log, reporting_progress
from recil.models.all_depths import AllDepths
from recil.models.backbone import Backbone
from recil.models.build import build_backbone
from recil.models.normalise import Normalise
from recil.reports.inspect.class_map import MIN_CLASSES_FOR_A_MAP, ClassMap, map_classes
from recil.reports.inspect.findings import Inspection
from recil.reports.inspect.flaws import PixelsByFile, find_duplicates, find_flaws
from recil.reports.inspect.metadata import read_metadata
from recil.reports.inspect.page import write_inspection_page
from recil.reports.outputs import claim_for_output
from recil.reports.plot_style import with_outline
from recil.runs.folder import default_folder, unique_name
from recil.training.device import choose_device, start_device
from recil.training.engine import has_bf16

_PAGE_FILE = "inspection.html"
_BATCH_SIZE = 16
_SHOWN_MODEL_INPUTS = 10


class _DecodedPhotos(NamedTuple):
    photos: list[Photo]  # the readable ones, with their digests
    pixels: PixelsByFile
    unreadable: dict[str, str]  # why each other file cannot be decoded


@using_pixels()
@explaining_memory()
def inspect_data(name: str | Path, settings: InspectSettings) -> Inspection:
    """Check the data set that `name` gives, write its page, and return the findings."""
    metadata = read_metadata(settings.metadata, settings.decimal) if settings.metadata else None

    data = anchor_paths({"data": name}, Path.cwd())["data"]
    fetch_data(data, settings)
    source = open_data(data, settings)
    layout = read_data(source, source.files(), settings)
    layout.require_photos(data)
    check_single_class(layout, source, is_named=bool(settings.class_depth), is_counted=False)

    backbone, backbone_warnings = _load_backbone(settings, len(by_class(layout.photos)))
    page = _claim_page(settings.out, source)

    # Sharpness and exposure are judged without padding.
    unpadded_settings = settings.model_copy(update={"fit": "squeeze"})
    bit_depth, bit_depth_warnings = find_bit_depth(source, layout.photos, unpadded_settings)
    framing = framing_of(unpadded_settings)._replace(bit_depth=bit_depth)

    split = assign_splits(layout.photos, source, framing, settings.split)
    photos, pixels, unreadable = _decode(source, split.photos, framing)
    if not photos:
        raise InputError(f"No photo of {data} can be decoded.", "See `recil doctor --data DATA`.")
    thumbnails = _decode(source, photos, thumbnail_framing(framing)).pixels

    inspection = Inspection(
        title=_title(source),
        page=page,
        photos=photos,
        split_origin=split.how,
        one_session=split.one_session,
        unreadable=unreadable,
        warnings=[*layout.warnings, *backbone_warnings, *bit_depth_warnings],
        duplicates=find_duplicates(photos, thumbnails),
        flaws=find_flaws(photos, pixels),
        class_map=_class_map(backbone, photos, pixels, settings) if backbone else None,
        metadata=metadata,
        class_origin=layout.origin,
    )

    model_inputs = _sample_model_inputs(source, photos, framing._replace(fit=settings.fit))
    if backbone:
        model_inputs = _outline_parts(model_inputs, settings)
    write_inspection_page(inspection, pixels, model_inputs, settings)
    for warning in inspection.warnings:
        log.warning(warning)
    return inspection


def _load_backbone(
    settings: InspectSettings, class_count: int
) -> tuple[Backbone | None, list[str]]:
    """Return the backbone for the class map, or None if there is to be no map, and any warning.

    If the default backbone cannot be loaded, as when offline, only warn: the rest of the page is
    still useful.
    """
    if settings.backbone == "none" or class_count < MIN_CLASSES_FOR_A_MAP:
        return None, []
    try:
        return build_backbone(settings.backbone, True, settings.image_size), []
    except InputError as error:
        if "backbone" in settings.model_fields_set:
            raise
        return None, [f"there is no map of the classes. {error.cause} {error.remedy}"]


def _claim_page(out: Path | None, source: Source) -> Path:
    """Return the page's path, after checking that it overwrites no file of the user's."""
    out = out or default_folder(unique_name("inspect", as_text(source.name)), "reports")
    page = out if is_html_file(out) else out / _PAGE_FILE
    claim_for_output(page.parent, [page.name])
    return page


def _title(source: Source) -> str:
    name = as_text(source.name)
    return f"{name} (synthetic data)" if source.synthetic else name


def _decode(source: Source, photos: Sequence[Photo], framing: Framing) -> _DecodedPhotos:
    stored, unreadable = decode_photos(source, photos, framing)
    store_pixels = open_store(framing).pixels()
    pixels = {file: store_pixels[entry.row] for file, entry in stored.items()}
    return _DecodedPhotos(with_digests(photos, stored), pixels, unreadable)


def _sample_each_class(photos: Sequence[Photo], per_class: int) -> list[Photo]:
    """Pick up to `per_class` photos of each class, evenly spaced so each context has its share."""
    sample = []
    for members in by_class(photos).values():
        members.sort(key=lambda photo: photo.context or "")
        count = min(per_class, len(members))
        indices = [int((pick + 0.5) * len(members) / count) for pick in range(count)]
        sample += [members[index] for index in indices]
    return sample


@torch.no_grad()
def _class_map(
    backbone: Backbone, photos: Sequence[Photo], pixels: PixelsByFile, settings: InspectSettings
) -> ClassMap | None:
    if len(by_class(photos)) < MIN_CLASSES_FOR_A_MAP:  # a class may have no readable photo
        return None
    device = start_device(choose_device(settings.device))
    sample = _sample_each_class(photos, settings.photos_per_class)
    backbone = backbone.eval().to(device)
    normalise = Normalise(backbone.mean, backbone.std)

    features = []
    with reporting_progress("Mapping the classes", len(sample)) as progress:
        for start in range(0, len(sample), _BATCH_SIZE):
            batch = np.stack([pixels[photo.file] for photo in sample[start : start + _BATCH_SIZE]])
            images = normalise(torch.from_numpy(batch)).to(device)
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
                pooled = backbone(images).pooled
            # A copy, since a view would keep all of a transformer's tokens.
            features.append(pooled.to("cpu", torch.float32, copy=True))
            progress.advance(len(batch))
    return map_classes(sample, torch.cat(features).numpy())


def _sample_model_inputs(source: Source, photos: Sequence[Photo], framing: Framing) -> PixelsByFile:
    """Return a few photos, spread over the classes, as a model would see them."""
    per_class = math.ceil(_SHOWN_MODEL_INPUTS / len(by_class(photos)))
    sample = _sample_each_class(photos, per_class)
    step = math.ceil(len(sample) / _SHOWN_MODEL_INPUTS)
    return _decode(source, sample[::step], framing).pixels


def _outline_parts(model_inputs: PixelsByFile, settings: InspectSettings) -> PixelsByFile:
    """Draw where `learn` would look for each part, if its backbone can be loaded."""
    try:
        backbone = build_backbone(LEARN_DEFAULTS["backbone"], True, settings.image_size)
        part_finder = AllDepths(backbone, "part").eval()
        normalise = Normalise(part_finder.mean, part_finder.std)
        batch = torch.tensor(np.stack(list(model_inputs.values())))
        attention = part_finder.attention(normalise(batch))
    except InputError:
        return model_inputs
    if attention is None:
        return model_inputs
    return {
        file: with_outline(pixels, weights.numpy())
        for (file, pixels), weights in zip(model_inputs.items(), attention, strict=True)
    }
