"""The code that MLflow loads to serve a model.

Each logged model has a copy of this file and of those that it imports, under another package
name. That is why the imports are relative.
"""

import base64
from collections import defaultdict
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..inference.predictor import ModelPredictor
from ..models.onnx_runner import ONNX_RUNTIME, Model

# The columns of a request, and its parameter.
PHOTO = "photo"
ITEM = "item"
MIN_SCORE = "min_score"
# The columns of a reply.
CLASS = "class"
SCORE = "score"
ERROR = "error"

CONFIG = {"threads": 1, "runtime": ONNX_RUNTIME}


class ServedModel:
    """A deployed model with the interface of MLflow's `pyfunc` flavour."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(
        self, photos: pd.DataFrame, params: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return each photo's answer and best score. A photo is its file's bytes, or base64.

        Rows with the same `item` show one part, and all get its answer. A photo that cannot be
        read has an empty class, and the reason as its `error`.
        """
        min_score = (params or {}).get(MIN_SCORE, 0)
        predictor = ModelPredictor(lambda: self._model, 1, min_score)

        items = _item_of_each_row(photos)
        views_by_item = defaultdict(list)
        for item, photo in zip(items, photos[PHOTO], strict=True):
            views_by_item[item].append(_file_content(photo))

        replies = {}
        for item, views in views_by_item.items():
            prediction = predictor.predict_together(views)
            score = prediction.top[0].score if prediction.top else 0.0
            replies[item] = (prediction.answer or "", score, prediction.fault or "")
        return pd.DataFrame([replies[item] for item in items], columns=[CLASS, SCORE, ERROR])


def _item_of_each_row(photos: pd.DataFrame) -> list[Hashable]:
    """Return a key for each row's item. A row that names none is an item of its own."""
    names = photos[ITEM] if ITEM in photos else [None] * len(photos)
    items = []
    for row, name in enumerate(names):
        is_unnamed = pd.isna(name) or name == ""
        items.append(("row", row) if is_unnamed else name)
    return items


def _file_content(photo: str | bytes) -> bytes:
    """Undo base64, which MLflow passes on as text or as bytes, depending on the request's form."""
    content = photo.encode() if isinstance(photo, str) else photo
    without_whitespace = b"".join(content.split())
    try:
        return base64.b64decode(without_whitespace, validate=True)
    except ValueError:
        return content


def _load_pyfunc(path: str, model_config: Mapping[str, Any] = CONFIG) -> ServedModel:
    """Load the model. MLflow looks this function up by its name."""
    model = Model(Path(path), int(model_config["threads"]), model_config["runtime"])
    return ServedModel(model)
