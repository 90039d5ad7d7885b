"""The validation, test and threshold photos of a run, and what a model has made of them."""

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from recil.data.bursts import KnownBursts, number_bursts
from recil.data.framing import framing_of
from recil.data.held_out import HeldOut
from recil.data.photo import Photo, views_of_items
from recil.data.pixel_store import open_store
from recil.experiment.inputs import Inputs
from recil.models.discriminant import Floats
from recil.runs.answers import Answer
from recil.runs.cache import RunCache

_SCORE_DIGITS = 4


class ScoredPhotos(NamedTuple):
    photos: Sequence[Photo]
    rows: Mapping[str, int]  # in the pixel store, by file
    bursts: Sequence[int]

    def of_classes(self, names: Sequence[str]) -> "ScoredPhotos":
        wanted = set(names)
        return self.where([photo.class_name in wanted for photo in self.photos])

    def where(self, is_kept: ArrayLike) -> "ScoredPhotos":
        kept = np.flatnonzero(is_kept).tolist()
        photos, bursts = [self.photos[at] for at in kept], [self.bursts[at] for at in kept]
        return ScoredPhotos(photos, self.rows, bursts)

    def labels_among(self, names: Sequence[str]) -> NDArray[np.int64]:
        places = {name: place for place, name in enumerate(names)}
        return np.array([places[photo.class_name] for photo in self.photos], np.int64)


class ModelOutputs(NamedTuple):
    """A model's outputs for photos that it has not learned, with one row for each."""

    scored: ScoredPhotos
    logits: Floats  # of the classes that it answers
    novelty: Floats | None = None
    novelty_if_unlearned: Floats | None = None  # under a model without the photo's class
    novelty_if_disturbed: Floats | None = None  # of some photos, in other light, frames and angles

    def by_item(self) -> "ModelOutputs":
        """Return one row for all the views of an item, under its first photo."""
        items, scored = views_of_items(self.scored.photos), self.scored
        if len(items) == len(scored.photos):
            return self
        firsts = scored.where(np.isin(np.arange(len(scored.photos)), [views[0] for views in items]))
        return ModelOutputs(firsts, np.stack([self.logits[views].mean(0) for views in items]))

    def accuracy(self, names: Sequence[str]) -> float:
        return 100 * float(np.mean(self.logits.argmax(1) == self.scored.labels_among(names)))

    def answers(self, names: Sequence[str], temperature: float = 1) -> list[Answer]:
        scores = softmax(self.logits.astype(float) / temperature, 1).max(1).round(_SCORE_DIGITS)
        columns = self.logits.argmax(1).tolist(), scores.tolist(), self.scored.bursts
        return [
            Answer(photo.file, photo.class_name, names[best], score, burst, photo.digest)
            for photo, best, score, burst in zip(self.scored.photos, *columns, strict=True)
        ]


class PhotoSets(NamedTuple):
    validation: ScoredPhotos
    test: ScoredPhotos
    for_threshold: ScoredPhotos

    def of_classes(self, names: Sequence[str]) -> "PhotoSets":
        return PhotoSets(*(one.of_classes(names) for one in self))


def photo_sets(inputs: Inputs, validation: Sequence[Photo], cache: RunCache) -> PhotoSets:
    """Find the bursts in each set. The cache has those of the classes that have not changed."""
    used: KnownBursts = {}
    known = ChainMap(used, json.loads(cache.get("bursts", "") or "{}"))
    store = open_store(framing_of(inputs.settings))

    def scored(photos: Sequence[Photo], rows: Mapping[str, int]) -> ScoredPhotos:
        here = [photo for photo in photos if photo.file in rows]
        bursts = iter(number_bursts(here, store, [rows[one.file] for one in here], known))
        numbers = [next(bursts) if one.file in rows else -1 - at for at, one in enumerate(photos)]
        return ScoredPhotos(photos, rows, numbers)

    def held_out(folder: HeldOut | None) -> ScoredPhotos:
        return scored(folder.photos, folder.rows) if folder else scored([], {})

    others = map(held_out, (inputs.test, inputs.threshold_photos))
    sets = PhotoSets(scored(validation, inputs.rows), *others)
    cache.put("bursts", "", json.dumps(used).encode())
    return sets
