"""Reads and writes `split.json`: the class order, and each split's photos in order of their ids."""

import json
from pathlib import Path

from recil.data.catalog import Catalog
from recil.data.photo import Photo, Split
from recil.data.sources import Source
from recil.runs.folder import SPLIT, Run
from recil.support.errors import InputError, writing_to
from recil.support.files import replacing


def save_split(catalog: Catalog, path: Path) -> None:
    splits = {
        split: [[photo.file, photo.class_name, photo.context, photo.digest] for photo in photos]
        for split, photos in (("train", catalog.train), ("val", catalog.val))
    }
    with writing_to(path.parent), replacing(path) as draft:
        draft.write_text(
            json.dumps({"classes": catalog.classes, "doubts": catalog.doubts, **splits})
        )


def load_split(run: Run, source: Source) -> Catalog:
    """Return the catalog that the run stored, whatever photos `source` has gained or lost since."""
    pending = run.pending_split(len(run.results.tasks) - 1)
    try:
        stored = json.loads((pending if pending.exists() else run.folder / SPLIT).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {run.folder / SPLIT}: {error}.", "Copy the whole run folder."
        ) from None

    classes = stored["classes"][: sum(run.results.increments)]  # drops an undone task's classes
    names = set(classes)

    def photos(split: Split) -> list[Photo]:
        rows = (row for row in stored[split] if row[1] in names)
        return [Photo(file, name, context, split, *rest) for file, name, context, *rest in rows]

    return Catalog(
        source,
        classes,
        run.results.increments,
        photos("train"),
        photos("val"),
        doubts=stored.get("doubts", {}),
    )
