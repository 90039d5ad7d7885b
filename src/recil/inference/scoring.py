"""Runs a model over labelled photos, and keeps only a thumbnail and the features of each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from recil.data.bursts import find_bursts
from recil.data.disturbances import Pixels
from recil.data.likeness import thumbnails_of
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.pixel_store import pixels_digest
from recil.data.series import WIDEST_SERIES_IF_WHITENED, with_series
from recil.data.source import Source
from recil.host import in_parallel, usable_cores
from recil.inference.predictor import ModelPredictor
from recil.logs import reporting_progress
from recil.models.onnx_runner import Model, Verdict
from recil.runs.answers import Answer


class Seen(NamedTuple):
    """One photo, with what is kept of it."""

    photo: Photo
    verdict: Verdict
    thumbnail: Pixels
    used_bits: int  # as in `Decoded`


class Scored(NamedTuple):
    """The answer for a photo, or for all the views of an item."""

    answer: Answer
    rank: int | None  # of the true class, from 1; None if the model has not learned it
    novelty: float | None
    is_unsure: bool
    views: Sequence["Scored"] = ()  # each by itself, if there are several


def run_inference(
    model: Model, source: Source, photos: Sequence[Photo]
) -> tuple[list[Seen], dict[str, str]]:
    """Return each readable photo, class by class, and why each other file cannot be decoded.

    Each core takes one photo at a time, so `model` should use a single thread.
    """
    predictor, faults = ModelPredictor(lambda: model), dict[str, str]()

    def look_at(photo: Photo) -> Seen | None:
        prediction, decoded, verdict = predictor.look(partial(source.load, photo.file), photo.file)
        if not (decoded and verdict):
            faults[photo.file] = str(prediction.fault)
            return None
        pixels, taken_s = (
            np.asarray(decoded.square),
            None if math.isnan(decoded.taken_s) else decoded.taken_s,
        )
        photo = replace(photo, digest=pixels_digest(pixels.tobytes()).hex(), taken_s=taken_s)
        return Seen(photo, verdict, thumbnails_of([pixels])[0], decoded.used_bits)

    seen, in_order = [], [photo for own in by_class(photos).values() for photo in own]
    with reporting_progress("Scoring photos", len(photos)) as progress:
        for one in in_parallel(look_at, in_order, usable_cores()):
            seen += [one] if one else []
            progress.advance(1)
    return seen, faults


def score_photos(model: Model, seen: Sequence[Seen]) -> list[Scored]:
    photos, thumbnails = [one.photo for one in seen], {one.photo: one.thumbnail for one in seen}
    bursts = find_bursts(photos, lambda own: np.stack([thumbnails[one] for one in own]))
    if seen and model.threshold is not None:  # only such a model has whitened features
        features = np.stack([one.verdict.features for one in seen])
        bursts = with_series(bursts, photos, features, WIDEST_SERIES_IF_WHITENED)

    def scored(at: int, verdict: Verdict, views: int = 1) -> Scored:
        photo, ranked = (
            photos[at],
            [model.classes[one] for one in np.argsort(-verdict.scores, kind="stable")],
        )
        score, name = float(verdict.scores.max()), photo.class_name
        answer = Answer(
            photo.file,
            name,
            ranked[0],
            score,
            bursts.numbers[at],
            photo.digest,
            verdict.is_unknown,
            views,
        )
        return Scored(
            answer,
            1 + ranked.index(name) if name in ranked else None,
            verdict.novelty,
            verdict.is_unsure,
        )

    return [
        scored(views[0], model.together([seen[at].verdict for at in views]), len(views))._replace(
            views=[scored(at, seen[at].verdict) for at in views if len(views) > 1]
        )
        for views in views_of_items(photos)
    ]
