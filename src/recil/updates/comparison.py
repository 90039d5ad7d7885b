"""Sets a new model's answers beside the deployed model's, for photos that both can be judged on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.data.pixel_store import open_store
from recil.errors import InputError
from recil.models.onnx_runner import Model
from recil.recording.task_files import LearnedTask
from recil.runs.answers import TEST, VALIDATION, Answer, load_answers
from recil.runs.folder import Run
from recil.runs.results import TaskRecord
from recil.runs.split_file import read_split
from recil.runs.versions import has_model


class Pair(NamedTuple):
    truth: str
    before: str
    after: str


class DeployedModel:
    """What the deployed model has learned and answers, under the names that classes have today."""

    def __init__(self, run: Run, task: TaskRecord, inputs: Inputs) -> None:
        self._run, self.task, self._inputs = run, task, inputs
        then = read_split(run)
        with suppress(InputError):  # without its own split, the last one is the best guess
            then = read_split(run, task.task)
        self.classes = {self._today(name) for name in then.classes if name not in then.retired}
        self._splits = {(self._today(one.class_name), one.digest): one.split for one in then.photos}
        self._trained = {photo.digest for photo in then.train}

    def has(self, photo: Photo) -> bool:
        return photo.class_name in self.classes and (photo.class_name, photo.digest) in self._splits

    def validation_pairs(self, learned: LearnedTask) -> list[Pair]:
        """Leave out new photos, since a model that has learned misfiled ones seems better."""
        same = [
            one
            for one in learned.assessment.validation_answers
            if (one.truth, one.digest) in self._splits
        ]
        known = self._stored(VALIDATION) | {**learned.deployed_answers}
        return self._pairs(same, known, self._inputs.rows)

    def test_pairs(self, learned: LearnedTask) -> list[Pair]:
        test = self._inputs.test
        return (
            self._pairs(learned.assessment.test_answers, self._stored(TEST), test.rows)
            if test
            else []
        )

    def answer(self, row: int) -> str | None:
        """Return the class of a photo in the pixel store, or None if the model's file is lost."""
        if not (model := self._model):
            return None
        pixels = open_store(framing_of(self._inputs.settings)).read(row)
        return self._today(model.classes[model.logits(pixels).argmax()])

    def _pairs(
        self, answers: Sequence[Answer], known: Mapping[str | None, str], rows: Mapping[str, int]
    ) -> list[Pair]:
        def before(one: Answer) -> str | None:
            if one.digest in known:
                return self._today(known[one.digest])
            is_unseen = one.digest not in self._trained and one.file in rows
            return self.answer(rows[one.file]) if is_unseen else None

        shared = (one for one in answers if one.truth in self.classes)
        return [Pair(one.truth, then, one.answer) for one in shared if (then := before(one))]

    def _stored(self, photos: str) -> dict[str | None, str]:
        answers = load_answers(self._run.answers_file(self.task.task), photos)
        return {one.digest: one.answer for one in answers if one.digest}

    def _today(self, name: str) -> str:
        return self._inputs.catalog.former_names.get(name, name)

    @cached_property
    def _model(self) -> Model | None:
        is_kept = has_model(self._run, self.task)
        return Model(self._run.model_file(self.task.task)) if is_kept else None
