"""Exemplars are the few images of each old class that a method may train on again."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.models.backbone import Backbone

# As in the RECIL authors' later work (RECLUSE).
_CLUSTERED_DIMENSIONS = 32
_KMEANS_STARTS = 3
_MOST_KMEANS_ITERATIONS = 30


def herd(pooled: Tensor, quota: int) -> Tensor:
    """Return the indices of up to `quota` rows of `pooled` to keep as exemplars, best first.

    Each pick brings the mean of the picks so far closest to the class's mean. This is iCaRL's
    herding (Rebuffi et al. 2017, algorithm 4), on normalised features.
    """
    features = F.normalize(pooled.cpu().double())
    mean = features.mean(0)

    # `target` is the row that would make the picks' mean exact. The nearest row v, with the least
    # ‖target − v‖², is the row with the greatest v·target − ‖v‖²/2.
    target = mean.clone()
    penalties = features.square().sum(1) / 2
    picks = []
    for _ in range(min(quota, len(features))):
        pick = int((features @ target - penalties).argmax())
        picks.append(pick)
        penalties[pick] = torch.inf  # no row is picked twice
        target += mean - features[pick]
    return torch.tensor(picks, dtype=torch.int64)


def herding_flops(image_counts: Sequence[int], quota: int, width: int) -> int:
    """Return the FLOPs of herding: one matrix-vector product for each pick."""
    return sum(2 * count * width * min(count, quota) for count in image_counts)


def pick_at_random(pooled: Tensor, quota: int) -> Tensor:
    """Return the indices of up to `quota` random rows."""
    return torch.randperm(len(pooled))[:quota]


def pick_from_clusters(pooled: Tensor, quota: int) -> Tensor:
    """Return the index of the row nearest to each of `quota` k-means centres.

    The largest cluster comes first, so that a shrinking quota drops the rarest views.
    """
    from sklearn.cluster import KMeans  # it takes a second to import

    centred = pooled.cpu().double() - pooled.cpu().double().mean(0)
    _, _, axes = torch.linalg.svd(centred, full_matrices=False)
    points = centred @ axes[:_CLUSTERED_DIMENSIONS].T

    cluster_count = min(quota, len(points))
    kmeans = KMeans(
        cluster_count,
        n_init=_KMEANS_STARTS,
        max_iter=_MOST_KMEANS_ITERATIONS,
        random_state=int(torch.randint(2**31, ())),
    )
    with warnings.catch_warnings(action="ignore"):  # copies of a photo leave a cluster empty
        clusters = torch.from_numpy(kmeans.fit_predict(points.numpy()))
    sizes = clusters.bincount(minlength=cluster_count)
    distances = torch.cdist(torch.from_numpy(kmeans.cluster_centers_), points)

    picks = []
    for cluster in sizes.argsort(descending=True, stable=True):
        pick = int(distances[cluster].argmin())
        picks.append(pick)
        distances[:, pick] = torch.inf  # no row is picked twice
    return torch.tensor(picks, dtype=torch.int64)


def clustering_flops(image_counts: Sequence[int], quota: int, width: int) -> int:
    """Return the FLOPs of the projection, and of k-means at its most iterations."""
    iterations = _KMEANS_STARTS * _MOST_KMEANS_ITERATIONS
    distances = sum(count * (width + iterations * min(count, quota)) for count in image_counts)
    return 2 * _CLUSTERED_DIMENSIONS * distances


@dataclass(frozen=True)
class Selection:
    """A way to choose a class's exemplars from its features.

    Args:
        name: The step's name in the progress bar.
        pick: Takes the features and the quota, and returns indices, best first.
        flops: Takes the classes' image counts, the quota and the features' width.
        backbone: Returns the network whose features decide. If None, the method's own do.
    """

    name: str = "herding"
    pick: Callable[[Tensor, int], Tensor] = herd
    flops: Callable[[Sequence[int], int, int], int] = herding_flops
    backbone: Callable[[], Backbone] | None = None


@dataclass(frozen=True)
class Budget:
    """How many exemplars to keep, per class or in total. If both are None, none are kept."""

    per_class: int | None = None
    total: int | None = None
    selection: Selection = Selection()

    def quota(self, classes: int) -> int:
        """Return the most exemplars that a class may keep when there are `classes` classes.

        What one class leaves unused does not go to another.
        """
        if self.total:
            return self.total // max(classes, 1)
        return self.per_class or 0


def kept_count(image_counts: Sequence[int], quota: int) -> int:
    """Return the total number of exemplars of classes that have `image_counts` images."""
    return sum(min(count, quota) for count in image_counts)
