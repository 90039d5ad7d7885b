"""Reads and writes `split.json`: the class order, and each split's photos in order of their ids."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.photo import Photo, Split
from recil.data.source import NoSource, Source
from recil.data.source_lookup import open_data
from recil.data.taught import SourceWithTaught, TaughtPhotos
from recil.errors import InputError
from recil.files import absolute, write_file
from recil.runs import migration
from recil.runs.folder import SPLIT, TAUGHT, Run
from recil.runs.results import Results

# The attributes of a `Catalog` that are stored as they are.
_FIELDS = (
    "classes",
    "doubts",
    "one_session",
    "increments",
    "retired",
    "former_names",
    "is_from_table",
    "is_cross_validated",
    "contexts",
)


def digest_of(texts: Iterable[str]) -> str:
    """Return a short hash of `texts`, whatever their order."""
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()[:12]


def save_split(catalog: Catalog, path: Path) -> None:
    stored = {name: getattr(catalog, name) for name in _FIELDS}
    stored["train"] = [_row_of(photo) for photo in catalog.train]
    stored["val"] = [_row_of(photo) for photo in catalog.val]
    write_file(path, json.dumps(stored).encode())


def _row_of(photo: Photo) -> list[Any]:
    return [
        photo.file,
        photo.class_name,
        photo.context,
        photo.digest,
        photo.session,
        photo.item,
        photo.taken_s,
    ]


def _photos_in(rows: Iterable[list[Any]], split: Split, classes: set[str]) -> list[Photo]:
    return [
        Photo(file, class_name, context, split, *details)
        for file, class_name, context, *details in rows
        if class_name in classes
    ]


def read_split(run: Run, task: int | None = None) -> Catalog:
    """Return the catalog of a task, by default the last one that is planned, without its source.

    Raise `InputError` if its file is gone or damaged.
    """
    results = run.results
    if task is None:
        last_finished = max(0, len(results.tasks) - 1)
        paths = [run.split_file(last_finished), run.folder / SPLIT]
        task_count = len(results.increments)
    else:
        paths = [run.split_file(task)]
        task_count = task + 1

    for path in paths:
        if catalog := catalog_in(path, results, task_count):
            return catalog
    raise InputError(
        f"Cannot read {paths[-1]}: it is damaged or missing.",
        "Restore it from a backup of the run.",
    )


def catalog_in(path: Path, results: Results, tasks: int) -> Catalog | None:
    """Return the catalog of the first `tasks` tasks in a file, or None if that is unreadable."""
    try:
        stored = json.loads(path.read_bytes())
        stored = migration.current_split(stored, results.increments, results.synthetic_data)
        return _catalog_of_first_tasks(stored, tasks)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _catalog_of_first_tasks(stored: dict[str, Any], task_count: int) -> Catalog:
    fields = {name: stored[name] for name in _FIELDS}
    fields["increments"] = stored["increments"][:task_count]
    fields["contexts"] = stored["contexts"][:task_count]
    fields["classes"] = stored["classes"][: sum(fields["increments"])]

    classes = set(fields["classes"])
    fields["one_session"] = sorted(classes.intersection(stored["one_session"]))
    fields["train"] = _photos_in(stored["train"], "train", classes)
    fields["val"] = _photos_in(stored["val"], "val", classes)
    return Catalog(NoSource(), **fields)


def source_of(run: Run, settings: Settings | None = None) -> Source:
    """Return the source of the run's photos: its data, and those that were taught at a station.

    Raise `InputError` if the data is gone, unless this is a station's copy of the run.
    """
    settings = settings or run.results.typed_settings
    taught = TaughtPhotos(run.folder / TAUGHT)
    try:
        data = open_data(settings.data, settings)
    except InputError:
        is_missing = not absolute(settings.data).exists()
        is_stored_path = settings.data == run.results.typed_settings.data
        if not (is_missing and is_stored_path and run.is_served):
            raise
        data = NoSource()
    return SourceWithTaught(data, taught)
