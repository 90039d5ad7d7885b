"""The code that MLflow loads to serve a model.

Each logged model has a copy of this file and of the two that it imports, under another package
name. That is why the imports are relative.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from ...data.decoding import decode
from ...models.onnx_runner import Model

PHOTO, CLASS, SCORE = "photo", "class", "score"


class Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, photos: pd.DataFrame) -> pd.DataFrame:
        """Return the best class and its score for each photo, given as the bytes of its file."""
        decoded = (decode(io.BytesIO(photo), self._model.size_px) for photo in photos[PHOTO])
        all_scores = (self._model.scores(np.asarray(one.square)) for one in decoded)
        best = [(self._model.classes[scores.argmax()], scores.max()) for scores in all_scores]
        return pd.DataFrame(best, columns=[CLASS, SCORE])


def _load_pyfunc(path: str) -> Served:
    """Load the model. MLflow looks this function up by its name."""
    return Served(Model(Path(path)))
