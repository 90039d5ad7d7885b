"""Imprinting initialises a head's weights from the classes' features, instead of at random.

A random head's first gradients are large and meaningless, and spoil pretrained features.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from recil.learning.plan import ClassFeatures, Data, FeatureStep
from recil.learning.task import Task
from recil.models.backbone import Backbone
from recil.models.heads import ProxyHead

_ITERATIONS = 20  # of k-means
# The logit of a feature of typical length that points exactly at a class's mean.
_LINEAR_SCALE = 10
_COSINE_SCALE = 20  # the same for a rebalanced head, whose cosines reach about a half
_SHRINKAGE = 5  # how many times its mean variance is added to the diagonal of a covariance


def imprinting_linear(
    backbone: Callable[[], Backbone], fit: Callable[[list[Tensor]], None]
) -> FeatureStep:
    """Return a step that calls `fit` with the features of each class that the task trains on."""

    def run(classes: list[ClassFeatures]) -> None:
        fit([pooled for _, pooled in classes])

    return FeatureStep("imprinting", backbone, run, data=Data.NEW_AND_EXEMPLARS)


def point_at_means(head: nn.Module, pooled_by_class: Sequence[Tensor]) -> None:
    """Set a linear head's last rows to the directions of the centred class means."""
    if len(pooled_by_class) < 2:  # a single mean is the centre, and has no direction
        return
    means = torch.stack([pooled.mean(0) for pooled in pooled_by_class])
    centre = means.mean(0)
    typical_length = (torch.cat(list(pooled_by_class)) - centre).norm(dim=1).mean()
    rows = _LINEAR_SCALE * F.normalize(means - centre) / typical_length.clamp(min=1e-6)
    head.get_parameter("weight")[-len(rows) :] = rows
    head.get_parameter("bias")[-len(rows) :] = -rows @ centre


def rebalance_linear(head: nn.Module, pooled_by_class: Sequence[Tensor]) -> None:
    """Fit a linear head that answers by a feature's direction alone.

    Training makes the exemplars' features up to twice as long as those of unseen photos. A head
    that heeds their length expects too much of the old classes, and answers with the new ones.
    """
    by_class = [F.normalize(pooled) for pooled in pooled_by_class]
    rows = _distinctive(torch.stack([one.mean(0) for one in by_class]), by_class)
    typical_length = torch.cat(list(pooled_by_class)).norm(dim=1).mean()
    head.get_parameter("weight").copy_(_COSINE_SCALE * rows / typical_length.clamp(min=1e-6))
    head.get_parameter("bias").zero_()


def _distinctive(centres: Tensor, by_class: Sequence[Tensor]) -> Tensor:
    """Return a unit row for each centre, which is blind to what all classes share.

    The directions in which a class varies, as with its background, count less.
    """
    if len(by_class) < 2:  # a single class shares everything
        return centres
    whitened = _whitening(by_class)
    centre = torch.stack([one.mean(0) for one in by_class]).mean(0)
    shared, centres = F.normalize(whitened(centre[None])), whitened(centres)
    return F.normalize(whitened(centres - centres @ shared.T * shared))


def _whitening(pooled_by_class: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Return the product with the inverse root of the shrunk covariance within the classes."""
    residuals = torch.cat([pooled - pooled.mean(0) for pooled in pooled_by_class])
    _, singular, axes = torch.linalg.svd(residuals, full_matrices=False)  # images may be few
    mean_variance = (singular.square().sum() / residuals.shape[1]).clamp(min=1e-12)
    factors = (1 + singular.square() / (_SHRINKAGE * mean_variance)).rsqrt()
    return lambda rows: rows + (rows @ axes.T * (factors - 1)) @ axes


def rebalancing_proxies(
    backbone: Callable[[], Backbone], head: ProxyHead, task: Task
) -> FeatureStep:
    """Return a step that sets the proxies of all classes anew, from their whitened centres."""

    def run(classes: list[ClassFeatures]) -> None:
        by_class = [F.normalize(pooled) for _, pooled in classes]
        centres = torch.cat([cluster_centres(one, head.proxies_per_class) for one in by_class])
        proxies = _distinctive(centres, by_class)
        for own, rows in zip(head.proxies, proxies.split([*map(len, head.proxies)]), strict=True):
            own.copy_(rows)

    def flops() -> int:
        return clustering_flops(task.new_image_counts, head.proxies_per_class, head.width)

    return FeatureStep("rebalancing", backbone, run, flops, Data.NEW_AND_EXEMPLARS)


def imprinting_proxies(
    backbone: Callable[[], Backbone], head: ProxyHead, task: Task
) -> FeatureStep:
    """Return a step that sets each new class's proxies to the k-means centres of its features."""

    def run(new_classes: list[ClassFeatures]) -> None:
        *old, new = head.proxies
        centres = [cluster_centres(pooled, head.proxies_per_class) for _, pooled in new_classes]
        new.copy_(torch.cat(centres) * (torch.cat(old).norm(dim=1).mean() if old else 1))

    def flops() -> int:
        return clustering_flops(task.new_image_counts, head.proxies_per_class, head.width)

    return FeatureStep("imprinting", backbone, run, flops)


def cluster_centres(pooled: Tensor, count: int) -> Tensor:
    """Return `count` k-means centres of the normalised features, repeated if images are few."""
    points = np.unique(F.normalize(pooled).double().cpu().numpy(), axis=0)
    seed = int(torch.randint(2**31, ()))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its last centre
        centres, _ = kmeans2(points, min(count, len(points)), _ITERATIONS, minit="++", rng=seed)
    return torch.from_numpy(centres[np.arange(count) % len(centres)]).to(pooled)


def clustering_flops(image_counts: Sequence[int], count: int, width: int) -> int:
    return sum(2 * _ITERATIONS * images * min(count, images) * width for images in image_counts)
