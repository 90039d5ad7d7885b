"""Reads a labelling tool's own export: Label Studio's JSON, or CVAT for images 1.1.

It also recognises detection and segmentation exports, whose folders are no classes.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from recil.data.labels.matching import path_in
from recil.data.labels.row import (
    LEVEL,
    LabelTable,
    Row,
    missing_column_error,
    shapes_error,
    undecided_error,
)
from recil.data.layout import TRAINING_NAMES, VALIDATION_NAMES, is_photo
from recil.data.source import Source
from recil.errors import InputError

_CLASS_KEYS = ("choice", "choices", "label", "class")
_ANSWER_TYPES = ("choices", "taxonomy")
_OTHER_KEYS = ("split", "context", "session")
_SAMPLED_FILES = 20
# What YOLO's, Pascal VOC's, and COCO's, LabelMe's or Create ML's annotations contain.
_MARKS = {
    ".txt": rb"(?m)^\d+( +[01]?\.\d+(e-\d+)?| +[01]){4,}\s*$",
    ".xml": rb"<bndbox\b",
    ".json": rb'"(bbox|segmentation|shape_type|coordinates|shape_attributes)"',
}
_MASK_FOLDER = (
    r"(gt_?)?masks?(_?dir)?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"
)


def read_label_studio(name: str, tasks: list[dict[str, Any]], column: str | None) -> LabelTable:
    """Return a row for each task that has a photo."""
    entries = []
    for number, task in enumerate(tasks, 1):
        data = task["data"]
        keys = [key for key, one in data.items() if isinstance(one, str) and is_photo(path_in(one))]
        if keys:
            file = data["image" if "image" in keys else keys[0]]
            entries.append((f"task {number} of {name}", file, data, _answers(name, task)))
    if not entries:
        return LabelTable(name, [])
    questions = sorted({key for *_, answers in entries for key in answers})
    question = _chosen(name, questions, column, _CLASS_KEYS)
    rows = [
        Row(
            place,
            file,
            choices_in(name, answers.get(question)),
            *(str(data.get(key) or "").strip() for key in _OTHER_KEYS),
        )
        for place, file, data, answers in entries
    ]
    return LabelTable(name, rows, question)


def choices_in(name: str, answer: Any) -> tuple[str, ...]:
    """Return the classes in an answer: a name, a list, or a mapping of choices or a taxonomy."""
    if isinstance(answer, Mapping):
        if not answer.keys() & {*_ANSWER_TYPES}:
            raise shapes_error(name)
        answer = answer.get("choices") or [*map(LEVEL.join, answer.get("taxonomy", ()))]
    if isinstance(answer, list):
        return tuple(choice for one in answer for choice in choices_in(name, one))
    return (text,) if answer is not None and (text := str(answer).strip()) else ()


def _answers(name: str, task: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the choices of all annotations by question. A model's predictions do not count."""
    annotations = task.get("annotations") or task.get("completions") or []
    results = [
        one for each in annotations if not each.get("was_cancelled") for one in each["result"] or ()
    ]
    answers: dict[str, list[Any]] = {}
    for result in results:
        if result["type"] in _ANSWER_TYPES:
            answers.setdefault(result["from_name"], []).append(result["value"])
    if not answers and any(result["type"].endswith("labels") for result in results):
        raise shapes_error(name)
    return answers


def _chosen(
    name: str, present: Sequence[str], column: str | None, usual: Sequence[str] = ()
) -> str:
    """Return the question or the attribute that has the classes, if there is one."""
    if column and column not in present:
        raise missing_column_error(name, column, present)
    named = [column] if column else [key for key in usual if key in present] or present
    if len(named) > 1:
        raise undecided_error(name, named)
    return named[0] if named else ""


def read_cvat(name: str, text: str, column: str | None) -> LabelTable:
    """Return a row for each image, or none if the file is no such export."""
    if "<!ENTITY" in text:  # they could expand to gigabytes
        raise InputError(f"{name} declares entities, as no export does.", "Export it again.")
    root = ElementTree.fromstring(text.lstrip())
    images = root.findall("image") if root.tag == "annotations" else []
    has_shapes = root.find("track") is not None or any(len(image) for image in images)
    if has_shapes and root.find("image/tag") is None:
        raise shapes_error(name)
    if not images:
        return LabelTable(name, [])
    tags, values = root.findall("image/tag"), defaultdict(set)
    for attribute in root.iterfind("image/tag/attribute"):
        values[attribute.get("name", "")].add(attribute.text)
    # Where all tags are the same, only an attribute can tell the photos apart.
    is_needed = column or len({tag.get("label") for tag in tags}) == 1
    varying = sorted(key for key, own in values.items() if len(own) > 1 or key == column)
    chosen = _chosen(name, varying, column) if is_needed else ""

    def class_of(tag: ElementTree.Element) -> str:
        own = [one.text for one in tag.iter("attribute") if one.get("name") == chosen]
        levels = [(text or "").strip() for text in (tag.get("label"), *own)]
        return LEVEL.join(levels) if all(levels) else ""

    rows = [
        Row(
            f"image {image.get('id')} of {name}",
            # A project's export has a folder for each subset.
            "/".join(filter(None, (image.get("subset"), image.get("name")))),
            tuple(filter(None, map(class_of, image.findall("tag")))),
            _split_of_subset(image.get("subset", "")),
        )
        for image in images
    ]
    return LabelTable(name, rows, chosen)


def _split_of_subset(subset: str) -> str:
    """Return the side that a subset names. Users also name them freely, as in `week1`."""
    word = re.sub(r"[_ -]?\d+$", "", subset.lower())
    return word if word in (*TRAINING_NAMES, *VALIDATION_NAMES) else ""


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
    return next(iter(masks_among(list(filter(is_photo, files)))), None)


def masks_among(photos: Sequence[str]) -> list[str]:
    """Return the images that are named after another, and are called masks or lie among masks."""
    masks, stems = {}, set()
    for file in photos:
        path = PurePosixPath(file.casefold())
        stem = re.sub(r"[_-](mask|seg|gt)$", "", path.stem)
        is_called_so = any(re.fullmatch(_MASK_FOLDER, part) for part in path.parts[:-1])
        if (stem != path.stem or is_called_so) and path.suffix not in (".jpg", ".jpeg"):
            masks[file] = stem
        else:
            stems.add(stem)
    return [file for file, stem in masks.items() if stem in stems]
