"""The validation, test and threshold photos of a run, and what a model has made of them."""

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recil.data.bursts import BurstCache, Bursts, stored_bursts
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo, views_of_items
from recil.data.pixel_store import open_store
from recil.data.series import MAX_WHITENED_SERIES_DISTANCE, with_series
from recil.models.rows import ComputedRows, Floats, Integers, Mask, Rows, in_chunks
from recil.runs.answers import SCORE_DIGITS, Answer
from recil.runs.cache import RunCache

TOP = 5


class ScoredPhotos(NamedTuple):
    """Photos that a model is scored on, with the bursts (groups of near-duplicates) among them."""

    photos: Sequence[Photo]
    rows: Mapping[str, int]  # in the pixel store, by file
    bursts: Sequence[int]  # the number of each photo's burst
    hand_held: Sequence[str] = ()  # as in `Bursts`

    def with_series(
        self, features: Rows, widest: float = MAX_WHITENED_SERIES_DISTANCE
    ) -> "ScoredPhotos":
        """Join the bursts that the photos' `features` show to be one series of shots."""
        bursts = Bursts(list(self.bursts), list(self.hand_held))
        joined = with_series(bursts, self.photos, features, widest)
        return self._replace(bursts=joined.numbers)

    def of_classes(self, names: Sequence[str]) -> "ScoredPhotos":
        wanted = set(names)
        return self.where([photo.class_name in wanted for photo in self.photos])

    def where(self, mask: ArrayLike) -> "ScoredPhotos":
        """Return the photos for which the mask is true."""
        indices = np.flatnonzero(mask).tolist()
        return self._replace(
            photos=[self.photos[index] for index in indices],
            bursts=[self.bursts[index] for index in indices],
        )

    def labels_among(self, names: Sequence[str]) -> NDArray[np.int64]:
        """Return the index of each photo's class in `names`, or -1 if it is not among them."""
        labels = {name: label for label, name in enumerate(names)}
        return np.array([labels.get(photo.class_name, -1) for photo in self.photos], np.int64)


class Judgement(NamedTuple):
    """A model's answers for some photos."""

    answers: list[Answer]
    is_in_top: Mask  # whether the true class is among the `TOP` highest logits


class ModelOutputs(NamedTuple):
    """A model's outputs for photos that it has not learned, with one row for each."""

    scored: ScoredPhotos
    logits: Rows  # of the classes that it answers
    novelty: Floats | None = None
    # Under a model without the photo's class. It is NaN for a photo that was not tried.
    novelty_if_unlearned: Floats | None = None
    novelty_if_disturbed: Floats | None = None  # of some photos, in other light
    views: Sequence[int] = ()  # the number of photos behind each row, if that is not always 1
    is_doubtful: Mask | bool = False  # whether the photo has had a second opinion

    def by_item(self) -> "ModelOutputs":
        """Return one row for each item: the mean over its views, under its first photo."""
        items = views_of_items(self.scored.photos)
        if len(items) == len(self.scored.photos):
            return self

        def mean_logits(indices: Integers) -> Floats:
            counts = np.array([len(items[index]) for index in indices])
            logits = self.logits[np.concatenate([items[index] for index in indices])]
            return np.add.reduceat(logits, counts.cumsum() - counts) / counts[:, None]

        is_first_view = np.zeros(len(self.scored.photos), bool)
        is_first_view[[views[0] for views in items]] = True
        novelty = None
        if self.novelty is not None:
            novelty = np.array([self.novelty[views].mean() for views in items])
        return ModelOutputs(
            scored=self.scored.where(is_first_view),
            logits=ComputedRows(len(items), mean_logits),
            novelty=novelty,
            views=[len(views) for views in items],
        )

    def accuracy(self, names: Sequence[str]) -> float:
        """Return the top-1 accuracy in percent. `names` are the classes of the logits."""
        return 100 * fmean(answer.is_right for answer in self.judge(names).answers)

    def judge(
        self, names: Sequence[str], temperature: float = 1, most_novelty: float = np.inf
    ) -> Judgement:
        """Return the answer for each row. One whose novelty exceeds `most_novelty` is unknown."""
        truths = self.scored.labels_among(names)
        labels = np.empty_like(truths)
        scores = np.empty(len(truths))
        is_in_top = np.empty(len(truths), bool)
        for rows in in_chunks(len(truths)):
            logits = self.logits[rows]
            labels[rows] = logits.argmax(1)
            odds = np.exp((logits - logits.max(1, keepdims=True)) / temperature)
            scores[rows] = 1 / odds.sum(1, dtype=float)
            is_in_top[rows] = _ranks(logits, truths[rows]) < TOP

        views = self.views or [1] * len(scores)
        if self.novelty is None:
            is_unknown = np.zeros(len(scores), bool)
        else:
            is_unknown = self.novelty > most_novelty
        answers = [
            Answer(
                file=photo.file,
                truth=photo.class_name,
                answer=names[labels[row]],
                score=round(float(scores[row]), SCORE_DIGITS),
                burst=self.scored.bursts[row],
                digest=photo.digest,
                is_unknown=bool(is_unknown[row]),
                views=views[row],
            )
            for row, photo in enumerate(self.scored.photos)
        ]
        return Judgement(answers, is_in_top)


