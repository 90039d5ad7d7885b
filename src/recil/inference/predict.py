"""Classifies files and folders of photos."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from recil.config.commands import PredictSettings
from recil.data.decoding import Framing
from recil.data.framing import darker_than_learned
from recil.data.layout import as_text
from recil.data.sources import find_photos
from recil.host import in_parallel, usable_cores
from recil.inference.deployed import Deployment, find_model
from recil.inference.frames import frame_shape, warn_of_other_frames
from recil.inference.predictor import Look, ModelPredictor, Prediction, decode_file
from recil.inference.review import Doubted, check_review_folder, copy_for_review
from recil.logs import log

_deployment = lru_cache(4)(Deployment)  # a station may call `predict` for each photo


def predict_with(
    name: str | Path, images: Sequence[str | Path], settings: PredictSettings
) -> list[Prediction]:
    """Classify photos with an .onnx file, or with the deployed model of the named run."""
    paths = find_photos(images)
    workers = max(1, min(usable_cores() // settings.threads, len(paths)))
    deployment = _deployment(find_model(name), settings.threads, settings.runtime, workers)
    model = deployment.model()  # one for all photos, whatever is deployed meanwhile
    predictor = ModelPredictor(lambda: model, settings.top, settings.min_score)
    if settings.review:
        check_review_folder(settings.review, deployment.run)

    def look_at(path: Path) -> Look:
        return predictor.look(partial(decode_file, path), as_text(str(path)))

    looks, views = in_parallel(look_at, paths, workers), [[path] for path in paths]
    if settings.together:
        looks, views = iter([predictor.joined([*looks])]), [paths]
    predictions, doubted, used_bits, refused = [], [], set(), []
    for files, (one, decoded, verdict) in zip(views, looks, strict=True):
        predictions.append(one)
        if decoded and verdict:
            used_bits.add(decoded.used_bits)
            refused += [frame_shape(np.asarray(decoded.square))] if one.is_unknown else []
            if settings.review and one.needs_review(bool(settings.min_score or model.max_error)):
                doubted += [Doubted(path, one.top[0].name, verdict.features) for path in files]
    if deployment.run:
        warn_of_other_frames(deployment.run, refused)
    for warning in darker_than_learned(
        used_bits, Framing.described_by(model.preprocessing).bit_depth
    ):
        log.warning(warning)
    if settings.review:
        copy_for_review(doubted, settings.review)
    return predictions
