"""Runs an exported model over labelled photos, and compares its answers with their labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from recil.data.bursts import find_bursts
from recil.data.disturbances import Pixels
from recil.data.near_duplicates import thumbnails_of
from recil.data.photo import Photo, by_class, views_of_items
from recil.data.pixel_store import pixels_digest
from recil.data.series import MAX_WHITENED_SERIES_DISTANCE, with_series
from recil.data.source import Source
from recil.host import in_parallel, usable_cores
from recil.inference.predictor import ModelPredictor
from recil.logs import reporting_progress
from recil.models.onnx_runner import Model, ModelOutput
from recil.runs.answers import Answer


class ImageResult(NamedTuple):
    """A model's outputs for one photo. Only a thumbnail of the pixels is kept, to save memory."""

    photo: Photo
    verdict: ModelOutput
    thumbnail: Pixels
    used_bits: int  # as in `Decoded`


class ScoredAnswer(NamedTuple):
    """The answer for a photo, or for all the views of an item.

    Attributes:
        answer: The photo's `file`, its `truth`, and the model's `answer` with its `score`.
        rank: The place of the true class among the model's guesses, from 1. It is None if the
            model has not learned that class.
        novelty: The novelty score, if the model has one.
        is_unsure: Whether the score is below the model's own threshold.
        views: The answer for each view by itself, if there are several.
    """

    answer: Answer
    rank: int | None
    novelty: float | None
    is_unsure: bool
    views: Sequence["ScoredAnswer"] = ()


def run_inference(
    model: Model, source: Source, photos: Sequence[Photo]
) -> tuple[list[ImageResult], dict[str, str]]:
    """Return each readable photo's result, class by class, and why each other file is unreadable.

    Each core takes one photo at a time, so `model` should use a single thread.
    """
    predictor = ModelPredictor(lambda: model)
    faults: dict[str, str] = {}

    def classify(photo: Photo) -> ImageResult | None:
        prediction, decoded, verdict = predictor.look(partial(source.load, photo.file), photo.file)
        if decoded is None or verdict is None:
            faults[photo.file] = str(prediction.fault)
            return None
        pixels = np.asarray(decoded.square)
        digest = pixels_digest(pixels.tobytes()).hex()
        taken_s = None if math.isnan(decoded.taken_s) else decoded.taken_s
        return ImageResult(
            photo=replace(photo, digest=digest, taken_s=taken_s),
            verdict=verdict,
            thumbnail=thumbnails_of([pixels])[0],
            used_bits=decoded.used_bits,
        )

    class_by_class = [photo for members in by_class(photos).values() for photo in members]
    results = []
    with reporting_progress("Scoring photos", len(photos)) as progress:
        for result in in_parallel(classify, class_by_class, usable_cores()):
            if result is not None:
                results.append(result)
            progress.advance(1)
    return results, faults


def score_photos(model: Model, results: Sequence[ImageResult]) -> list[ScoredAnswer]:
    """Return one answer for each item. A photo that belongs to no item is one by itself."""
    photos = [result.photo for result in results]
    verdicts = [result.verdict for result in results]
    bursts = _burst_numbers(model, results)

    items = []
    for views in views_of_items(photos):
        first = views[0]
        joined = model.together([verdicts[view] for view in views])
        item = _score(model, photos[first], joined, bursts[first], view_count=len(views))
        if len(views) > 1:
            singly = [_score(model, photos[view], verdicts[view], bursts[view]) for view in views]
            item = item._replace(views=singly)
        items.append(item)
    return items


def _burst_numbers(model: Model, results: Sequence[ImageResult]) -> Sequence[int]:
    """Return the number of each photo's group of near-duplicates."""
    photos = [result.photo for result in results]
    thumbnails = {result.photo: result.thumbnail for result in results}

    def stack_thumbnails(members: Sequence[Photo]) -> Pixels:
        return np.stack([thumbnails[photo] for photo in members])

    bursts = find_bursts(photos, stack_thumbnails)
    if results and model.threshold is not None:  # only such a model has whitened features
        features = np.stack([result.verdict.features for result in results])
        bursts = with_series(bursts, photos, features, MAX_WHITENED_SERIES_DISTANCE)
    return bursts.numbers


def _score(
    model: Model, photo: Photo, verdict: ModelOutput, burst: int, view_count: int = 1
) -> ScoredAnswer:
    ranking = [model.classes[label] for label in np.argsort(-verdict.scores, kind="stable")]
    answer = Answer(
        file=photo.file,
        truth=photo.class_name,
        answer=ranking[0],
        score=float(verdict.scores.max()),
        burst=burst,
        digest=photo.digest,
        is_unknown=verdict.is_unknown,
        views=view_count,
    )
    rank = 1 + ranking.index(photo.class_name) if photo.class_name in ranking else None
    return ScoredAnswer(answer, rank, verdict.novelty, verdict.is_unsure)
