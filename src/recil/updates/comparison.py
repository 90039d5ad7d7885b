"""Sets an update's new model beside the deployed one, and gathers all that the gate looks at."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recil import metric
from recil.data.disturbances import Pixels
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.layout import as_text
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import open_store
from recil.inference.precision import evenly_spaced
from recil.inference.predecessor import Predecessor
from recil.inference.trials import has_trials
from recil.recording.task_files import LearnedTask
from recil.reports.wording import photo_noun
from recil.runs.answers import TEST, VALIDATION, Answer, load_answers
from recil.runs.error_threshold import ErrorThreshold
from recil.runs.folder import Run
from recil.runs.results import Misfile, TaskRecord, TaskResult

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
    has_trials: bool  # whether weak classes go to a person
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
    deployed = Predecessor(run, deployed_task, inputs.catalog)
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
        has_trials=has_trials(run, inputs.settings),
        deployed_classes=deployed.classes,
        deployed_threshold=deployed_task.error_threshold,
        answer_pairs={
            photo_noun(metric.ACCURACY_TOP1, result): _validation_pairs(
                run, deployed, learned, inputs
            ),
            photo_noun(metric.ACCURACY_TEST): _test_pairs(run, deployed, learned, inputs),
        },
        photos=dict(by_class(photos)),
        added_photos=added,
        pixels_of_added=pixels_of_added,
        ask_deployed=deployed.answer,
    )


def _validation_pairs(
    run: Run, deployed: Predecessor, learned: LearnedTask, inputs: Inputs
) -> list[AnswerPair]:
    # New photos are left out, since a model that has learned misfiled ones seems better.
    answers = [
        answer
        for answer in learned.assessment.validation_answers
        if (answer.truth, answer.digest) in deployed.photos
    ]
    known = {**_stored_answers(run, deployed.task, VALIDATION), **learned.deployed_answers}
    return _pairs(deployed, answers, known, inputs, inputs.rows)


def _test_pairs(
    run: Run, deployed: Predecessor, learned: LearnedTask, inputs: Inputs
) -> list[AnswerPair]:
    if not inputs.test:
        return []
    known = _stored_answers(run, deployed.task, TEST)
    return _pairs(deployed, learned.assessment.test_answers, known, inputs, inputs.test.rows)


def _pairs(
    deployed: Predecessor,
    new_answers: Sequence[Answer],
    known: Mapping[str | None, str | None],
    inputs: Inputs,
    store_rows: Mapping[str, int],
) -> list[AnswerPair]:
    """Pair the new model's answers with the deployed one's: `known` by digest, or computed."""
    store = open_store(framing_of(inputs.settings))
    pairs = []
    for new in new_answers:
        if new.truth not in deployed.classes:
            continue
        before = None
        if new.digest in known:
            before = deployed.current_name(known[new.digest] or "")
        elif new.digest not in deployed.trained_digests and new.file in store_rows:
            before = deployed.answer(store.read(store_rows[new.file]))
        if before:
            pairs.append(AnswerPair(new.truth, before, new.answer))
    return pairs


def _stored_answers(run: Run, task: TaskRecord, photo_set: str) -> dict[str | None, str]:
    answers = load_answers(run.answers_file(task.task), photo_set)
    return {answer.digest: answer.answer for answer in answers if answer.digest}
