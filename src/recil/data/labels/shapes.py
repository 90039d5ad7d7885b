"""Recognises detection and segmentation exports, whose folders are no classes."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import PurePosixPath

from recil.data.layout import is_photo
from recil.data.source import Source

_SAMPLED_FILES = 20
# What YOLO's, Pascal VOC's, and COCO's, LabelMe's or Create ML's annotations contain.
_MARKS = {
    ".txt": rb"(?m)^\d+( +[01]?\.\d+(e-\d+)?| +[01]){4,}\s*$",
    ".xml": rb"<bndbox\b",
    ".json": rb'"(bbox|segmentation|shape_type|coordinates|shape_attributes)"',
}
_MASK_FOLDER = r"(gt_?)?masks?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"


def file_with_shapes(source: Source, files: list[str]) -> str | None:
    """Return a file that marks regions in the photos, if there is one."""
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[PurePosixPath(file).suffix.lower()].append(file)
    for suffix, marks in _MARKS.items():
        step = max(1, len(by_suffix[suffix]) // _SAMPLED_FILES)
        for file in by_suffix[suffix][::step]:
            with suppress(OSError):
                if re.search(marks, source.read(file)):
                    return file
    return _mask(list(filter(is_photo, files)))


def _mask(photos: list[str]) -> str | None:
    """Return an image that is named after another, and is called a mask or lies among masks."""
    masks, stems = {}, set()
    for file in photos:
        path = PurePosixPath(file.casefold())
        stem = re.sub(r"[_-](mask|seg|gt)$", "", path.stem)
        if stem != path.stem or any(re.fullmatch(_MASK_FOLDER, part) for part in path.parts[:-1]):
            masks[file] = stem
        else:
            stems.add(stem)
    return next((file for file, stem in masks.items() if stem in stems), None)
