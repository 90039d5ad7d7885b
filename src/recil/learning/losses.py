"""Losses that methods share. Each is a scalar, the mean over the batch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recil.learning.plan import Batch, Frozen, Loss, Objective
from recil.learning.task import Task
from recil.models.backbone import Classifier, Features, Output


class NewClassesOnly(nn.Module):
    """Sets the old classes' logits to −∞, so that a loss compares the new classes alone.

    Give it as the objective's `head` too, and the training accuracy does the same. With one new
    class the cross-entropy is zero, so such a task teaches nothing.

    Args:
        task: The current task.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.old_classes = task.old_classes

    def forward(self, logits: Tensor) -> Tensor:
        return F.pad(logits[:, self.old_classes :], (self.old_classes, 0), value=-math.inf)


def classifying_new(network: Classifier, task: Task) -> Objective:
    """Return the objective that trains all of `network` by cross-entropy on the new classes."""
    new_only = NewClassesOnly(task)

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(new_only(network(batch.images).logits), batch.labels)

    return Objective(network, loss, head=new_only)


def distillation(
    logits: Tensor, teacher_logits: Tensor, temperature: float, class_weights: Tensor | None = None
) -> Tensor:
    """Return the cross-entropy to the teacher's softened probabilities.

    As in PyCIL, it is not scaled by the squared temperature.

    Args:
        logits: The student's logits for the teacher's classes, batch × classes.
        teacher_logits: The teacher's logits, batch × classes.
        temperature: Divides both logits. Higher is softer.
        class_weights: A factor for each class on the teacher's probabilities, which are then
            normalised again.
    """
    softened = teacher_logits.float() / temperature
    if class_weights is not None:
        softened = softened + class_weights.log()
    return F.cross_entropy(logits.float() / temperature, softened.softmax(1))


def distilling(
    student: Classifier,
    teacher: Classifier,
    temperature: float,
    label_weight: float = 1,
    teacher_weight: float = 1,
) -> Objective:
    """Return an objective of cross-entropy on all classes plus distillation on the teacher's.

    Args:
        student: The network to train.
        teacher: A frozen network, whose classes are the student's first ones.
        temperature: As in `distillation`.
        label_weight: The factor on the cross-entropy, which is logged as `classification`.
        teacher_weight: The factor on the distillation loss, which is logged as `distillation`.
    """

    def loss(batch: Batch) -> Loss:
        logits = student(batch.images).logits
        (teacher_logits,) = batch.frozen["teacher"]
        old_logits = logits[:, : teacher_logits.shape[1]]
        distillation_loss = distillation(old_logits, teacher_logits, temperature)
        return {
            "classification": label_weight * F.cross_entropy(logits, batch.labels),
            "distillation": teacher_weight * distillation_loss,
        }

    frozen_teacher = Frozen(teacher, lambda output: [output.logits])
    return Objective(student, loss, frozen={"teacher": frozen_teacher})


def balancing_weights(image_counts: Sequence[float], beta: float) -> Tensor:
    """Return one weight per class, with mean 1, for a class-balanced loss (Cui et al. 2019).

    Each is inversely proportional to the class's effective number of images.

    Args:
        image_counts: The number of training images of each class, which may be `math.inf`.
        beta: From 0, for equal weights, to just below 1, for weights inverse to the counts.
    """
    weights = torch.tensor([(1 - beta) / (1 - beta**count) for count in image_counts])
    return weights / weights.mean()


def nca(logits: Tensor, labels: Tensor, margin: Tensor | float = 0) -> Tensor:
    """Return PODNet's classification loss (NCA), as its authors' code and PyCIL compute it.

    With u = logits − their maximum, it is −u[label] + log(1 + Σ exp u[others]).

    Args:
        logits: batch × classes.
        labels: Each image's label.
        margin: A scalar that is first subtracted from the true class's logit.
    """
    is_true_class = F.one_hot(labels, logits.shape[1]).bool()
    logits = logits - margin * is_true_class
    shifted = logits - logits.max(1, keepdim=True).values
    true_logits = shifted.gather(1, labels[:, None]).squeeze(1)
    log_denominators = shifted.masked_fill(is_true_class, 0).logsumexp(1)
    return (log_denominators - true_logits).mean()


def pod_targets(teacher: Features) -> list[Tensor]:
    """Reduce a teacher's features to the targets of `pod_losses`. Use it as `Frozen.reduce`.

    Returns:
        The pooled features (batch × width), followed by each feature map's sums along its rows and
        columns, as unit vectors.
    """
    pooled_maps = [pool_spatially(feature_map) for feature_map in teacher.maps]
    return [teacher.pooled, *pooled_maps]


def pod_losses(
    student: Output,
    targets: Sequence[Tensor],
    task: Task,
    spatial_weight: float,
    flat_weight: float,
) -> dict[str, Tensor]:
    """Return PODNet's two distillation losses, as `pod_spatial` and `pod_flat`.

    Args:
        student: The trained network's output for a batch.
        targets: What `pod_targets` returned for the same batch.
        task: Both losses are multiplied by √(all classes / new classes).
        spatial_weight: The factor on the distance between the pooled feature maps.
        flat_weight: The factor on the cosine distance between the feature vectors.
    """
    teacher_pooled, *teacher_maps = targets
    spatial = pod_spatial(student.maps, teacher_maps)
    flat = pod_flat(student.pooled, teacher_pooled)
    factor = math.sqrt(task.classes / task.new_classes)
    return {
        "pod_spatial": factor * (spatial_weight * spatial),
        "pod_flat": factor * (flat_weight * flat),
    }


def pod_spatial(maps: Sequence[Tensor], pooled_targets: Sequence[Tensor]) -> Tensor:
    """Return the distance of each stage's pooled map from the teacher's, averaged over stages."""
    distances = [
        (pool_spatially(feature_map) - target).norm(dim=1).mean()
        for feature_map, target in zip(maps, pooled_targets, strict=True)
    ]
    return torch.stack(distances).mean()


def pod_flat(pooled: Tensor, target: Tensor) -> Tensor:
    """Return the cosine distance of the student's feature vectors from the teacher's."""
    return (1 - F.cosine_similarity(pooled.float(), target.float())).mean()


def pool_spatially(feature_map: Tensor) -> Tensor:
    """Sum a squared feature map along its width and along its height, into one unit vector."""
    squares = feature_map.float().square()
    row_sums = squares.sum(3).flatten(1)
    column_sums = squares.sum(2).flatten(1)
    return F.normalize(torch.cat([row_sums, column_sums], 1))
