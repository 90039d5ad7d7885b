"""Accuracy on the validation images of all classes so far, in percent."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recil.learning.method import Method
from recil.models.heads import NearestMeanHead
from recil.training.feed import Feed


@torch.no_grad()
def evaluate(
    method: Method,
    labels_by_task: Sequence[range],
    train: Feed,
    val: Feed,
    kept: dict[range, Tensor] | None = None,
) -> tuple[dict[str, float], list[float]]:
    """The `accuracy/` metrics, and the accuracy on each task's classes.

    Old and new go by the task that brought a class, at a joint update too. `kept` holds the
    features from one call to the next, for a method whose backbone never changes.
    """
    new_labels = labels_by_task[-1]
    ids = val.ids_of(range(new_labels.stop))
    labels, contexts = val.image_set.labels[ids.numpy()], val.image_set.contexts[ids.numpy()]

    def hits_of(scores: Tensor) -> NDArray[np.bool_]:
        return scores.argmax(1).cpu().numpy() == labels

    method.eval()
    if kept is None or method.trains_backbone:
        pooled = val.pooled(method.network.backbone, ids)
    else:
        for brought in labels_by_task:
            if brought not in kept:
                kept[brought] = val.pooled(method.network.backbone, val.ids_of(brought))
        pooled = torch.cat([kept[brought] for brought in labels_by_task])
    hits = hits_of(method.network.head(pooled))
    subsets = {
        "top1": hits,
        "old": hits[labels < new_labels.start],
        "new": hits[labels >= new_labels.start],
    }
    for context in sorted(set(contexts) - {""}):
        subsets[f"context/{context}"] = hits[contexts == context]
    if method.exemplars:
        means = NearestMeanHead(pooled.shape[1], len(method.exemplars))
        means.fit(train.pooled_by_class(method.network.backbone, method.exemplars))
        subsets["nme"] = hits_of(means(pooled))
    for name, other in method.also_evaluated().items():
        subsets[name] = hits_of(other.head(val.pooled(other.backbone, ids)))

    metrics = {f"accuracy/{name}": _percent(hit) for name, hit in subsets.items() if len(hit)}
    return metrics, [_percent(hits[np.isin(labels, brought)]) for brought in labels_by_task]


def _percent(hits: NDArray[np.bool_]) -> float:
    return 100 * int(hits.sum()) / len(hits)
