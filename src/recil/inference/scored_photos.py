"""The validation, test and threshold photos of a run, and what a model has made of them."""

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from recil.data.bursts import Bursts, KnownBursts, stored_bursts
from recil.data.framing import framing_of
from recil.data.inputs import Inputs
from recil.data.photo import Photo, views_of_items
from recil.data.pixel_store import open_store
from recil.data.series import WIDEST_SERIES_IF_WHITENED, with_series
from recil.models.discriminant import Floats
from recil.runs.answers import SCORE_DIGITS, Answer
from recil.runs.cache import RunCache


class ScoredPhotos(NamedTuple):
    photos: Sequence[Photo]
    rows: Mapping[str, int]  # in the pixel store, by file
    bursts: Sequence[int]
    hand_held: Sequence[str] = ()  # as in `Bursts`

    def with_series(
        self, features: Floats, widest: float = WIDEST_SERIES_IF_WHITENED
    ) -> "ScoredPhotos":
        known = Bursts([*self.bursts], [*self.hand_held])
        return self._replace(bursts=with_series(known, self.photos, features, widest).numbers)

    def of_classes(self, names: Sequence[str]) -> "ScoredPhotos":
        wanted = set(names)
        return self.where([photo.class_name in wanted for photo in self.photos])

    def where(self, is_kept: ArrayLike) -> "ScoredPhotos":
        kept = np.flatnonzero(is_kept).tolist()
        photos, bursts = [self.photos[at] for at in kept], [self.bursts[at] for at in kept]
        return self._replace(photos=photos, bursts=bursts)

    def labels_among(self, names: Sequence[str]) -> NDArray[np.int64]:
        """Return each photo's place among the `names`, or -1 if its class is not among them."""
        places = {name: place for place, name in enumerate(names)}
        return np.array([places.get(photo.class_name, -1) for photo in self.photos], np.int64)


class ModelOutputs(NamedTuple):
    """A model's outputs for photos that it has not learned, with one row for each."""

    scored: ScoredPhotos
    logits: Floats  # of the classes that it answers
    novelty: Floats | None = None
    novelty_if_unlearned: Floats | None = None  # under a model without the photo's class
    novelty_if_disturbed: Floats | None = None  # of some photos, in other light, frames and angles
    views: Sequence[int] = ()  # the number behind each row, if that is not always 1

    def by_item(self) -> "ModelOutputs":
        """Return one row for all the views of an item, under its first photo."""
        items, scored = views_of_items(self.scored.photos), self.scored
        if len(items) == len(scored.photos):
            return self
        firsts = scored.where(np.isin(np.arange(len(scored.photos)), [views[0] for views in items]))
        logits = np.stack([self.logits[views].mean(0) for views in items])
        joined = ModelOutputs(firsts, logits, views=[*map(len, items)])
        if self.novelty is None:
            return joined
        return joined._replace(novelty=np.array([self.novelty[views].mean() for views in items]))

    def accuracy(self, names: Sequence[str]) -> float:
        return 100 * float(np.mean(self.logits.argmax(1) == self.scored.labels_among(names)))

    def answers(
        self, names: Sequence[str], temperature: float = 1, most_novelty: float = np.inf
    ) -> list[Answer]:
        scores = softmax(self.logits.astype(float) / temperature, 1).max(1).round(SCORE_DIGITS)
        unknown = (
            np.zeros(len(scores), bool) if self.novelty is None else self.novelty > most_novelty
        )
        best, views = self.logits.argmax(1), self.views or [1] * len(scores)
        return [
            Answer(
                photo.file,
                photo.class_name,
                names[best[at]],
                float(scores[at]),
                self.scored.bursts[at],
                photo.digest,
                bool(unknown[at]),
                views[at],
            )
            for at, photo in enumerate(self.scored.photos)
        ]


class PhotoSets(NamedTuple):
    validation: ScoredPhotos
    test: ScoredPhotos
    for_threshold: ScoredPhotos
    unlearned: Sequence[str]  # the threshold photos' classes that no task will bring

    def of_classes(self, names: Sequence[str]) -> "PhotoSets":
        return PhotoSets(
            self.validation.of_classes(names),
            self.test.of_classes(names),
            self.for_threshold.of_classes([*names, *self.unlearned]),
            self.unlearned,
        )


def photo_sets(inputs: Inputs, validation: Sequence[Photo], cache: RunCache) -> PhotoSets:
    """Find the bursts in each set. The cache has those of the classes that have not changed."""
    used: KnownBursts = {}
    known = ChainMap(used, json.loads(cache.get("bursts", "") or "{}"))
    store = open_store(framing_of(inputs.settings))

    def scored(photos: Sequence[Photo], rows: Mapping[str, int]) -> ScoredPhotos:
        here = [photo for photo in photos if photo.file in rows]
        found = stored_bursts(here, store, rows, known)
        bursts = iter(found.numbers)
        numbers = [next(bursts) if one.file in rows else -1 - at for at, one in enumerate(photos)]
        return ScoredPhotos(photos, rows, numbers, found.hand_held)

    test, others = inputs.test, inputs.threshold_photos
    unseen = [one for one in others.photos if one.file not in others.seen] if others else []
    sets = PhotoSets(
        scored(validation, inputs.rows),
        scored(test.photos, test.rows) if test else scored([], {}),
        scored(unseen, others.rows if others else {}),
        sorted({photo.class_name for photo in unseen} - {*inputs.catalog.classes}),
    )
    cache.put("bursts", "", json.dumps(used).encode())
    return sets
