"""Classifies files and folders of photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recil.data.decoding import decode
from recil.data.layout import as_text
from recil.data.sources import find_photos
from recil.models.onnx_runner import Model
from recil.runs.deployed import open_deployed
from recil.support.errors import reason_for
from recil.workflows.predict.settings import PredictSettings

UNSURE = "unsure"


class Guess(NamedTuple):
    """A class and the model's score for it, which is a probability if the model is calibrated."""

    name: str
    score: float


@dataclass(frozen=True)
class Prediction:
    """The model's best guesses for one photo, or the reason why the photo could not be read."""

    file: str
    top: Sequence[Guess] = ()  # the best first
    is_unsure: bool = False
    fault: str | None = None  # why the photo could not be read

    @property
    def answer(self) -> str | None:
        """The best class, "unsure" if it scores below `min_score`, or None if unreadable."""
        return None if self.fault else UNSURE if self.is_unsure else self.top[0].name


def classify(
    model: Model, photos: Sequence[Path], settings: PredictSettings
) -> Iterator[Prediction]:
    for path in photos:
        file = as_text(str(path))
        try:
            with path.open("rb") as stream:
                scores = model.scores(np.asarray(decode(stream, model.size_px).square))
        except Exception as error:  # each image decoder raises its own error types
            yield Prediction(file, fault=reason_for(error))
            continue
        labels = np.argsort(-scores, kind="stable")[: settings.top]
        top = [Guess(model.classes[label], float(scores[label])) for label in labels]
        yield Prediction(file, top, is_unsure=top[0].score < settings.min_score)


def predict_with(
    name: str | Path, images: Sequence[str | Path], settings: PredictSettings
) -> list[Prediction]:
    """Classify photos with an .onnx file, or with the deployed model of the named run."""
    return list(classify(open_deployed(name).model, find_photos(images), settings))
