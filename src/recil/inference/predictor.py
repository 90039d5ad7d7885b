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
from ..models.onnx_runner import UNKNOWN, UNSURE, Model, ModelOutput

AnyPhoto = str | os.PathLike[str] | bytes | bytearray | NDArray[Any] | Image.Image

_DOUBTFUL_SCORE = 0.5
_PRINTED_DIGITS = 4


class Guess(NamedTuple):
    """A class and the model's score for it.

    Attributes:
        name: The class's name.
        score: From 0 to 1. It is a probability if the model is calibrated.
    """

    name: str
    score: float


@dataclass(frozen=True)
class Prediction:
    """The model's best guesses for one photo, or the reason why the photo could not be read.

    Most callers need only `answer`.

    Attributes:
        file: The photo's path. It is empty unless the photo was given as a path.
        top: The likeliest classes, each with its `name` and `score`, the best first.
        is_unsure: Whether the best score is below `min_score`, or below the model's own threshold.
        fault: Why the photo could not be read, or None if it could.
        is_unknown: Whether the photo seems to show none of the learned classes.
        novelty: The score behind `is_unknown`, which is higher for a less familiar photo. It is
            None if the model cannot answer `unknown`.
        task: The number of the task whose model has answered, if the model states it.
    """

    file: str
    top: Sequence[Guess] = ()
    is_unsure: bool = False
    fault: str | None = None
    is_unknown: bool = False
    novelty: float | None = None
    task: int | None = None

    @property
    def answer(self) -> str | None:
        """The best class, "unknown", "unsure" if its score is too low, or None if unreadable."""
        if self.fault:
            return None
        if self.is_unknown:
            return UNKNOWN
        if self.is_unsure:
            return UNSURE
        return self.top[0].name

    def needs_review(self, has_limit: bool) -> bool:
        """Return whether a person should look at the photo.

        Args:
            has_limit: Whether a threshold for `unsure` is in force. If none is, a score below 0.5
                counts as doubtful.
        """
        is_doubtful = self.is_unsure if has_limit else self.top[0].score < _DOUBTFUL_SCORE
        return self.is_unknown or is_doubtful

    def as_row(self) -> dict[str, Any]:
        """Return the prediction as `recil predict --format json` prints it."""
        top = [{"class": name, "score": round(score, _PRINTED_DIGITS)} for name, score in self.top]
        row: dict[str, Any] = {
            "file": self.file,
            "answer": self.answer,
            "unsure": self.is_unsure,
            "error": self.fault,
            "top": top,
        }
        if self.novelty is not None:
            row["unknown"] = self.is_unknown
            row["novelty"] = round(self.novelty, _PRINTED_DIGITS)
        return row


class PredictionDetails(NamedTuple):
    """A prediction, with the decoded photo and the model's raw outputs, unless it is unreadable."""

    prediction: Prediction
    decoded: Decoded | None = None
    verdict: ModelOutput | None = None


class ModelPredictor:
    """Answers with the model that `current` returns at each call. Threads may share it."""

    def __init__(self, current: Callable[[], Model], top: int = 3, min_score: float = 0) -> None:
        self._current_model = current
        self._top = top
        self._min_score = min_score

    @property
    def classes(self) -> list[str]:
        """The names of the classes that the model answers now."""
        return list(self._current_model().classes)

    def predict(self, photo: AnyPhoto) -> Prediction:
        """Classify one photo. Calling the predictor does the same.

        Args:
            photo: A path, a file's bytes, an RGB or grey array, or a Pillow image.

        Returns:
            The prediction. A photo that cannot be read raises nothing: its prediction has the
            `fault`.
        """
        return self.predict_together([photo])

    __call__ = predict

    def predict_together(self, views: Iterable[AnyPhoto]) -> Prediction:
        """Give several photos of one part one answer, from their mean logits.

        Args:
            views: The photos, each in any form that `predict` takes.

        Returns:
            The prediction. If a photo cannot be read, it has that photo's `fault`.
        """
        model = self._current_model()
        # All views go to this model, even if another is deployed meanwhile.
        pinned = ModelPredictor(lambda: model, self._top, self._min_score)
        looks = [pinned.look(partial(_decode_any, view), _file_of(view)) for view in list(views)]
        if not looks:
            return Prediction("", fault="no photo was given")
        return pinned.joined(looks).prediction

    def look(self, load: Callable[[Framing], Decoded], file: str = "") -> PredictionDetails:
        """Classify the photo that `load` decodes, and keep the pixels and the raw outputs."""
        model = self._current_model()
        try:
            decoded = load(Framing.from_metadata(model.preprocessing))
        except Exception as error:  # each decoder and archive format raises its own type
            return PredictionDetails(Prediction(file, fault=_reason_for(error)))
        verdict = model.judge(np.asarray(decoded.square))
        return PredictionDetails(self._prediction(model, verdict, file), decoded, verdict)

    def joined(self, looks: Sequence[PredictionDetails]) -> PredictionDetails:
        """Return one result for several views of a part. It has the first view's pixels."""
        verdicts = []
        for look in looks:
            if look.verdict is None:
                return look
            verdicts.append(look.verdict)

        model = self._current_model()
        verdict = model.together(verdicts)
        files = ", ".join(look.prediction.file for look in looks if look.prediction.file)
        return PredictionDetails(self._prediction(model, verdict, files), looks[0].decoded, verdict)

    def _prediction(self, model: Model, verdict: ModelOutput, file: str) -> Prediction:
        best_labels = np.argsort(-verdict.scores, kind="stable")[: self._top]
        top = [Guess(model.classes[label], float(verdict.scores[label])) for label in best_labels]
        return Prediction(
            file=file,
            top=top,
            is_unsure=verdict.is_unsure or top[0].score < self._min_score,
            is_unknown=verdict.is_unknown,
            novelty=verdict.novelty,
            task=int(model.task) if model.task else None,
        )


def _file_of(photo: AnyPhoto) -> str:
    return os.fspath(photo) if isinstance(photo, str | os.PathLike) else ""


def _reason_for(error: Exception) -> str:
    """Return an error's cause in one line. A served model cannot import `recil.errors` for that."""
    reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return reason.partition("\n")[0]


def _decode_any(photo: AnyPhoto, framing: Framing) -> Decoded:
    if isinstance(photo, str | os.PathLike):
        return decode_file(Path(photo), framing)
    if isinstance(photo, bytes | bytearray):
        return decode(io.BytesIO(photo), framing)
    return decode_loaded(photo, framing)


def decode_file(path: Path, framing: Framing) -> Decoded:
    with path.open("rb") as stream:
        return decode(stream, framing)
