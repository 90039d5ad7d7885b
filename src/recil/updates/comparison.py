"""Sets an update's new model beside the deployed one, and gathers all that the gate looks at."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from recil import metric
from recil.data.disturbances import Pixels
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.layout import as_text
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import open_store
from recil.errors import InputError
from recil.inference.precision import evenly_spaced
from recil.models.onnx_runner import Model
from recil.recording.task_files import LearnedTask
from recil.reports.wording import photo_noun
from recil.runs.answers import TEST, VALIDATION, Answer, load_answers
from recil.runs.error_threshold import ErrorThreshold
from recil.runs.folder import Run
from recil.runs.results import Misfile, TaskRecord, TaskResult
from recil.runs.split_file import read_split
from recil.runs.versions import model_of

_SAMPLED_PHOTOS = 30


class AnswerPair(NamedTuple):
    """A photo's class, with the deployed model's answer and the new model's."""

    truth: str
    before: str
    after: str

    @property
    def is_lost(self) -> bool:
        return self.before == self.truth and self.after != self.truth

    @property
    def is_gained(self) -> bool:
        return self.after == self.truth and self.before != self.truth


@dataclass(frozen=True)
class ModelComparison:
    """The new model beside the deployed one. All classes have the names that they have today."""

    result: TaskResult  # of the new model
    validation_answers: Sequence[Answer]  # of the new model
    may_have_forgotten: bool  # whether it would differ if it had learned all photos at once
    deployed_classes: Collection[str]
    deployed_threshold: ErrorThreshold | None
    # For the validation photos and for the test photos, by the noun for such a photo.
    answer_pairs: Mapping[str, Sequence[AnswerPair]]
    photos: Mapping[str, Sequence[Photo]]  # by class, without the retired classes
    added_photos: Mapping[str, Sequence[Photo]]  # those of them that the deployed model lacks
    # These two are functions, since they are slow and seldom needed.
    pixels_of_added: Callable[[str], Mapping[Photo, Pixels]]  # a sample, for a class's name
    ask_deployed: Callable[[Pixels], str | None]

    @property
    def new_misfiles(self) -> list[Misfile]:
        """The added photos that the new model finds to be misfiled."""
        added = {as_text(photo.file) for photos in self.added_photos.values() for photo in photos}
        return [misfile for misfile in self.result.misfiled or () if misfile.file in added]

    def lookalikes(self, shown: str, folder: str) -> list[Photo]:
        """Return new photos of `folder` that the deployed model calls `shown`, if most are so."""
        sample = self.pixels_of_added(folder)
        alike = [photo for photo, pixels in sample.items() if self.ask_deployed(pixels) == shown]
        return alike if 2 * len(alike) > len(sample) else []


def compare_with_deployed(
    run: Run, deployed_task: TaskRecord, learned: LearnedTask, inputs: Inputs
) -> ModelComparison:
    deployed = _DeployedModel(run, deployed_task, inputs)
    result = learned.assessment.result
    catalog = inputs.catalog
    photos = [photo for photo in catalog.photos if photo.class_name not in catalog.retired]
    added = dict(by_class(photo for photo in photos if not deployed.has(photo)))

    def pixels_of_added(name: str) -> dict[Photo, Pixels]:
        present = [photo for photo in added.get(name, []) if photo.file in inputs.rows]
        if not present:
            return {}
        sample = [present[index] for index in evenly_spaced(_SAMPLED_PHOTOS, len(present))]
        store = open_store(framing_of(inputs.settings))
        return {photo: store.read(inputs.rows[photo.file]) for photo in sample}

    return ModelComparison(
        result=result,
        validation_answers=learned.assessment.validation_answers,
        may_have_forgotten=not inputs.settings.is_order_free and result.kind != "joint",
        deployed_classes=deployed.classes,
        deployed_threshold=deployed_task.error_threshold,
        answer_pairs={
            photo_noun(metric.ACCURACY_TOP1, result): deployed.validation_pairs(learned),
            photo_noun(metric.ACCURACY_TEST): deployed.test_pairs(learned),
        },
        photos=dict(by_class(photos)),
        added_photos=added,
        pixels_of_added=pixels_of_added,
        ask_deployed=deployed.answer,
    )


class _DeployedModel:
    """What the deployed model has learned and answers, under the names that classes have today."""

    def __init__(self, run: Run, task: TaskRecord, inputs: Inputs) -> None:
        self._run = run
        self._task = task
        self._inputs = inputs
        catalog = read_split(run)
        with suppress(InputError):  # without its own split, the last one is the best guess
            catalog = read_split(run, task.task)
        self.classes = {
            self._current_name(name) for name in catalog.classes if name not in catalog.retired
        }
        self._photos = {
            (self._current_name(photo.class_name), photo.digest) for photo in catalog.photos
        }
        self._trained_digests = {photo.digest for photo in catalog.train}

    def has(self, photo: Photo) -> bool:
        """Return whether it was trained or validated on this photo, under this class."""
        return photo.class_name in self.classes and (photo.class_name, photo.digest) in self._photos

    def answer(self, pixels: Pixels) -> str | None:
        """Return the class of a photo, or None if the model's file is lost."""
        model = self._model
        if model is None:
            return None
        return self._current_name(model.classes[model.logits(pixels).argmax()])

    def validation_pairs(self, learned: LearnedTask) -> list[AnswerPair]:
        # New photos are left out, since a model that has learned misfiled ones seems better.
        answers = [
            answer
            for answer in learned.assessment.validation_answers
            if (answer.truth, answer.digest) in self._photos
        ]
        known = {**self._stored_answers(VALIDATION), **learned.deployed_answers}
        return self._pairs(answers, known, self._inputs.rows)

    def test_pairs(self, learned: LearnedTask) -> list[AnswerPair]:
        test = self._inputs.test
        if not test:
            return []
        return self._pairs(learned.assessment.test_answers, self._stored_answers(TEST), test.rows)

    def _pairs(
        self,
        new_answers: Sequence[Answer],
        known: Mapping[str | None, str | None],
        store_rows: Mapping[str, int],
    ) -> list[AnswerPair]:
        """Pair the new model's answers with this one's, which are `known` by digest or computed."""
        store = open_store(framing_of(self._inputs.settings))
        pairs = []
        for new in new_answers:
            if new.truth not in self.classes:
                continue
            before = None
            if new.digest in known:
                before = self._current_name(known[new.digest] or "")
            elif new.digest not in self._trained_digests and new.file in store_rows:
                before = self.answer(store.read(store_rows[new.file]))
            if before:
                pairs.append(AnswerPair(new.truth, before, new.answer))
        return pairs

    def _stored_answers(self, photo_set: str) -> dict[str | None, str]:
        answers = load_answers(self._run.answers_file(self._task.task), photo_set)
        return {answer.digest: answer.answer for answer in answers if answer.digest}

    def _current_name(self, name: str) -> str:
        return self._inputs.catalog.former_names.get(name, name)

    @cached_property
    def _model(self) -> Model | None:
        content = model_of(self._run, self._task)
        return Model(content) if content else None
