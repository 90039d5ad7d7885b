"""A run's folder, which is the truth about it. MLflow only publishes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recil.config.files import replacing
from recil.data.catalog import Catalog
from recil.errors import InputError
from recil.runs.results import FORMAT_VERSION, Results
from recil.runs.summary import summarise

RESULTS = "results.json"
POWER_LOG = "power.csv"
MODEL = "model.onnx"
SPLIT = "split.json"
CURVES_PLOT = "curves.png"
POWER_PLOT = "power.png"


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Results

    @classmethod
    def create(cls, folder: Path, results: Results) -> Self:
        require_unused(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / RESULTS).touch(exist_ok=False)  # of two runs that start at once, one fails
        except OSError as error:
            raise InputError(
                f"Cannot create the run folder {folder}: {error.strerror}.", "Choose another --out."
            ) from None
        run = cls(folder, results)
        run.save()
        return run

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = json.loads((folder / RESULTS).read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer recil.", "Update recil.")
        return cls(folder, Results.model_validate(stored))

    def save(self) -> None:
        self.results.summary = summarise(self.results)
        with replacing(self.folder / RESULTS) as draft:
            draft.write_text(self.results.model_dump_json(indent=2), encoding="utf-8")

    def save_split(self, catalog: Catalog) -> None:
        """The class order, and each side's photos as file, class and context, in id order."""
        sides = {
            side: [[photo.file, photo.class_name, photo.context] for photo in photos]
            for side, photos in (("train", catalog.train), ("val", catalog.val))
        }
        (self.folder / SPLIT).write_text(json.dumps({"classes": catalog.classes, **sides}))


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} is already in use, and recil overwrites nothing.",
            "Give --out a new or empty folder.",
        )
