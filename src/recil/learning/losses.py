"""Losses that methods share. Each is a mean over the batch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from recil.learning.plan import Batch, Frozen, Loss, Objective
from recil.learning.task import Task
from recil.models.backbone import Classifier, Features, Output


def nca(logits: Tensor, labels: Tensor, margin: Tensor | float = 0) -> Tensor:
    """Return PODNet's classification loss (NCA), as its authors' code and PyCIL compute it.

    With u = logits − their maximum, it is −u[label] + log(1 + Σ exp u[others]). The margin is first
    subtracted from the true class's logit.
    """
    is_true = F.one_hot(labels, logits.shape[1]).bool()
    logits = logits - margin * is_true
    shifted = logits - logits.max(1, keepdim=True).values
    true = shifted.gather(1, labels[:, None]).squeeze(1)
    return (shifted.masked_fill(is_true, 0).logsumexp(1) - true).mean()


def pool_spatially(feature_map: Tensor) -> Tensor:
    """Sum a squared feature map along its width and along its height, into one unit vector."""
    squares = feature_map.float().square()
    return F.normalize(torch.cat([squares.sum(3).flatten(1), squares.sum(2).flatten(1)], 1))


def pod_spatial(maps: Sequence[Tensor], pooled_targets: Sequence[Tensor]) -> Tensor:
    """Return the distance of each stage's pooled map from the teacher's, averaged over stages."""
    distances = [
        (pool_spatially(feature_map) - target).norm(dim=1).mean()
        for feature_map, target in zip(maps, pooled_targets, strict=True)
    ]
    return torch.stack(distances).mean()


def pod_flat(pooled: Tensor, target: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(pooled.float(), target.float())).mean()


def distillation(
    logits: Tensor, teacher_logits: Tensor, temperature: float, class_weights: Tensor | None = None
) -> Tensor:
    """Return the cross-entropy to the teacher's softened probabilities.

    As in PyCIL, it is not scaled by T². `class_weights` reweights the teacher's probabilities.
    """
    softened = teacher_logits.float() / temperature
    if class_weights is not None:
        softened = softened + class_weights.log()
    return F.cross_entropy(logits.float() / temperature, softened.softmax(1))


def balancing_weights(image_counts: Sequence[float], beta: float) -> Tensor:
    """Return class weights with mean 1, for a class-balanced loss (Cui et al. 2019).

    Each is inversely proportional to the class's effective number of images.
    """
    weights = torch.tensor([(1 - beta) / (1 - beta**count) for count in image_counts])
    return weights / weights.mean()


def pod_targets(teacher: Features) -> list[Tensor]:
    """Reduce the teacher's features to the targets that `pod_losses` needs."""
    return [teacher.pooled, *map(pool_spatially, teacher.maps)]


def pod_losses(
    student: Output,
    targets: Sequence[Tensor],
    task: Task,
    spatial_weight: float,
    flat_weight: float,
) -> dict[str, Tensor]:
    """Return PODNet's spatial and flat distillation losses, by name.

    Both weigh more as the new classes become a smaller share of all classes.
    """
    spatial = pod_spatial(student.maps, targets[1:])
    flat = pod_flat(student.pooled, targets[0])
    factor = math.sqrt(task.classes / task.new_classes)
    return {
        "pod_spatial": factor * (spatial_weight * spatial),
        "pod_flat": factor * (flat_weight * flat),
    }


def distilling(
    student: Classifier,
    teacher: Classifier,
    temperature: float,
    label_weight: float = 1,
    teacher_weight: float = 1,
) -> Objective:
    """Return an objective of cross-entropy on all classes plus distillation on the teacher's."""

    def loss(batch: Batch) -> Loss:
        logits = student(batch.images).logits
        (target,) = batch.frozen["teacher"]
        distilled = distillation(logits[:, : target.shape[1]], target, temperature)
        return {
            "classification": label_weight * F.cross_entropy(logits, batch.labels),
            "distillation": teacher_weight * distilled,
        }

    return Objective(student, loss, {"teacher": Frozen(teacher, lambda output: [output.logits])})
