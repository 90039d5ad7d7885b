"""Runs a model over labelled photos, and keeps only a thumbnail of each in memory."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil.data.bursts import find_bursts
from recil.data.decoding import Decoded, Framing
from recil.data.likeness import thumbnails_of
from recil.data.photo import Photo, by_class
from recil.data.pixel_store import pixels_digest
from recil.data.source import Source
from recil.models.onnx_runner import Model
from recil.runs.answers import Answer
from recil.support.errors import reason_for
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
    """Return the result for each readable photo, and why each other file cannot be decoded.

    Each core takes one photo at a time, so `model` should use a single thread.
    """
    labels = {name: label for label, name in enumerate(model.classes)}
    framing = Framing.described_by(model.preprocessing)
    scored: list[Scored] = []
    faults = {}

    def look_at(photo: Photo) -> tuple[Scored, float] | None:
        try:
            decoded = source.load(photo.file, framing)
        except Exception as error:  # each decoder and archive format raises its own type
            faults[photo.file] = reason_for(error)
            return None
        return _scored(model, photo, decoded, labels.get(photo.class_name)), decoded.taken_s

    members = by_class(photos).values()
    results = in_parallel(look_at, chain.from_iterable(members), usable_cores())
    with reporting_progress("Scoring photos", len(photos)) as progress:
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


def _scored(model: Model, photo: Photo, decoded: Decoded, label: int | None) -> Scored:
    pixels = np.asarray(decoded.square)
    scores, novelty, _, _ = model.judge(pixels)
    ranked = np.argsort(-scores, kind="stable")
    best, digest = model.classes[ranked[0]], pixels_digest(pixels.tobytes()).hex()
    answer = Answer(photo.file, photo.class_name, best, float(scores[ranked[0]]), 0, digest)
    rank = None if label is None else 1 + int(np.flatnonzero(ranked == label)[0])
    return Scored(answer, rank, novelty, thumbnails_of([pixels])[0], decoded.used_bits)
