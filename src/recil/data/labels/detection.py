"""Recognises detection and segmentation exports, whose folders are no classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from recil.data.layout import as_text, is_photo
from recil.data.source import Source
from recil.errors import InputError

_SAMPLED_FILES = 20
_REGION_PATTERNS = {
    # YOLO
    ".txt": rb"(?m)^\d+( +[01]?\.\d+(e-\d+)?| +[01]){4,}\s*$",
    # Pascal VOC
    ".xml": rb"<bndbox\b",
    # COCO, LabelMe or Create ML
    ".json": rb'"(bbox|segmentation|shape_type|coordinates|shape_attributes)"',
}
_MASK_FOLDER = (
    r"(gt_?)?masks?(_?dir)?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"
)


def detection_error(file: str) -> InputError:
    return InputError(
        f"The data is a detection or segmentation export: {file} marks regions in its photos. "
        "recil classifies whole photos, with one part in each.",
        "Export it as a classification data set, or cut out each part into a folder of its class.",
    )


def refuse_detection_export(source: Source, files: list[str]) -> None:
    """Raise `InputError` if the data is a detection or a segmentation export."""
    if file := file_with_regions(source, files):
        raise detection_error(as_text(file))


def file_with_regions(source: Source, files: list[str]) -> str | None:
    """Return an annotation file or a mask that marks regions in the photos, if there is one."""
    if source.synthetic:
        return None
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[PurePosixPath(file).suffix.lower()].append(file)
    for suffix, pattern in _REGION_PATTERNS.items():
        step = max(1, len(by_suffix[suffix]) // _SAMPLED_FILES)
        for file in by_suffix[suffix][::step]:
            with suppress(OSError):
                if re.search(pattern, source.read(file)):
                    return file

    masks = masks_among([file for file in files if is_photo(file)])
    return masks[0] if masks else None


def masks_among(images: Sequence[str]) -> list[str]:
    """Return the images that are named after another, and are called masks or lie among masks."""
    stems_of_masks = {}
    photo_stems = set()
    for file in images:
        path = PurePosixPath(file.casefold())
        stem = re.sub(r"[_-](mask|seg|gt)$", "", path.stem)
        has_mask_name = stem != path.stem
        is_in_mask_folder = any(re.fullmatch(_MASK_FOLDER, part) for part in path.parts[:-1])
        if (has_mask_name or is_in_mask_folder) and path.suffix not in (".jpg", ".jpeg"):
            stems_of_masks[file] = stem
        else:
            photo_stems.add(stem)
    return [file for file, stem in stems_of_masks.items() if stem in photo_stems]
