"""Decodes a photo, runs the model and gives the answer, for every caller.

A logged MLflow model carries a copy of this file and of the two that it imports, under another
package's name. That is why the imports are relative.
"""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data.decoding import Decoded, Framing, decode, decode_loaded
from ..models.onnx_runner import UNKNOWN, UNSURE, Model, Verdict

AnyPhoto = str | os.PathLike[str] | bytes | bytearray | NDArray[Any] | Image.Image
_DOUBTFUL_SCORE = 0.5
_DIGITS = 4


class Guess(NamedTuple):
    """A class and the model's score for it, which is a probability if the model is calibrated."""

    name: str
    score: float


@dataclass(frozen=True)
class Prediction:
    """The model's best guesses for one photo, or the reason why the photo could not be read."""

    file: str  # empty unless the photo was given as a path
    top: Sequence[Guess] = ()  # the best first
    is_unsure: bool = False
    fault: str | None = None  # why the photo could not be read
    is_unknown: bool = False
    novelty: float | None = None  # None if the model cannot answer `unknown`
    task: int | None = None  # the one whose model has answered

    @property
    def answer(self) -> str | None:
        """The best class, "unknown", "unsure" if its score is too low, or None if unreadable."""
        if self.fault:
            return None
        return UNKNOWN if self.is_unknown else UNSURE if self.is_unsure else self.top[0].name

    def needs_review(self, has_limit: bool) -> bool:
        """Return whether it is refused or, for a model with no limit on its scores, doubtful."""
        is_doubtful = self.is_unsure if has_limit else self.top[0].score < _DOUBTFUL_SCORE
        return self.is_unknown or is_doubtful

    def as_row(self) -> dict[str, Any]:
        """Return the prediction as `recil predict --format json` prints it."""
        row = {
            "file": self.file,
            "answer": self.answer,
            "unsure": self.is_unsure,
            "error": self.fault,
            "top": [{"class": name, "score": round(score, _DIGITS)} for name, score in self.top],
        }
        if self.novelty is None:
            return row
        return row | {"unknown": self.is_unknown, "novelty": round(self.novelty, _DIGITS)}


class Look(NamedTuple):
    """A prediction with all that it came from. An unreadable photo has only the prediction."""

    prediction: Prediction
    decoded: Decoded | None = None
    verdict: Verdict | None = None


class ModelPredictor:
    """Answers with the model that `current` returns at each call. Threads may share it."""

    def __init__(self, current: Callable[[], Model], top: int = 3, min_score: float = 0) -> None:
        self._current, self._top, self._min_score = current, top, min_score

    @property
    def classes(self) -> list[str]:
        """The names that the model answers now."""
        return list(self._current().classes)

    def predict(self, photo: AnyPhoto) -> Prediction:
        """Classify a path, a file's bytes, an RGB or grey array, or a Pillow image.

        A photo that cannot be read raises nothing: its prediction has the `fault`.
        """
        return self.predict_together([photo])

    __call__ = predict

    def predict_together(self, views: Iterable[AnyPhoto]) -> Prediction:
        """Give several photos of one part one answer. If one cannot be read, that is the fault."""
        model, views = self._current(), list(views)
        if not views:
            return Prediction("", fault="no photo was given")
        fixed = ModelPredictor(lambda: model, self._top, self._min_score)
        files = (os.fspath(one) if isinstance(one, str | os.PathLike) else "" for one in views)
        looks = [
            fixed.look(partial(_decoded, one), file) for one, file in zip(views, files, strict=True)
        ]
        return fixed.joined(looks).prediction

    def look(self, load: Callable[[Framing], Decoded], file: str = "") -> Look:
        """Classify the photo that `load` decodes."""
        model = self._current()
        try:
            decoded = load(Framing.described_by(model.preprocessing))
        except Exception as error:  # each decoder and archive format raises its own type
            reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
            return Look(Prediction(file, fault=reason.partition("\n")[0]))
        return self._answered(model, model.judge(np.asarray(decoded.square)), file, decoded)

    def joined(self, looks: Sequence[Look]) -> Look:
        """Return one look for several views of a part. It has the first view's pixels."""
        if failed := [one for one in looks if one.verdict is None]:
            return failed[0]
        model, files = (
            self._current(),
            ", ".join(filter(None, (one.prediction.file for one in looks))),
        )
        verdict = model.together([one.verdict for one in looks if one.verdict])
        return self._answered(model, verdict, files, looks[0].decoded)

    def _answered(self, model: Model, verdict: Verdict, file: str, decoded: Decoded | None) -> Look:
        scores, novelty, is_unknown, _, is_unsure = verdict
        labels = np.argsort(-scores, kind="stable")[: self._top]
        top = [Guess(model.classes[label], float(scores[label])) for label in labels]
        is_unsure |= top[0].score < self._min_score
        task = int(model.task) if model.task else None
        prediction = Prediction(file, top, is_unsure, None, is_unknown, novelty, task)
        return Look(prediction, decoded, verdict)


def _decoded(photo: AnyPhoto, framing: Framing) -> Decoded:
    if isinstance(photo, str | os.PathLike):
        return decode_file(Path(photo), framing)
    if isinstance(photo, bytes | bytearray):
        return decode(io.BytesIO(photo), framing)
    return decode_loaded(photo, framing)


def decode_file(path: Path, framing: Framing) -> Decoded:
    with path.open("rb") as stream:
        return decode(stream, framing)
