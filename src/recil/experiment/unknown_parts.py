"""Fits a task's novelty score and its threshold, with no photo of an unknown part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recil import metric
from recil.experiment.reader import Reader
from recil.experiment.scored_photos import ScoredPhotos
from recil.learning.discriminant import Discriminant
from recil.learning.method import Method
from recil.models.novelty import Novelty, output_and_depths
from recil.models.threshold import fit_threshold
from recil.training.loader import ImageLoader

_SHRINKAGE = 0.1
_PHOTOS_A_CLASS = 20
_FOLDS = 5


class Refusing(NamedTuple):
    novelty: Novelty
    metrics: dict[str, float]  # the `unknown/` metrics


class _Rows(NamedTuple):
    features: Tensor
    labels: Tensor


@torch.no_grad()
def fit_refusing(
    method: Method,
    reader: Reader,
    class_count: int,
    answered: Sequence[int],
    train: ImageLoader,
    scored: tuple[ScoredPhotos, ScoredPhotos | None, ScoredPhotos | None],
    refused_percent: float,
    is_one_session: bool,
) -> Refusing:
    """Fit the score to the `answered` labels, and its threshold to photos that were not trained on.

    `scored` are the validation, the threshold and the test photos. `is_one_session` says that the
    validation photos were shot with the training photos.
    """
    val, for_threshold, test = (_rows(method, reader, class_count, photos) for photos in scored)
    statistics = method.class_statistics() or _sampled(
        method, reader, answered, train, scored[0].loader
    )
    novelty = Novelty(*statistics.whitening(_SHRINKAGE))
    known = for_threshold or val
    assert known
    scores = _scores(novelty, known.features)
    threshold = fit_threshold(scores, refused_percent)
    left_out = _scores_if_left_out(novelty, answered, known) if len(answered) > 1 else None
    if is_one_session and not for_threshold:
        threshold = _with_room_for_another_day(threshold, scores, left_out)

    def percent_refused(scores: Tensor) -> float:
        return 100 * float((scores > threshold).double().mean())

    metrics = {
        metric.UNKNOWN_THRESHOLD: threshold,
        metric.UNKNOWN_KNOWN_REFUSED: percent_refused(scores),
    }
    if left_out is not None:
        metrics[metric.UNKNOWN_LOOKALIKES_REFUSED] = percent_refused(left_out)
    if test:
        metrics[metric.UNKNOWN_TEST_REFUSED] = percent_refused(_scores(novelty, test.features))
    return Refusing(novelty, metrics)


def _with_room_for_another_day(threshold: float, known: Tensor, left_out: Tensor | None) -> float:
    """Raise a threshold that was fitted on the training session, as it would refuse too many.

    It rises by two standard deviations, but still refuses a quarter of the look-alikes.
    docs/measurements.md has the trial.
    """
    raised = threshold + 2 * float(known.std(correction=0))
    return (
        raised if left_out is None else max(threshold, min(raised, float(left_out.quantile(0.75))))
    )


def _scores(novelty: Novelty, features: Tensor) -> Tensor:
    return novelty(novelty.whiten(features))


def _scores_if_left_out(novelty: Novelty, answered: Sequence[int], known: _Rows) -> Tensor:
    """Return each photo's score under a model without its class, as a look-alike unknown's."""
    scores = []
    for fold in range(min(_FOLDS, len(answered))):
        is_left_out = np.arange(len(answered)) % _FOLDS == fold
        others = novelty.of_classes(np.flatnonzero(~is_left_out).tolist())
        chosen = torch.isin(known.labels, torch.tensor(answered)[is_left_out])
        scores.append(_scores(others, known.features[chosen]))
    return torch.cat(scores)


def _rows(
    method: Method, reader: Reader, class_count: int, photos: ScoredPhotos | None
) -> _Rows | None:
    if photos is None or not len(ids := photos.ids(class_count)):
        return None
    if method.class_statistics():
        features = reader.read(photos.loader, ids).pooled
    else:
        features = _depths(reader, photos.loader, ids)
    return _Rows(features.cpu(), photos.loader.labels(ids).cpu())


def _depths(reader: Reader, loader: ImageLoader, ids: Tensor) -> Tensor:
    depths = reader.read(loader, ids).depths
    assert depths is not None
    return depths


def _sampled(
    method: Method, reader: Reader, answered: Sequence[int], train: ImageLoader, val: ImageLoader
) -> Discriminant:
    """Return the statistics of a few photos of each class.

    They are its exemplars, or else some of its training photos, or else its validation photos.
    """
    parts = output_and_depths(method.network, val.images(torch.arange(1)))[1]
    statistics = Discriminant([part.shape[1] for part in parts]).to(train.device)
    statistics.add_classes(len(answered))
    for place, label in enumerate(answered):
        own = range(label, label + 1)
        loader, ids = (
            train,
            method.exemplars[label] if method.exemplars else train.present_ids_of(own),
        )
        if not len(ids):
            loader, ids = val, val.ids_of(own)
        spaced = np.unique(np.linspace(0, len(ids) - 1, _PHOTOS_A_CLASS).round().astype(int))
        statistics.add(place, _depths(reader, loader, ids[spaced]))
    return statistics
