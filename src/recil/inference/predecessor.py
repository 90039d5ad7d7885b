"""The deployed model, as the update that may replace it sees it."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from recil.data.catalog import Catalog
from recil.data.disturbances import Pixels
from recil.data.photo import Photo
from recil.errors import InputError
from recil.models.onnx_runner import Model
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import read_split
from recil.runs.versions import model_of


class BestGuess(NamedTuple):
    class_name: str
    is_unknown: bool


class Predecessor:
    """What a task's model has learned and answers, under the names that classes have in `today`."""

    def __init__(self, run: Run, task: TaskRecord, today: Catalog) -> None:
        self.task = task
        self._run = run
        self._today = today
        catalog = read_split(run)
        with suppress(InputError):  # without its own split, the last one is the best guess
            catalog = read_split(run, task.task)
        self.classes = {self.current_name(name) for name in catalog.active_classes}
        # Each as its class and its digest.
        self.photos = {
            (self.current_name(photo.class_name), photo.digest) for photo in catalog.photos
        }
        self.trained_digests = {photo.digest for photo in catalog.train}

    def has(self, photo: Photo) -> bool:
        """Return whether it was trained or validated on this photo, under this class."""
        return photo.class_name in self.classes and (photo.class_name, photo.digest) in self.photos

    def guess(self, pixels: Pixels) -> BestGuess | None:
        """Return what it makes of a photo, or None if the model's file is lost."""
        if self._model is None:
            return None
        verdict = self._model.judge(pixels)
        class_name = self._model.classes[verdict.scores.argmax()]
        return BestGuess(self.current_name(class_name), verdict.is_unknown)

    def answer(self, pixels: Pixels) -> str | None:
        """Return the best class for a photo, or None if the model's file is lost."""
        guess = self.guess(pixels)
        return guess.class_name if guess else None

    def current_name(self, name: str) -> str:
        return self._today.current_name(name)

    @cached_property
    def _model(self) -> Model | None:
        content = model_of(self._run, self.task)
        return Model(content) if content else None
