"""Learning the labels while keeping the old model's answers."""

import torch.nn.functional as F

from recil.learning.losses import distillation
from recil.learning.plan import Batch, Frozen, Loss, Objective
from recil.models.backbone import Classifier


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
