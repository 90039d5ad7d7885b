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
from recil.runs.folder import MODEL
from recil.runs.tracking.lookup import find_run
from recil.support.errors import InputError, reason_for
from recil.support.logs import log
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


def open_model(path: Path) -> Model:
    try:
        return Model(path)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise InputError(
            f"{path} is not a model that recil exported: {reason_for(error)}",
            "Name a run that has finished a task, or a copy of its model.onnx.",
        ) from None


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
    model = open_model(Path(name) if Path(name).suffix == ".onnx" else _deployed_by(name))
    if not model.is_calibrated:
        log.warning(
            "the model is not calibrated: its scores rank classes but give no probabilities"
        )
    return list(classify(model, find_photos(images), settings))


def _deployed_by(name: str | Path) -> Path:
    """Return the path of a run's deployed model, and warn if it is not the last task's."""
    run = find_run(name)
    deployed = run.results.deployed_task
    if deployed and deployed is not run.results.tasks[-1]:
        log.warning(f"the deployed model is task {deployed.task}'s, not the last task's")
    if deployed and (pending := run.pending_model(deployed.task)).exists():
        return pending  # a crash after results.json was saved kept this from becoming model.onnx
    return run.folder / MODEL
