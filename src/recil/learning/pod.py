"""Pooled-outputs distillation (Douillard et al. 2020, section 3.1)."""

import math
from collections.abc import Sequence

from torch import Tensor

from recil.learning.losses import pod_flat, pod_spatial, pool_spatially
from recil.learning.task import Task
from recil.models.backbone import Features, Output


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
