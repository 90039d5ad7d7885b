"""The code that MLflow loads to serve a model.

Each logged model has a copy of this file and of those that it imports, under another package
name. That is why the imports are relative.
"""

import base64
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ...models.onnx_runner import ONNX_RUNTIME, Model
from ..predictor import ModelPredictor

PHOTO, ITEM, CLASS, SCORE, MIN_SCORE = "photo", "item", "class", "score", "min_score"
CONFIG = {"threads": 1, "runtime": ONNX_RUNTIME}


class Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(
        self, photos: pd.DataFrame, params: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return each photo's answer and best score. A photo is its file's bytes, or base64.

        Rows with the same `item` show one part, and all get its answer.
        """
        predictor = ModelPredictor(lambda: self._model, 1, (params or {}).get(MIN_SCORE, 0))
        items = enumerate(photos[ITEM] if ITEM in photos else [None] * len(photos))
        keys = [(row,) if pd.isna(item) or item == "" else item for row, item in items]
        views = defaultdict(list)
        for key, photo in zip(keys, photos[PHOTO], strict=True):
            views[key].append(base64.b64decode(photo) if isinstance(photo, str) else photo)
        answers = {key: predictor.predict_together(own) for key, own in views.items()}
        for key, one in answers.items():
            if one.fault:
                raise ValueError(f"Photo {keys.index(key) + 1} cannot be decoded: {one.fault}.")
        rows = [(answers[key].answer, answers[key].top[0].score) for key in keys]
        return pd.DataFrame(rows, columns=[CLASS, SCORE])


def _load_pyfunc(path: str, model_config: Mapping[str, Any] = CONFIG) -> Served:
    """Load the model. MLflow looks this function up by its name."""
    return Served(Model(Path(path), int(model_config["threads"]), model_config["runtime"]))
