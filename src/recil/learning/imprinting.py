"""Sets a head's weights from the classes' features, without gradients.

Imprinting does so before training, in place of a random start: a random head's first gradients are
large and meaningless, and spoil pretrained features. Rebalancing does so for all classes after
training, which removes the head's bias towards the new classes.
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

_KMEANS_ITERATIONS = 20
# The logit of a feature of typical length that points exactly at a class's mean.
_IMPRINTED_SCALE = 10
_REBALANCED_SCALE = 20  # the same for a rebalanced head, whose cosines reach about a half
_SHRINKAGE = 5  # how many times its mean variance is added to the diagonal of a covariance


def imprinting_linear(
    backbone: Callable[[], Backbone], fit: Callable[[list[Tensor]], None]
) -> FeatureStep:
    """Return a step that calls `fit` with the features of each class that the task trains on.

    Args:
        backbone: Returns the backbone that computes the features, when the step starts.
        fit: Sets the head, as `point_at_means` does. It gets one tensor (images × width) per class:
            first the old classes' exemplars, if any are kept, and then the new classes' images.
    """

    def run(classes: list[ClassFeatures]) -> None:
        fit([pooled for _, pooled in classes])

    return FeatureStep("imprinting", backbone, run, data=Data.NEW_AND_EXEMPLARS)


def point_at_means(head: nn.Module, pooled_by_class: Sequence[Tensor]) -> None:
    """Set a linear head's last rows to the directions of the centred class means.

    Args:
        head: A linear layer, which is changed in place. Call this without gradients, as in a step.
        pooled_by_class: The features (images × width) of each of the head's last classes. With
            fewer than two classes, the head is left as it is.
    """
    if len(pooled_by_class) < 2:  # a single mean is the centre, and has no direction
        return
    means = _class_means(pooled_by_class)
    centre = means.mean(0)
    typical_length = _mean_length(torch.cat(list(pooled_by_class)) - centre)
    rows = _IMPRINTED_SCALE * F.normalize(means - centre) / typical_length
    head.get_parameter("weight")[-len(rows) :] = rows
    head.get_parameter("bias")[-len(rows) :] = -rows @ centre


def rebalance_linear(head: nn.Module, pooled_by_class: Sequence[Tensor]) -> None:
    """Fit all rows of a linear head, so that its prediction depends only on a feature's direction.

    Training makes the exemplars' features up to twice as long as those of unseen photos. A head
    fitted to those lengths would score the old classes too low, and predict the new ones.
    """
    unit_by_class = [F.normalize(pooled) for pooled in pooled_by_class]
    rows = _discriminative_directions(_class_means(unit_by_class), unit_by_class)
    typical_length = _mean_length(torch.cat(list(pooled_by_class)))
    head.get_parameter("weight").copy_(_REBALANCED_SCALE * rows / typical_length)
    head.get_parameter("bias").zero_()


def imprinting_proxies(
    backbone: Callable[[], Backbone], head: ProxyHead, task: Task
) -> FeatureStep:
    """Return a step that sets each new class's proxies to the k-means centres of its features.

    Args:
        backbone: Returns the backbone that computes the features, when the step starts.
        head: The head whose last `add_classes` added the new classes.
        task: The current task.
    """

    def run(new_classes: list[ClassFeatures]) -> None:
        *old_proxies, new_proxies = head.proxies
        centres = [cluster_centres(pooled, head.proxies_per_class) for _, pooled in new_classes]
        length = torch.cat(old_proxies).norm(dim=1).mean() if old_proxies else 1
        new_proxies.copy_(torch.cat(centres) * length)

    return FeatureStep("imprinting", backbone, run, flops=lambda: _clustering_flops(head, task))


def rebalancing_proxies(
    backbone: Callable[[], Backbone], head: ProxyHead, task: Task
) -> FeatureStep:
    """Return a step that resets the proxies of all classes, to their whitened k-means centres.

    Args:
        backbone: Returns the backbone that computes the features, when the step starts.
        head: The head to change. Its old classes are fitted to their exemplars.
        task: The current task.
    """

    def run(classes: list[ClassFeatures]) -> None:
        unit_by_class = [F.normalize(pooled) for _, pooled in classes]
        centres = [cluster_centres(features, head.proxies_per_class) for features in unit_by_class]
        directions = _discriminative_directions(torch.cat(centres), unit_by_class)

        rows_by_task = directions.split([len(proxies) for proxies in head.proxies])
        for proxies, rows in zip(head.proxies, rows_by_task, strict=True):
            proxies.copy_(rows)

    return FeatureStep(
        "rebalancing",
        backbone,
        run,
        flops=lambda: _clustering_flops(head, task),
        data=Data.NEW_AND_EXEMPLARS,
    )


def cluster_centres(pooled: Tensor, count: int) -> Tensor:
    """Return `count` k-means centres of the normalised features, repeated if images are few."""
    points = np.unique(F.normalize(pooled).double().cpu().numpy(), axis=0)
    clusters = min(count, len(points))
    seed = int(torch.randint(2**31, ()))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its last centre
        centres, _ = kmeans2(points, clusters, iter=_KMEANS_ITERATIONS, minit="++", rng=seed)
    repeated = centres[np.arange(count) % len(centres)]
    return torch.from_numpy(repeated).to(pooled)


def _clustering_flops(head: ProxyHead, task: Task) -> int:
    distances = sum(
        images * min(head.proxies_per_class, images) for images in task.new_image_counts
    )
    return 2 * _KMEANS_ITERATIONS * distances * head.width


def _discriminative_directions(centres: Tensor, pooled_by_class: Sequence[Tensor]) -> Tensor:
    """Return a unit weight row for each centre, orthogonal to the mean of all classes.

    The directions in which a class varies, as with its background, count less.
    """
    if len(pooled_by_class) < 2:  # the mean of all classes would be the centre itself
        return centres
    whiten = _whitening(pooled_by_class)
    overall_mean = _class_means(pooled_by_class).mean(0)
    shared_direction = F.normalize(whiten(overall_mean[None]))

    whitened = whiten(centres)
    without_shared = whitened - whitened @ shared_direction.T * shared_direction
    # Whiten a second time, since the rows are applied to features that are not whitened.
    return F.normalize(whiten(without_shared))


def _whitening(pooled_by_class: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Return a function that whitens rows by the shrunk within-class covariance, up to a factor."""
    residuals = torch.cat([pooled - pooled.mean(0) for pooled in pooled_by_class])
    # With few images, this is much smaller than a decomposition of the covariance.
    _, singular_values, axes = torch.linalg.svd(residuals, full_matrices=False)
    variances = singular_values.square()
    mean_variance = (variances.sum() / residuals.shape[1]).clamp(min=1e-12)
    factors = (1 + variances / (_SHRINKAGE * mean_variance)).rsqrt()

    def whiten(rows: Tensor) -> Tensor:
        return rows + (rows @ axes.T * (factors - 1)) @ axes

    return whiten


def _class_means(pooled_by_class: Sequence[Tensor]) -> Tensor:
    return torch.stack([pooled.mean(0) for pooled in pooled_by_class])


def _mean_length(rows: Tensor) -> Tensor:
    return rows.norm(dim=1).mean().clamp(min=1e-6)
