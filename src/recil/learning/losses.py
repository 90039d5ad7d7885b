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
    """PODNet's classification loss, as its authors' code and PyCIL compute it.

    With u = logits − their maximum, it is −u[label] + log(1 + Σ exp u[others]). The margin
    lowers the true class's logit first.
    """
    is_true = F.one_hot(labels, logits.shape[1]).bool()
    logits = logits - margin * is_true
    shifted = logits - logits.max(1, keepdim=True).values
    true = shifted.gather(1, labels[:, None]).squeeze(1)
    return (shifted.masked_fill(is_true, 0).logsumexp(1) - true).mean()


def pool_spatially(feature_map: Tensor) -> Tensor:
    """A map's squares, summed along its width and along its height, as one unit vector."""
    squares = feature_map.float().square()
    return F.normalize(torch.cat([squares.sum(3).flatten(1), squares.sum(2).flatten(1)], 1))


def pod_spatial(maps: Sequence[Tensor], pooled_targets: Sequence[Tensor]) -> Tensor:
    """The distance of each stage's pooled map from the teacher's, averaged over the stages."""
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
    """Cross-entropy to the teacher's softened answer. As in PyCIL, it is not scaled by T²."""
    softened = teacher_logits.float() / temperature
    if class_weights is not None:
        softened = softened + class_weights.log()
    return F.cross_entropy(logits.float() / temperature, softened.softmax(1))


def balancing_weights(image_counts: Sequence[float], beta: float) -> Tensor:
    """The inverse of each class's effective number of images (Cui et al. 2019), with mean 1."""
    weights = torch.tensor([(1 - beta) / (1 - beta**count) for count in image_counts])
    return weights / weights.mean()


def pod_targets(teacher: Features) -> list[Tensor]:
    """All that `pod_losses` needs of the teacher's features."""
    return [teacher.pooled, *map(pool_spatially, teacher.maps)]


def pod_losses(
    student: Output,
    targets: Sequence[Tensor],
    task: Task,
    spatial_weight: float,
    flat_weight: float,
) -> dict[str, Tensor]:
    """Both terms, weighted more as the new classes become a smaller share of all."""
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
    """Cross-entropy on all classes, plus distillation on those that the teacher knows."""

    def loss(batch: Batch) -> Loss:
        logits = student(batch.images).logits
        (target,) = batch.frozen["teacher"]
        kept = distillation(logits[:, : target.shape[1]], target, temperature)
        return {
            "classification": label_weight * F.cross_entropy(logits, batch.labels),
            "distillation": teacher_weight * kept,
        }

    return Objective(student, loss, {"teacher": Frozen(teacher, lambda output: [output.logits])})
