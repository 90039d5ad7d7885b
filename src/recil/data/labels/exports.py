"""Reads a labelling tool's own export: Label Studio's JSON or JSON_MIN, or CVAT for images 1.1.

It also recognises detection and segmentation exports, whose folders are no classes.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from recil.data.labels.matching import path_in
from recil.data.labels.row import LabelTable, Row, shapes_error
from recil.data.layout import is_photo
from recil.data.source import Source
from recil.support.errors import InputError, name_some

_BOOKKEEPING = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
}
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
_MASK_FOLDER = r"(gt_?)?masks?|labels?|annotations?|segmentation(class|object)?|ground_?truth|gt"


def read_label_studio(name: str, text: str) -> LabelTable:
    """Return a row for each task, or none if the file is no such export."""
    tasks = json.loads(text)
    if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
        return LabelTable(name, [])
    entries = []
    for number, task in enumerate(tasks, 1):
        data = task["data"] if isinstance(task.get("data"), dict) else task
        keys = [
            key
            for key, value in data.items()
            if isinstance(value, str) and is_photo(path_in(value))
        ]
        if keys:
            file = "image" if "image" in keys else keys[0]
            answers = _answers(name, task) if data is not task else _short_answers(task, file)
            entries.append((f"task {number} of {name}", data[file], data, answers))
    question = _question(name, {key for *_, answers in entries for key in answers})
    rows = [
        Row(
            place,
            file,
            choices_in(name, answers.get(question)),
            *(str(data.get(key) or "").strip() for key in _OTHER_KEYS),
        )
        for place, file, data, answers in entries
    ]
    is_export = any(_BOOKKEEPING & task.keys() - {"id"} or "data" in task for task in tasks)
    return LabelTable(name, rows, question, is_guess=not is_export and question not in _CLASS_KEYS)


def choices_in(name: str, answer: Any) -> tuple[str, ...]:
    """Return the classes in an answer: a name, a list, or a mapping of choices or a taxonomy."""
    if isinstance(answer, Mapping):
        if not answer.keys() & {*_ANSWER_TYPES}:
            raise shapes_error(name)
        answer = answer.get("choices") or [path[-1] for path in answer.get("taxonomy", ())]
    if isinstance(answer, list):
        return tuple(choice for one in answer for choice in choices_in(name, one))
    return (text,) if answer is not None and (text := str(answer).strip()) else ()


def _answers(name: str, task: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the choices of all annotations by question. A model's predictions do not count."""
    annotations = task.get("annotations") or task.get("completions") or []
    results = [
        one for each in annotations if not each.get("was_cancelled") for one in each["result"]
    ]
    answers: dict[str, list[Any]] = {}
    for result in results:
        if result["type"] in _ANSWER_TYPES:
            answers.setdefault(result["from_name"], []).append(result["value"])
    if not answers and any(result["type"].endswith("labels") for result in results):
        raise shapes_error(name)
    return answers


def _short_answers(task: Mapping[str, Any], file_key: str) -> dict[str, Any]:
    return {key: task[key] for key in task.keys() - {file_key, *_BOOKKEEPING, *_OTHER_KEYS}}


def _question(name: str, questions: set[str]) -> str:
    """Return the question that asks for the class."""
    named = [key for key in _CLASS_KEYS if key in questions] or sorted(questions)
    if len(named) > 1:
        raise InputError(
            f"{name} answers several questions for a photo: {name_some(named)}.",
            "Export it as CSV, and call the column with the classes `class`.",
        )
    return named[0] if named else ""


def read_cvat(name: str, text: str) -> LabelTable:
    """Return a row for each image, or none if the file is no such export."""
    if "<!ENTITY" in text:  # they could expand to gigabytes
        raise InputError(f"{name} declares entities, as no export does.", "Export it again.")
    root = ElementTree.fromstring(text.lstrip())
    images = root.findall("image") if root.tag == "annotations" else []
    has_shapes = root.find("track") is not None or any(len(image) for image in images)
    if has_shapes and root.find("image/tag") is None:
        raise shapes_error(name)
    rows = [
        Row(
            f"image {image.get('id')} of {name}",
            # A project's export has a folder for each subset.
            "/".join(filter(None, (image.get("subset"), image.get("name")))),
            tuple(label for tag in image.findall("tag") if (label := tag.get("label", "").strip())),
            image.get("subset", ""),
        )
        for image in images
    ]
    return LabelTable(name, rows)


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
