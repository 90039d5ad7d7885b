"""Reads and writes `split.json`: the class order, and each split's photos in order of their ids."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from recil.data.catalog import Catalog
from recil.data.layout import has_own_split
from recil.data.photo import Photo, Split
from recil.data.source import Source
from recil.runs.folder import SPLIT, Run, is_valid
from recil.support.errors import InputError, writing_to
from recil.support.files import replacing


class StoredSplit(NamedTuple):
    classes: list[str]
    train: list[Photo]
    val: list[Photo]
    doubts: dict[str, list[str]]
    one_session: list[str]
    increments: list[int]  # how many of `classes` each task brought
    retired: dict[str, list[str]]
    former_names: dict[str, str]
    is_from_table: bool

    @property
    def digest(self) -> str:
        """A short hash of the photos' pixels, classes and splits."""
        photos = self.train + self.val
        return digest_of(f"{one.class_name} {one.split} {one.digest}" for one in photos)


def digest_of(texts: Iterable[str]) -> str:
    """Return a short hash of `texts`, whatever their order."""
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()[:12]


def save_split(catalog: Catalog, path: Path) -> None:
    stored = {
        "classes": catalog.classes,
        "doubts": catalog.doubts,
        "one_session": catalog.one_session,
        "increments": catalog.increments,
        "retired": catalog.retired,
        "former_names": catalog.former_names,
        "is_from_table": catalog.is_from_table,
        **{
            split: [[one.file, one.class_name, one.context, one.digest] for one in photos]
            for split, photos in (("train", catalog.train), ("val", catalog.val))
        },
    }
    with writing_to(path.parent), replacing(path) as draft:
        draft.write_text(json.dumps(stored))


def read_split(run: Run) -> StoredSplit:
    pending = run.pending_split(len(run.results.tasks) - 1)
    if not is_valid(SPLIT, path := pending if pending.exists() else run.folder / SPLIT):
        raise InputError(
            f"Cannot read {path}: it is damaged or missing.",
            "Copy the whole run folder, or let `recil sync RUN` restore it from its spare.",
        )
    stored = json.loads(path.read_bytes())

    # A joint update drops retired classes from the split, and an undo drops the last task.
    increments = stored.get("increments", run.results.increments)[: len(run.results.increments)]
    classes = stored["classes"][: sum(increments)]
    names = set(classes)

    def photos(split: Split) -> list[Photo]:
        rows = (row for row in stored[split] if row[1] in names)
        return [Photo(file, name, context, split, *rest) for file, name, context, *rest in rows]

    train, val = photos("train"), photos("val")
    if "one_session" not in stored:  # it was split without regard to sessions, if recil split it
        is_spared = run.results.synthetic_data or has_own_split(one.file for one in train + val)
        stored["one_session"] = [] if is_spared else classes
    one_session = [name for name in stored["one_session"] if name in names]
    doubts, retired, former = (stored.get(key, {}) for key in ("doubts", "retired", "former_names"))
    return StoredSplit(
        classes,
        train,
        val,
        doubts,
        one_session,
        increments,
        retired,
        former,
        stored.get("is_from_table", False),
    )


def load_split(run: Run, source: Source) -> Catalog:
    """Return the catalog that the run stored, whatever photos `source` has gained or lost since."""
    return Catalog(source, **read_split(run)._asdict())
