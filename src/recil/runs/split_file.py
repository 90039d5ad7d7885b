"""The format of `split.json`: the class order, and each side's photos in the order of their ids."""

import json
from pathlib import Path

from recil.config.files import replacing
from recil.data.catalog import Catalog
from recil.data.photo import Photo, Split
from recil.data.sources import Source
from recil.errors import InputError
from recil.runs.folder import SPLIT, Run


def save_split(catalog: Catalog, run_folder: Path) -> None:
    sides = {
        side: [[photo.file, photo.class_name, photo.context, photo.digest] for photo in photos]
        for side, photos in (("train", catalog.train), ("val", catalog.val))
    }
    with replacing(run_folder / SPLIT) as draft:
        draft.write_text(
            json.dumps({"classes": catalog.classes, "doubts": catalog.doubts, **sides})
        )


def load_split(run: Run, source: Source) -> Catalog:
    """The run's own catalog, whatever `source` has gained or lost since."""
    try:
        stored = json.loads((run.folder / SPLIT).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {run.folder / SPLIT}: {error}.", "Copy the whole run folder."
        ) from None

    def photos(side: Split) -> list[Photo]:
        return [
            Photo(file, name, context, side, *rest) for file, name, context, *rest in stored[side]
        ]

    return Catalog(
        source,
        stored["classes"],
        run.results.increments,
        photos("train"),
        photos("val"),
        doubts=stored.get("doubts", {}),
    )
