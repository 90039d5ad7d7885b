"""Runs a model over labelled photos, and keeps only a thumbnail of each in memory."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.data.bursts import find_bursts
from recil.data.decoding import Decoded
from recil.data.likeness import thumbnails_of
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.pixel_store import pixels_digest
from recil.data.source import Source
from recil.models.onnx_runner import Model
from recil.runs.answers import Answer
from recil.runs.predictor import ModelPredictor, Prediction
from recil.support.host import usable_cores
from recil.support.parallel import in_parallel
from recil.support.progress import reporting_progress


class Scored(NamedTuple):
    answer: Answer
    rank: int | None  # of the true class, from 1; None if the model has not learned it
    novelty: float | None
    thumbnail: NDArray[np.uint8]
    used_bits: int = 0  # as in `Decoded`


def score_photos(
    model: Model, source: Source, photos: Sequence[Photo]
) -> tuple[list[Scored], dict[str, str]]:
    """Return the result for each readable photo or item, and why each other file cannot be decoded.

    Each core takes one photo at a time, so `model` should use a single thread.
    """
    predictor = ModelPredictor(lambda: model, top=len(model.classes))
    scored: list[Scored] = []
    faults: dict[str, str] = {}

    def look_at(views: list[Photo]) -> tuple[Scored, float] | None:
        looks = [predictor.look(partial(source.load, photo.file), photo.file) for photo in views]
        faults.update({one.file: one.fault for one, _, _ in looks if one.fault})
        readable = [(photo, one) for photo, one in zip(views, looks, strict=True) if one.decoded]
        if not readable:
            return None
        prediction, decoded, _ = predictor.joined([one for _, one in readable])
        assert decoded
        return _scored(readable[0][0], prediction, decoded), decoded.taken_s

    members = [
        [[own[at] for at in views] for views in views_of_items(own)]
        for own in by_class(photos).values()
    ]
    results = in_parallel(look_at, chain.from_iterable(members), usable_cores())
    with reporting_progress("Scoring photos", sum(map(len, members))) as progress:
        for count in map(len, members):
            if seen := list(filter(None, islice(results, count))):
                own, taken_s = zip(*seen, strict=True)
                thumbnails = np.stack([one.thumbnail for one in own])
                bursts = len(scored) + find_bursts(thumbnails, np.array(taken_s))
                scored += [
                    one._replace(answer=one.answer._replace(burst=burst))
                    for one, burst in zip(own, bursts.tolist(), strict=True)
                ]
            progress.advance(count)
    return scored, faults


def _scored(photo: Photo, prediction: Prediction, decoded: Decoded) -> Scored:
    pixels, ranked = np.asarray(decoded.square), [guess.name for guess in prediction.top]
    digest = pixels_digest(pixels.tobytes()).hex()
    answer = Answer(photo.file, photo.class_name, *prediction.top[0], 0, digest)
    rank = 1 + ranked.index(photo.class_name) if photo.class_name in ranked else None
    return Scored(answer, rank, prediction.novelty, thumbnails_of([pixels])[0], decoded.used_bits)
