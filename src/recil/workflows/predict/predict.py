"""Classifies files and folders of photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recil.data.decoding import Framing, decode
from recil.data.framing import darker_than_learned
from recil.data.layout import as_text
from recil.data.sources import find_photos
from recil.models.onnx_runner import Model, answer_for
from recil.runs.deployed import Running, open_deployed
from recil.support.errors import reason_for
from recil.support.host import usable_cores
from recil.support.logs import log
from recil.support.parallel import in_parallel
from recil.workflows.predict.review import Doubted, check_review_folder, copy_for_review
from recil.workflows.predict.settings import PredictSettings

_DOUBTFUL_SCORE = 0.5  # for the review folder, if no --min-score is given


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
    is_unknown: bool = False
    novelty: float | None = None  # None if the model cannot answer `unknown`

    @property
    def answer(self) -> str | None:
        """The best class, "unknown", "unsure" if below `min_score`, or None if unreadable."""
        return None if self.fault else answer_for(self.top[0].name, self.is_unknown, self.is_unsure)


class _Classified(NamedTuple):
    prediction: Prediction
    doubted: Doubted | None = None
    used_bits: int = 0


def _classify(model: Model, framing: Framing, path: Path, settings: PredictSettings) -> _Classified:
    file = as_text(str(path))
    try:
        with path.open("rb") as stream:
            decoded = decode(stream, framing)
    except Exception as error:  # each image decoder raises its own error types
        return _Classified(Prediction(file, fault=reason_for(error)))
    scores, novelty, is_unknown, features = model.judge(np.asarray(decoded.square))
    labels = np.argsort(-scores, kind="stable")[: settings.top]
    top = [Guess(model.classes[label], float(scores[label])) for label in labels]
    prediction = Prediction(file, top, top[0].score < settings.min_score, None, is_unknown, novelty)
    is_doubted = is_unknown or top[0].score < (settings.min_score or _DOUBTFUL_SCORE)
    doubted = Doubted(path, top[0].name, features) if is_doubted and settings.review else None
    return _Classified(prediction, doubted, decoded.used_bits)


def predict_with(
    name: str | Path, images: Sequence[str | Path], settings: PredictSettings
) -> list[Prediction]:
    """Classify photos with an .onnx file, or with the deployed model of the named run."""
    photos = find_photos(images)
    workers = max(1, min(usable_cores() // settings.threads, len(photos)))
    model, run = open_deployed(name, Running(settings.threads, settings.runtime, workers))
    if settings.review:
        check_review_folder(settings.review, run)
    framing = Framing.described_by(model.preprocessing)
    results = list(
        in_parallel(partial(_classify, model, framing, settings=settings), photos, workers)
    )
    for warning in darker_than_learned((one.used_bits for one in results), framing.bit_depth):
        log.warning(warning)
    if settings.review:
        copy_for_review([one.doubted for one in results if one.doubted], settings.review)
    return [one.prediction for one in results]
