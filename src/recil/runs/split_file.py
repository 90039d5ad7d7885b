"""Reads and writes `split.json`: the class order, and each split's photos in order of their ids."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import get_args

from recil.config.settings import Settings
from recil.data.catalog import Catalog
from recil.data.photo import Photo, Split
from recil.data.source import NoSource, Source
from recil.data.sources import open_source
from recil.data.taught import TaughtPhotos, WithTaught
from recil.errors import InputError
from recil.files import absolute, write_file
from recil.runs import migration
from recil.runs.folder import SPLIT, TAUGHT, Run
from recil.runs.results import Results

_FIELDS = ("classes", "doubts", "one_session", "increments", "retired", "former_names")
_FLAGS = ("is_from_table", "is_cross_validated")


def digest_of(texts: Iterable[str]) -> str:
    """Return a short hash of `texts`, whatever their order."""
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()[:12]


def save_split(catalog: Catalog, path: Path) -> None:
    stored = {name: getattr(catalog, name) for name in (*_FIELDS, *_FLAGS)}
    for split, photos in (("train", catalog.train), ("val", catalog.val)):
        stored[split] = [
            [one.file, one.class_name, one.context, one.digest, one.session, one.item, one.taken_s]
            for one in photos
        ]
    write_file(path, json.dumps(stored).encode())


def read_split(run: Run, task: int | None = None) -> Catalog:
    """Return the catalog of a task, by default the last one that is planned, without its source.

    Raise `InputError` if its file is gone or damaged.
    """
    results = run.results
    own = run.split_file(max(0, len(results.tasks) - 1) if task is None else task)
    tasks = len(results.increments) if task is None else task + 1
    for path in (own, run.folder / SPLIT) if task is None else (own,):
        if catalog := catalog_in(path, results, tasks):
            return catalog
    raise InputError(
        f"Cannot read {path}: it is damaged or missing.", "Restore it from a backup of the run."
    )


def catalog_in(path: Path, results: Results, tasks: int) -> Catalog | None:
    """Return the catalog of the first `tasks` tasks in a file, or None if that is unreadable."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_bytes())
        stored = migration.current_split(stored, results.increments, results.synthetic_data)
        fields = {name: stored[name] for name in (*_FIELDS, *_FLAGS)}
        fields["increments"] = stored["increments"][:tasks]
        names = set(classes := stored["classes"][: sum(fields["increments"])])
        fields |= {"classes": classes, "one_session": sorted(names & {*stored["one_session"]})}
        for split in get_args(Split):
            rows = (row for row in stored[split] if row[1] in names)
            fields[split] = [Photo(file, name, at, split, *more) for file, name, at, *more in rows]
        return Catalog(NoSource(), **fields)
    return None


def source_of(run: Run, settings: Settings | None = None) -> Source:
    """Raise `InputError` if the data is gone, unless this is a station's copy of the run."""
    settings, taught = settings or run.results.typed_settings, TaughtPhotos(run.folder / TAUGHT)
    try:
        data = open_source(settings.data, settings.zip_encoding)
    except InputError:
        is_own = settings.data == run.results.typed_settings.data
        if absolute(settings.data).exists() or not (is_own and taught.folder.is_dir()):
            raise
        data = NoSource()
    return WithTaught(data, taught)
