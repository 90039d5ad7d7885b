"""Reads a labelling tool's own export: Label Studio's JSON, or CVAT for images 1.1."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from recil.data.labels.detection import detection_error
from recil.data.labels.matching import path_in
from recil.data.labels.table import (
    LEVEL_SEPARATOR,
    LabelRow,
    LabelTable,
    missing_column_error,
    several_class_columns_error,
)
from recil.data.layout import SPLIT_NAMES, is_photo
from recil.errors import InputError

_USUAL_QUESTIONS = ("choice", "choices", "label", "class")
_ANSWER_TYPES = ("choices", "taxonomy")


class _StudioTask(NamedTuple):
    number: int
    file: str
    data: Mapping[str, Any]  # what was imported with the photo
    answers: dict[str, list[Any]]  # by question


def read_label_studio(name: str, records: list[dict[str, Any]], column: str | None) -> LabelTable:
    """Return a row for each task that has a photo. `column` is the value of --class-column."""
    tasks = []
    for number, record in enumerate(records, 1):
        if file := _photo_in(record["data"]):
            tasks.append(_StudioTask(number, file, record["data"], _answers_in(name, record)))
    if not tasks:
        return LabelTable(name, [])

    questions = sorted({question for task in tasks for question in task.answers})
    question = _choose_class_field(name, questions, column, _USUAL_QUESTIONS)
    rows = [
        LabelRow(
            location=f"task {task.number} of {name}",
            file=task.file,
            classes=choices_in(name, task.answers.get(question)),
            split=_text_of(task.data, "split"),
            context=_text_of(task.data, "context"),
            session=_text_of(task.data, "session"),
        )
        for task in tasks
    ]
    return LabelTable(name, rows, heading=question)


def choices_in(table_name: str, answer: Any) -> tuple[str, ...]:
    """Return the classes in an answer: a name, a list, or a mapping of choices or a taxonomy."""
    if isinstance(answer, Mapping):
        if answer.keys().isdisjoint(_ANSWER_TYPES):
            raise detection_error(table_name)
        if answer.get("choices"):
            answer = answer["choices"]
        else:
            answer = [LEVEL_SEPARATOR.join(levels) for levels in answer.get("taxonomy", ())]
    if isinstance(answer, list):
        return tuple(choice for part in answer for choice in choices_in(table_name, part))
    text = "" if answer is None else str(answer).strip()
    return (text,) if text else ()


def read_cvat(name: str, text: str, column: str | None) -> LabelTable:
    """Return a row for each image, or none if the file is no such export."""
    if "<!ENTITY" in text:  # they could expand to gigabytes
        raise InputError(f"{name} declares entities, as no export does.", "Export it again.")
    root = ElementTree.fromstring(text.lstrip())
    images = root.findall("image") if root.tag == "annotations" else []
    has_annotations = root.find("track") is not None or any(len(image) for image in images)
    if has_annotations and root.find("image/tag") is None:
        raise detection_error(name)
    if not images:
        return LabelTable(name, [])

    attribute = _class_attribute(name, root, column)
    rows = []
    for image in images:
        subset = image.get("subset", "")
        # A project's export has a folder for each subset.
        path_parts = [part for part in (subset, image.get("name")) if part]
        tag_classes = [_class_of_tag(tag, attribute) for tag in image.findall("tag")]
        rows.append(
            LabelRow(
                location=f"image {image.get('id')} of {name}",
                file="/".join(path_parts),
                classes=tuple(class_name for class_name in tag_classes if class_name),
                split=_split_of_subset(subset),
            )
        )
    return LabelTable(name, rows, heading=attribute)


def _photo_in(data: Mapping[str, Any]) -> str | None:
    """Return the address of a task's photo: under `image`, or else the first that it has."""
    photos = {
        key: value
        for key, value in data.items()
        if isinstance(value, str) and is_photo(path_in(value))
    }
    if "image" in photos:
        return photos["image"]
    return next(iter(photos.values()), None)


def _text_of(data: Mapping[str, Any], key: str) -> str:
    return str(data.get(key) or "").strip()


def _answers_in(table_name: str, task: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the choices of all annotations by question. A model's predictions do not count."""
    results: list[dict[str, Any]] = []
    for annotation in task.get("annotations") or task.get("completions") or []:
        if not annotation.get("was_cancelled"):
            results += annotation["result"] or []

    answers: dict[str, list[Any]] = {}
    for result in results:
        if result["type"] in _ANSWER_TYPES:
            answers.setdefault(result["from_name"], []).append(result["value"])
    # Regions have types such as `rectanglelabels` and `polygonlabels`.
    if not answers and any(result["type"].endswith("labels") for result in results):
        raise detection_error(table_name)
    return answers


def _choose_class_field(
    table_name: str, fields: Sequence[str], column: str | None, preferred: Sequence[str] = ()
) -> str:
    """Return the question or the attribute that has the classes, or else an empty name."""
    if column:
        if column not in fields:
            raise missing_column_error(table_name, column, fields)
        return column
    candidates = [field for field in preferred if field in fields] or fields
    if len(candidates) > 1:
        raise several_class_columns_error(table_name, candidates)
    return candidates[0] if candidates else ""


def _class_attribute(table_name: str, root: ElementTree.Element, column: str | None) -> str:
    """Return the tags' attribute that has the classes, or an empty name if their labels do."""
    labels = {tag.get("label") for tag in root.findall("image/tag")}
    # Only where all tags have the same label is an attribute needed to tell the photos apart.
    if len(labels) != 1 and not column:
        return ""
    values_of = defaultdict(set)
    for attribute in root.iterfind("image/tag/attribute"):
        values_of[attribute.get("name", "")].add(attribute.text)
    varying = [name for name, values in values_of.items() if len(values) > 1 or name == column]
    return _choose_class_field(table_name, sorted(varying), column)


def _class_of_tag(tag: ElementTree.Element, class_attribute: str) -> str:
    """Return a tag's label and its attribute's value as a taxonomy, or nothing if one is blank."""
    levels = [tag.get("label", "").strip()]
    for attribute in tag.iter("attribute"):
        if attribute.get("name") == class_attribute:
            levels.append((attribute.text or "").strip())
    return LEVEL_SEPARATOR.join(levels) if all(levels) else ""


def _split_of_subset(subset: str) -> str:
    """Return the split that a subset names, if any. Users also name them freely, as in `week1`."""
    word = re.sub(r"[_ -]?\d+$", "", subset.lower())
    return word if word in SPLIT_NAMES else ""
