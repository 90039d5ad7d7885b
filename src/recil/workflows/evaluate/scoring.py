"""Runs a model over labelled photos, keeping only a few photos' pixels in memory at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recil.data.bursts import find_bursts
from recil.data.likeness import thumbnails_of
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import pixels_digest
from recil.data.sources import Source
from recil.models.onnx_runner import Model
from recil.runs.answers import Answer
from recil.support.errors import reason_for
from recil.support.progress import reporting_progress


class Scored(NamedTuple):
    answer: Answer
    rank: int | None  # of the true class, from 1; None if the model has not learned it


def score_photos(
    model: Model, source: Source, photos: Sequence[Photo]
) -> tuple[list[Scored], dict[str, str]]:
    """Return the result for each readable photo, and why each other file cannot be decoded."""
    labels = {name: label for label, name in enumerate(model.classes)}
    scored: list[Scored] = []
    faults = {}
    with reporting_progress("Scoring photos", len(photos)) as progress:
        for name, members in by_class(photos).items():
            own, thumbnails, taken_s = [], [], []
            for photo in members:
                progress.advance(1)
                try:
                    decoded = source.load(photo.file, model.size_px)
                except Exception as error:  # each decoder and archive format raises its own type
                    faults[photo.file] = reason_for(error)
                    continue
                pixels = np.asarray(decoded.square)
                own.append(_scored(model, photo, pixels, labels.get(name)))
                thumbnails.append(thumbnails_of([pixels])[0])
                taken_s.append(decoded.taken_s)
            if own:
                bursts = len(scored) + find_bursts(np.stack(thumbnails), np.array(taken_s))
                scored += [
                    one._replace(answer=one.answer._replace(burst=burst))
                    for one, burst in zip(own, bursts.tolist(), strict=True)
                ]
    return scored, faults


def _scored(model: Model, photo: Photo, pixels: np.ndarray, label: int | None) -> Scored:
    scores = model.scores(pixels)
    ranked = np.argsort(-scores, kind="stable")
    best, digest = model.classes[ranked[0]], pixels_digest(pixels.tobytes()).hex()
    answer = Answer(photo.file, photo.class_name, best, float(scores[ranked[0]]), 0, digest)
    return Scored(answer, None if label is None else 1 + int(np.flatnonzero(ranked == label)[0]))
