"""The classifier's checkpoint, which holds its photos' features. All else follows from those.

The features of a few classes share a file, so an update writes only the files that it changes.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save

from recil.classifier.features import LearnedFeatures, PartWidths
from recil.classifier.fit import TrainingExamples
from recil.classifier.recipe import recipe_of
from recil.data.catalog import Catalog
from recil.data.photo import Photo, by_class
from recil.files import write_file
from recil.models.discriminant import DiscriminantSolution
from recil.models.graph import INT8_EXTRACTOR, STATE, Graph
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import read_split
from recil.shared_files import SHARED, files_of_checkpoint, share

_CLASSES_PER_FILE = 16

_Tensors = dict[str, NDArray[Any]]


def write_checkpoint(
    path: Path, catalog: Catalog, class_count: int, learned: LearnedFeatures, int8: Graph | None
) -> None:
    """Store the features in the order of the split, under the names that `LayerLda` uses."""
    trained = {photo.digest for photo in catalog.train}
    copies: _Tensors = {}
    disturbed_digests = {}
    for disturbance, features in learned.disturbed.items():
        digests = sorted(str(digest) for digest in features.keys() & trained)
        rows = [features[digest] for digest in digests]
        copies[f"disturbed.{disturbance}"] = np.array(rows, np.float32)
        disturbed_digests[disturbance] = digests

    shared = [share(save(group), path) for group in _class_groups(catalog, class_count, learned)]
    shared.append(share(save(copies), path))
    if int8:
        shared.append(share(save({INT8_EXTRACTOR: np.frombuffer(int8.content, np.uint8)}), path))

    metadata = {
        SHARED: shared,
        "disturbed": disturbed_digests,
        "part_widths": learned.part_widths[0],
        "further_part_widths": learned.part_widths[1:],
    }
    write_file(path, save({}, {key: json.dumps(value) for key, value in metadata.items()}))


def _class_groups(
    catalog: Catalog, class_count: int, learned: LearnedFeatures
) -> Iterator[_Tensors]:
    members = by_class(catalog.train)
    views, width = next(iter(learned.plain.values())).shape
    for start in range(0, class_count, _CLASSES_PER_FILE):
        group = {}
        for label in range(start, min(class_count, start + _CLASSES_PER_FILE)):
            photos = members[catalog.classes[label]]
            features = np.array([learned.plain[photo.digest] for photo in photos], np.float32)
            group[f"{STATE}learned.{label}"] = features.reshape(-1, views, width)  # even if empty
        yield group


def read_checkpoint(
    path: Path, catalog: Catalog, part_widths: PartWidths | None = None
) -> tuple[LearnedFeatures, bytes]:
    """Return a task's features, and its int8 graph, which is empty if it has none.

    Args:
        catalog: The catalog of that task, whose order the features follow.
        part_widths: Used if the file states none.
    """
    with safe_open(path, "np") as file:
        metadata = {key: json.loads(text) for key, text in file.metadata().items()}
    tensors: _Tensors = {}
    for part in files_of_checkpoint(path):
        tensors |= load_file(part)

    if "part_widths" in metadata:
        part_widths = [metadata["part_widths"], *metadata.get("further_part_widths", [])]
    learned = LearnedFeatures(part_widths or [])
    members = by_class(catalog.train)
    for label, name in enumerate(catalog.classes):
        digests = [photo.digest for photo in members[name]]
        learned.plain.update(zip(digests, tensors[f"{STATE}learned.{label}"], strict=True))
    for disturbance, digests in metadata.get("disturbed", {}).items():
        copies = tensors[f"disturbed.{disturbance}"]
        learned.disturbed[disturbance] = dict(zip(digests, copies, strict=True))
    return learned, tensors[INT8_EXTRACTOR].tobytes() if INT8_EXTRACTOR in tensors else b""


class StoredExamples(NamedTuple):
    """What a stored task has learned."""

    photos: list[Photo]
    classes: list[str]  # all of its catalog's, of which the retired ones have no photos
    examples: list[TrainingExamples]  # for each network


def stored_examples(run: Run, task: TaskRecord, part_widths: PartWidths) -> StoredExamples:
    """Read a task's examples. `part_widths` is as in `read_checkpoint`."""
    catalog = read_split(run, task.task)
    learned, _ = read_checkpoint(run.checkpoint_file(task.task), catalog, part_widths)
    unique = {(photo.class_name, photo.digest): photo for photo in catalog.train}
    photos = [photo for photo in unique.values() if photo.class_name not in catalog.retired]
    recipe = recipe_of(task, run.results.typed_settings)
    return StoredExamples(
        photos, catalog.classes, learned.examples(photos, catalog.classes, recipe)
    )


def stored_solution(run: Run, task: TaskRecord, part_widths: list[int]) -> DiscriminantSolution:
    """Fit the head of a stored task's first network again, with a row for each of its classes."""
    return stored_examples(run, task, [part_widths]).examples[0].solution
