"""Classifies files and folders of photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recil.config.routine_settings import PredictSettings
from recil.data.decoding import IMAGE_SUFFIXES
from recil.data.layout import as_text, is_photo
from recil.data.sources import FolderSource
from recil.errors import InputError, reason_for
from recil.inference.model import Model

UNSURE = "unsure"


class Guess(NamedTuple):
    name: str
    score: float


@dataclass(frozen=True)
class Prediction:
    file: str
    top: Sequence[Guess] = ()  # the best first
    is_unsure: bool = False
    fault: str | None = None  # why the photo could not be read

    @property
    def answer(self) -> str | None:
        return None if self.fault else UNSURE if self.is_unsure else self.top[0].name


def open_model(path: Path) -> Model:
    try:
        return Model(path)
    except Exception as error:  # ONNX Runtime's errors share no base
        raise InputError(
            f"{path} is no model that recil has exported: {reason_for(error)}",
            "Name a run that has finished a task, or a copy of its model.onnx.",
        ) from None


def find_photos(names: Sequence[str | Path]) -> list[Path]:
    """The named files, and the photos at any depth in the named folders."""
    photos = []
    for path in map(Path, names):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Name photos, or folders of them.")
        inside = sorted(filter(is_photo, FolderSource(path).files())) if path.is_dir() else [""]
        if not inside:
            raise InputError(f"{path} holds no photo.", f"Photos are {' '.join(IMAGE_SUFFIXES)}.")
        photos += [path / file for file in inside]
    return photos


def classify(
    model: Model, photos: Sequence[Path], settings: PredictSettings
) -> Iterator[Prediction]:
    for path in photos:
        file = as_text(str(path))
        try:
            with path.open("rb") as stream:
                scores = model.scores(stream)
        except Exception as error:  # each decoder has its own
            yield Prediction(file, fault=reason_for(error))
            continue
        labels = np.argsort(-scores, kind="stable")[: settings.top]
        top = [Guess(model.classes[label], float(scores[label])) for label in labels]
        yield Prediction(file, top, is_unsure=top[0].score < settings.min_score)
