"""Measures accuracy, in percent, on the validation images of all classes learned so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recil import metric
from recil.experiment.calibration import fit_temperature
from recil.experiment.reader import Reader
from recil.learning.method import Method
from recil.models.extractor import Extractor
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
    reader: Reader | None = None,
    answered: Sequence[int] | None = None,
    has_grown: bool = True,
) -> Evaluation:
    """Return the method's validation accuracies after the last task of `labels_by_task`.

    The "new" classes are those that this task introduced, even in a joint update. An accuracy is
    omitted if one of its classes has no validation image. `bursts` has each image's burst number.
    `reader` runs the deployed model. `answered` are the labels that are not retired.
    Other models, such as a teacher, are scored only if the method `has_grown` them in this task.
    """
    new_labels = labels_by_task[-1]
    ids = val.ids_of(range(new_labels.stop))
    labels, contexts = val.image_set.labels[ids.numpy()], val.image_set.contexts[ids.numpy()]

    bursts, live = bursts[ids.numpy()], np.array(answered or range(new_labels.stop))

    def accuracy_of(scores: Tensor, chosen: NDArray[np.bool_] | slice = _ALL) -> Accuracy:
        hits = live[scores.cpu()[:, live].argmax(1).numpy()] == labels
        return accuracy_of_hits(hits[chosen].tolist(), bursts[chosen])

    reader = reader or Reader(Extractor(method.eval().network))
    logits, pooled, _ = reader.read(val, ids)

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
            of_exemplars = reader.read(train, method.exemplar_ids).pooled
            means.fit(of_exemplars.split([*map(len, method.exemplars)]))
            accuracies[metric.ACCURACY_NME] = accuracy_of(means(pooled))
        for name, other in method.also_evaluated().items() if has_grown else ():
            accuracies[f"accuracy/{name}"] = accuracy_of(
                Reader(Extractor(other)).read(val, ids).logits
            )
    metrics: dict[str, float] = {}
    for key, accuracy in accuracies.items():
        metrics |= accuracy.as_metrics(key) if accuracy else {}
    return Evaluation(
        metrics,
        [one.accuracy if one else None for one in map(accuracy_on, labels_by_task)],
        fit_temperature(logits.cpu()[:, live].double().numpy(), np.searchsorted(live, labels)),
        logits.cpu()[:, live],
    )
