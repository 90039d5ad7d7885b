"""Reads what a stored run's accuracy rests on: its photos, and its answer for each of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

from recil import metric
from recil.data.catalog import Catalog
from recil.data.framing import framing_of
from recil.data.layout import has_own_split
from recil.data.photo import Photo
from recil.errors import InputError
from recil.reports.compare.networks import pool_prediction_energy
from recil.runs.answers import TEST, VALIDATION, Answer, load_answers
from recil.runs.folder import Run
from recil.runs.split_file import digest_of, read_split
from recil.runs.summary import summarise

TRAINING = "training"  # a subset of the photos, like VALIDATION and TEST


class ClassDigests(NamedTuple):
    """Hashes of the pixels and of the file names of one class's photos."""

    pixels: str
    names: str


class PhotoContribution(NamedTuple):
    """The percentage points that one photo adds to an average accuracy, and the photo's burst."""

    points: float
    burst: int


class RunEvidence:
    """A run's results, with what else its folder holds about the accuracy that is compared.

    Attributes:
        run: The run, with a copy of its results that the comparison may change.
        accuracy_key: The metric that is compared: the test or the validation accuracy.
        scored_subset: The photos that this accuracy is measured on, TEST or VALIDATION.
        split: The run's training and validation photos, or None if that file cannot be read.
    """

    def __init__(self, run: Run, accuracy_key: str) -> None:
        self.results = run.results.model_copy(deep=True)
        self.run = Run(run.folder, self.results)
        self.accuracy_key = accuracy_key
        self.scored_subset = TEST if accuracy_key == metric.ACCURACY_TEST else VALIDATION
        self.split: Catalog | None = None
        with suppress(InputError):
            self.split = read_split(run)

    @property
    def was_split_by_session(self) -> bool:
        """Whether recil could hold whole sessions out. This is assumed if the split is unknown."""
        split = self.split
        if split is None:
            return True
        if has_own_split(photo.file for photo in split.train + split.val):
            return False
        has_only_single_sessions = set(split.one_session) == set(split.classes)
        return not (self.results.synthetic_data or has_only_single_sessions)

    @cached_property
    def last_answers(self) -> list[Answer]:
        """The last task's answer for each scored photo."""
        return self._answers(len(self.results.tasks) - 1)

    @cached_property
    def contributions(self) -> dict[str, PhotoContribution] | None:
        """Each file's part of the average accuracy, or None if a task stored no answers."""
        tasks = self.results.tasks
        points: dict[str, float] = defaultdict(float)
        bursts = {}
        for task in tasks:
            answers = self._answers(task.task)
            if not answers:
                return None
            for answer in answers:
                points[answer.file] += 100 * answer.is_right / len(answers) / len(tasks)
                bursts[answer.file] = answer.burst
        return {file: PhotoContribution(points[file], bursts[file]) for file in points}

    @cached_property
    def digests(self) -> dict[str, dict[str, ClassDigests]]:
        """The hashes of the photos by subset and class, for the subsets that are known."""
        if self.split is None:
            return {}
        digests = {
            TRAINING: _digests_by_class(map(_HashedPhoto.of_photo, self.split.train)),
            VALIDATION: _digests_by_class(map(_HashedPhoto.of_photo, self.split.val)),
        }
        if self.scored_subset == TEST:
            digests[TEST] = _digests_by_class(map(_HashedPhoto.of_answer, self.last_answers))
        return digests

    @property
    def photos_digest(self) -> str:
        """One hash of the pixels of all known photos."""
        pixel_digests = []
        for by_class in self.digests.values():
            pixel_digests += [digests.pixels for digests in by_class.values()]
        return digest_of(pixel_digests)

    def has_other_photos(self, other: "RunEvidence", subset: str) -> bool:
        """Return whether the two runs are known to differ in one subset of their photos."""
        if subset not in self.digests or subset not in other.digests:
            return False
        classes = self.digests[subset]
        other_classes = other.digests[subset]
        settings = self.results.typed_settings
        other_settings = other.results.typed_settings

        # At another size or crop, the same photo has other pixels.
        by_pixels = framing_of(settings) == framing_of(other_settings)
        if _shared_classes_differ(classes, other_classes, by_pixels):
            return True

        # Another class order, or an early stop, can leave other classes of the same data unused.
        has_same_order = (
            settings.class_order == other_settings.class_order
            and settings.order_seed == other_settings.order_seed
        )
        are_complete = self.results.is_complete and other.results.is_complete
        return has_same_order and are_complete and classes.keys() != other_classes.keys()

    def _answers(self, task: int) -> list[Answer]:
        return load_answers(self.run.answers_file(task), self.scored_subset)


def read_evidence(runs: Sequence[Run]) -> list[RunEvidence]:
    """Return each run's evidence: of the test accuracy if all tasks have one, else of validation.

    In the returned results, runs of the same network share one energy per prediction.
    """
    tasks = [task for run in runs for task in run.results.tasks]
    if tasks and all(metric.ACCURACY_TEST in task.metrics for task in tasks):
        accuracy_key = metric.ACCURACY_TEST
    else:
        accuracy_key = metric.ACCURACY_TOP1

    evidence = [RunEvidence(run, accuracy_key) for run in runs]
    all_results = [run.results for run in evidence]
    pool_prediction_energy(all_results)
    for results in all_results:
        results.summary = summarise(results)
    return evidence


class _HashedPhoto(NamedTuple):
    class_name: str
    file: str
    digest: str | None

    @classmethod
    def of_photo(cls, photo: Photo) -> Self:
        return cls(photo.class_name, photo.file, photo.digest)

    @classmethod
    def of_answer(cls, answer: Answer) -> Self:
        return cls(answer.truth, answer.file, answer.digest)


def _digests_by_class(photos: Iterable[_HashedPhoto]) -> dict[str, ClassDigests]:
    pixel_digests = defaultdict(list)
    file_names = defaultdict(list)
    for photo in photos:
        pixel_digests[photo.class_name].append(str(photo.digest))
        file_names[photo.class_name].append(photo.file.rpartition("/")[2])
    return {
        name: ClassDigests(pixels=digest_of(pixel_digests[name]), names=digest_of(file_names[name]))
        for name in pixel_digests
    }


def _shared_classes_differ(
    first: Mapping[str, ClassDigests], second: Mapping[str, ClassDigests], by_pixels: bool
) -> bool:
    """Return whether a class that both have differs: in its pixels, or else in its file names."""
    shared = first.keys() & second.keys()
    if by_pixels:
        return any(first[name].pixels != second[name].pixels for name in shared)
    return any(first[name].names != second[name].names for name in shared)
