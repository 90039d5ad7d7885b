"""The code that MLflow loads to serve a model.

Each logged model has a copy of this file and of those that it imports, under another package
name. That is why the imports are relative.
"""

import base64
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from ..inference.predictor import ModelPredictor
from ..models.onnx_runner import ONNX_RUNTIME, Model

PHOTO, ITEM, MIN_SCORE = "photo", "item", "min_score"
CLASS, SCORE, ERROR = "class", "score", "error"
CONFIG = {"threads": 1, "runtime": ONNX_RUNTIME}


class Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(
        self, photos: pd.DataFrame, params: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return each photo's answer and best score. A photo is its file's bytes, or base64.

        Rows with the same `item` show one part, and all get its answer. A photo that cannot be
        read has an empty class, and the reason as its `error`.
        """
        predictor = ModelPredictor(lambda: self._model, 1, (params or {}).get(MIN_SCORE, 0))
        items = enumerate(photos[ITEM] if ITEM in photos else [None] * len(photos))
        keys = [(row,) if pd.isna(item) or item == "" else item for row, item in items]
        views = defaultdict(list)
        for key, photo in zip(keys, photos[PHOTO], strict=True):
            views[key].append(_content(photo))
        answers = {key: predictor.predict_together(own) for key, own in views.items()}
        rows = [
            (one.answer or "", one.top[0].score if one.top else 0.0, one.fault or "")
            for one in map(answers.__getitem__, keys)
        ]
        return pd.DataFrame(rows, columns=[CLASS, SCORE, ERROR])


def _content(photo: str | bytes) -> bytes:
    """Undo base64, which MLflow passes on as text or as bytes, depending on the request's form."""
    content = photo.encode() if isinstance(photo, str) else photo
    with suppress(ValueError):
        return base64.b64decode(b"".join(content.split()), validate=True)
    return content


def _load_pyfunc(path: str, model_config: Mapping[str, Any] = CONFIG) -> Served:
    """Load the model. MLflow looks this function up by its name."""
    return Served(Model(Path(path), int(model_config["threads"]), model_config["runtime"]))