def _ranks(logits: Floats, labels: Integers) -> Integers:
    """Return how many classes come before each row's label. Of equals, the earlier one does."""
    of_label = logits[np.arange(len(labels)), labels][:, None]
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    return np.count_nonzero((logits > of_label) | (is_earlier & (logits == of_label)), axis=1)


class PhotoSets(NamedTuple):
    """All the photos that a run's models are scored or calibrated on."""

    validation: ScoredPhotos
    test: ScoredPhotos
    for_threshold: ScoredPhotos
    unlearned: Sequence[str]  # the threshold photos' classes that no task will bring

    def of_classes(self, names: Sequence[str]) -> "PhotoSets":
        """Return the photos for a model of these classes. Those of `unlearned` ones stay too."""
        return PhotoSets(
            validation=self.validation.of_classes(names),
            test=self.test.of_classes(names),
            for_threshold=self.for_threshold.of_classes([*names, *self.unlearned]),
            unlearned=self.unlearned,
        )


def photo_sets(inputs: Inputs, validation: Sequence[Photo], cache: RunCache) -> PhotoSets:
    """Find the bursts in each set. The cache has those of the classes that have not changed."""
    # Writes go to the first mapping, so the cache keeps only the entries that are still in use.
    bursts_in_use: BurstCache = {}
    cached_bursts = json.loads(cache.get("bursts", "") or "{}")
    known_bursts = ChainMap(bursts_in_use, cached_bursts)
    store = open_store(framing_of(inputs.settings))

    def with_bursts(photos: Sequence[Photo], rows: Mapping[str, int]) -> ScoredPhotos:
        present = [photo for photo in photos if photo.file in rows]
        bursts = stored_bursts(present, store, rows, known_bursts)
        numbers_of_present = iter(bursts.numbers)
        # A photo whose pixels are gone is a burst by itself, under a negative number.
        numbers = [
            next(numbers_of_present) if photo.file in rows else -1 - index
            for index, photo in enumerate(photos)
        ]
        return ScoredPhotos(photos, rows, numbers, bursts.hand_held)

    scored_validation = with_bursts(validation, inputs.rows)
    test = with_bursts([], {})
    if inputs.test:
        test = with_bursts(inputs.test.photos, inputs.test.rows)
    for_threshold = with_bursts([], {})
    if held_out := inputs.threshold_photos:
        unseen = [photo for photo in held_out.photos if photo.file not in held_out.seen]
        for_threshold = with_bursts(unseen, held_out.rows)
    cache.put("bursts", "", json.dumps(bursts_in_use).encode())

    threshold_classes = {photo.class_name for photo in for_threshold.photos}
    unlearned = sorted(threshold_classes - set(inputs.catalog.classes))
    return PhotoSets(scored_validation, test, for_threshold, unlearned)
