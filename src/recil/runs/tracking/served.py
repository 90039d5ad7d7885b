"""The code that MLflow loads to serve a model.

Each logged model has a copy of this file and of the two that it imports, under another package
name. That is why the imports are relative.
"""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...data.decoding import Framing, decode
from ...models.onnx_runner import ONNX_RUNTIME, Model, answer_for

PHOTO, CLASS, SCORE, MIN_SCORE = "photo", "class", "score", "min_score"
CONFIG = {"threads": 1, "runtime": ONNX_RUNTIME}


class Served:
    def __init__(self, model: Model) -> None:
        self._model, self._framing = model, Framing.described_by(model.preprocessing)

    def predict(
        self, photos: pd.DataFrame, params: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return each photo's answer and best score. A photo is its file's bytes, or base64."""
        min_score = (params or {}).get(MIN_SCORE, 0)
        return pd.DataFrame(
            [self._answer(one, min_score) for one in photos[PHOTO]], columns=[CLASS, SCORE]
        )

    def _answer(self, photo: bytes | str, min_score: float) -> tuple[str, float]:
        content = base64.b64decode(photo) if isinstance(photo, str) else photo
        square = decode(io.BytesIO(content), self._framing).square
        scores, _, is_unknown, _ = self._model.judge(np.asarray(square))
        best = self._model.classes[scores.argmax()]
        return answer_for(best, is_unknown, scores.max() < min_score), scores.max()


def _load_pyfunc(path: str, model_config: Mapping[str, Any] = CONFIG) -> Served:
    """Load the model. MLflow looks this function up by its name."""
    return Served(Model(Path(path), int(model_config["threads"]), model_config["runtime"]))
