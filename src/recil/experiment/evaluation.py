"""Measures accuracy, in percent, on the validation images of all classes learned so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recil import metric
from recil.experiment.calibration import fit_temperature
from recil.learning.method import Method
from recil.models.backbone import Classifier
from recil.models.heads import NearestMeanHead
from recil.runs.accuracy import Accuracy
from recil.runs.answers import accuracy_of_hits
from recil.training.loader import ImageLoader

_ALL = slice(None)


class Evaluation(NamedTuple):
    metrics: dict[str, float]  # the `accuracy/` metrics, with their evidence
    by_task: list[float | None]  # accuracy on the classes that each task introduced
    temperature: float  # divides the deployed model's logits, to calibrate their softmax
    logits: Tensor  # of the answered labels


@torch.no_grad()
def evaluate(
    method: Method,
    labels_by_task: Sequence[range],
    train: ImageLoader,
    val: ImageLoader,
    bursts: NDArray[np.int64],
    kept: dict[range, Tensor] | None = None,
    answered: Sequence[int] | None = None,
    has_grown: bool = True,
) -> Evaluation:
    """Return the method's validation accuracies after the last task of `labels_by_task`.

    The "new" classes are those that this task introduced, even in a joint update. An accuracy is
    omitted if one of its classes has no validation image. `bursts` has each image's burst number.
    `kept` is passed to `logits_and_features`. `answered` are the labels that are not retired.
    Other models, such as a teacher, are scored only if the method `has_grown` them in this task.
    """
    new_labels = labels_by_task[-1]
    ids = val.ids_of(range(new_labels.stop))
    labels, contexts = val.image_set.labels[ids.numpy()], val.image_set.contexts[ids.numpy()]

    bursts, live = bursts[ids.numpy()], np.array(answered or range(new_labels.stop))

    def accuracy_of(scores: Tensor, chosen: NDArray[np.bool_] | slice = _ALL) -> Accuracy:
        hits = live[scores.cpu()[:, live].argmax(1).numpy()] == labels
        return accuracy_of_hits(hits[chosen].tolist(), bursts[chosen])

    logits, pooled = logits_and_features(method, labels_by_task, val, kept)

    def accuracy_on(classes: range) -> Accuracy | None:
        wanted = np.intersect1d(classes, live)
        is_covered = len(wanted) and np.isin(wanted, labels).all()
        return accuracy_of(logits, np.isin(labels, classes)) if is_covered else None

    accuracies = {
        metric.ACCURACY_TOP1: accuracy_on(range(new_labels.stop)),
        metric.ACCURACY_OLD: accuracy_on(range(new_labels.start)),
        metric.ACCURACY_NEW: accuracy_on(new_labels),
    }
    if accuracies[metric.ACCURACY_TOP1] is None:
        accuracies[metric.ACCURACY_PARTIAL] = accuracy_of(logits)
    else:
        for context in sorted(set(contexts) - {""}):
            accuracies[metric.ACCURACY_CONTEXT + context] = accuracy_of(logits, contexts == context)
        if method.exemplars:
            means = NearestMeanHead(pooled.shape[1], len(method.exemplars))
            means.fit(train.pooled_by_class(method.network.backbone, method.exemplars))
            accuracies[metric.ACCURACY_NME] = accuracy_of(means(pooled))
        for name, other in method.also_evaluated().items() if has_grown else ():
            accuracies[f"accuracy/{name}"] = accuracy_of(_outputs(other, val, ids)[0])
    metrics: dict[str, float] = {}
    for key, accuracy in accuracies.items():
        metrics |= accuracy.as_metrics(key) if accuracy else {}
    return Evaluation(
        metrics,
        [one.accuracy if one else None for one in map(accuracy_on, labels_by_task)],
        fit_temperature(logits.cpu()[:, live].double().numpy(), np.searchsorted(live, labels)),
        logits.cpu()[:, live],
    )


@torch.no_grad()
def logits_and_features(
    method: Method,
    labels_by_task: Sequence[range],
    images: ImageLoader,
    kept: dict[range, Tensor] | None,
) -> tuple[Tensor, Tensor]:
    """Return the logits and the backbone's features of the images of all classes so far.

    `kept` caches the features between calls, for a method that does not train its backbone.
    """
    method.eval()
    network = method.network
    if kept is None or method.trains_backbone or not network.is_plain:
        return _outputs(network, images, images.ids_of(range(labels_by_task[-1].stop)))
    pooled = _cached_features(network, labels_by_task, images, kept)
    return network.head(pooled), pooled


def _outputs(network: Classifier, val: ImageLoader, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits that the exported model will give, and the backbone's features."""
    pooled = val.pooled(network.backbone, ids)
    if network.is_plain:
        return network.head(pooled), pooled
    network.eval()
    return val.apply(lambda images: network(images).logits, ids), pooled


def _cached_features(
    network: Classifier,
    labels_by_task: Sequence[range],
    val: ImageLoader,
    cache: dict[range, Tensor],
) -> Tensor:
    for labels in labels_by_task:
        if labels not in cache and len(ids := val.ids_of(labels)):
            cache[labels] = val.pooled(network.backbone, ids)
    return torch.cat([cache[labels] for labels in labels_by_task if labels in cache])
