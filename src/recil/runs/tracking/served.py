"""What MLflow loads to serve a model. It is copied into each logged one, as `model.py` is."""

import io
from pathlib import Path

import pandas as pd

from .model import Model

PHOTO, CLASS, SCORE = "photo", "class", "score"


class Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, photos: pd.DataFrame) -> pd.DataFrame:
        """From each file's bytes to its best class."""
        all_scores = (self._model.scores(io.BytesIO(photo)) for photo in photos[PHOTO])
        best = [(self._model.classes[scores.argmax()], scores.max()) for scores in all_scores]
        return pd.DataFrame(best, columns=[CLASS, SCORE])


def _load_pyfunc(path: str) -> Served:
    """MLflow calls it by this name."""
    return Served(Model(Path(path)))
