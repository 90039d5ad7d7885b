"""Classifies files and folders of photos."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from recil.config.commands import PredictSettings
from recil.data.decoding import Framing
from recil.data.framing import bit_depth_warnings
from recil.data.layout import as_text
from recil.data.source_lookup import find_photos
from recil.host import in_parallel, usable_cores
from recil.inference.deployed import Deployment, find_model
from recil.inference.frames import frame_shape, warn_of_unusual_frame_shapes
from recil.inference.predictor import ModelPredictor, Prediction, PredictionDetails, decode_file
from recil.inference.review import DoubtfulPhoto, check_review_folder, copy_for_review
from recil.logs import log

# A program may call `recil.predict` once for each photo, and opening a model is slow.
_cached_deployment = lru_cache(maxsize=4)(Deployment)


def predict_with(
    name: str | Path, images: Sequence[str | Path], settings: PredictSettings
) -> list[Prediction]:
    """Classify photos with an .onnx file, or with the deployed model of the named run."""
    paths = find_photos(images)
    workers = max(1, min(usable_cores() // settings.threads, len(paths)))
    deployment = _cached_deployment(find_model(name), settings.threads, settings.runtime, workers)
    model = deployment.model()  # one for all photos, whatever is deployed meanwhile
    if settings.review:
        check_review_folder(settings.review, deployment.run)
    predictor = ModelPredictor(lambda: model, settings.top, settings.min_score)
    has_limit = bool(settings.min_score or model.max_error)

    predictions = []
    used_bits = set()
    unknown_shapes = []
    doubtful_photos = []
    for files, look in _classify(predictor, paths, workers, settings.together):
        prediction, decoded, verdict = look
        predictions.append(prediction)
        if decoded is None or verdict is None:  # the photo is unreadable
            continue
        used_bits.add(decoded.used_bits)
        if prediction.is_unknown:
            unknown_shapes.append(frame_shape(np.asarray(decoded.square)))
        if settings.review and prediction.needs_review(has_limit):
            nearest = prediction.top[0].name
            doubtful_photos += [DoubtfulPhoto(path, nearest, verdict.features) for path in files]

    if deployment.run:
        warn_of_unusual_frame_shapes(deployment.run, unknown_shapes)
    learned_bit_depth = Framing.from_metadata(model.preprocessing).bit_depth
    for warning in bit_depth_warnings(used_bits, learned_bit_depth):
        log.warning(warning)
    if settings.review:
        copy_for_review(doubtful_photos, settings.review)
    return predictions


def _classify(
    predictor: ModelPredictor, paths: Sequence[Path], workers: int, together: bool
) -> Iterator[tuple[Sequence[Path], PredictionDetails]]:
    """Yield each result with the files that it is for: one, or all if they are `together`."""

    def classify_file(path: Path) -> PredictionDetails:
        return predictor.look(partial(decode_file, path), as_text(str(path)))

    looks = in_parallel(classify_file, paths, workers)
    if together:
        yield paths, predictor.joined(list(looks))
    else:
        for path, look in zip(paths, looks, strict=True):
            yield [path], look
