"""Accuracy on the validation images of all classes so far, in percent."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from recil.learning.method import Method
from recil.training.feed import Feed


@torch.no_grad()
def evaluate(
    method: Method, labels_by_task: Sequence[range], train: Feed, val: Feed
) -> tuple[dict[str, float], list[float]]:
    """The `accuracy/` metrics, and the accuracy on each task's classes.

    Old and new go by the task that brought a class, at a joint update too.
    """
    new_labels = labels_by_task[-1]
    ids = val.ids_of(range(new_labels.stop))
    labels, contexts = val.image_set.labels[ids.numpy()], val.image_set.contexts[ids.numpy()]

    def hits_of(scores: Tensor) -> NDArray[np.bool_]:
        return scores.argmax(1).cpu().numpy() == labels

    method.eval()
    pooled = val.pooled(method.network.backbone, ids)
    hits = hits_of(method.network.head(pooled))
    subsets = {
        "top1": hits,
        "old": hits[labels < new_labels.start],
        "new": hits[labels >= new_labels.start],
    }
    for context in sorted(set(contexts) - {""}):
        subsets[f"context/{context}"] = hits[contexts == context]
    if method.exemplars:
        exemplars = train.pooled(method.network.backbone, torch.cat(method.exemplars))
        by_class = exemplars.split([len(ids) for ids in method.exemplars])
        subsets["nme"] = hits_of(nearest_mean_scores(pooled, by_class))

    metrics = {f"accuracy/{name}": _percent(hit) for name, hit in subsets.items() if len(hit)}
    return metrics, [_percent(hits[np.isin(labels, brought)]) for brought in labels_by_task]


def nearest_mean_scores(pooled: Tensor, exemplars_by_class: Sequence[Tensor]) -> Tensor:
    """The cosine to each class's mean unit feature. The greatest belongs to the nearest mean."""
    means = torch.stack([F.normalize(exemplars).mean(0) for exemplars in exemplars_by_class])
    return F.normalize(pooled) @ F.normalize(means).T


def _percent(hits: NDArray[np.bool_]) -> float:
    return 100 * int(hits.sum()) / len(hits)
