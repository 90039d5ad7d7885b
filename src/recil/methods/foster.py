"""FOSTER (Wang et al., ECCV 2022): boost the model with a second branch, then compress it again."""

import math
from collections.abc import Mapping
from copy import deepcopy

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from recil.learning import (
    PRACTICAL_EXPANSION,
    PRACTICAL_FIRST_TASK,
    Batch,
    Branches,
    Classifier,
    Frozen,
    Lifetime,
    LinearHeadMethod,
    Loss,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    balancing_weights,
    distillation,
    imprinting_linear,
    linear_head,
    point_at_means,
    rebalancing,
)


class Foster(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/foster.py and exps/foster.json
        first: Schedule = Schedule(epochs=200)
        boosting: Schedule = Schedule(epochs=170)
        compression: Schedule = Schedule(epochs=130, weight_decay=0)
        boosting_beta: float = Field(default=0.96, ge=0, lt=1)
        compression_beta: float = Field(default=0.97, ge=0, lt=1)
        distillation_weight: NonNegativeFloat = 1
        temperature: PositiveFloat = 2
        # The original code sums the images' indices instead, which acts as an infinite count.
        count_new_images: bool = True
        rebalance: bool = False  # imprint the teacher's and the student's heads after their phases

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        boosting: Schedule = PRACTICAL_EXPANSION
        compression: Schedule = PRACTICAL_EXPANSION
        rebalance: bool = True
        # Class weights would correct a balanced head once more, until no new class is answered.
        boosting_beta: float = Field(default=0, ge=0, lt=1)
        compression_beta: float = Field(default=0, ge=0, lt=1)

    settings: Settings

    def grow(self, task: Task) -> None:
        """Build the two-branch teacher, and make `network` the student.

        The student is the old backbone with a larger head.
        """
        if task.is_joint:
            self.boosted = self.network
        else:
            self.previous = deepcopy(self.network)
            self.new_branch = deepcopy(self.network.backbone)
            both = Branches([self.previous.backbone, self.new_branch])
            self.boosted = Classifier(
                both, linear_head(both.width, task.classes, self.previous.head)
            )
            self.branch_head = linear_head(self.new_branch.width, task.classes)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        if task.is_joint:
            training = Phase("training", self.settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]
        imprinting = imprinting_linear(lambda: self.network.backbone, self.imprint_all_heads)
        of_teacher = rebalancing(lambda: self.boosted, "rebalancing the teacher")
        return [
            *([imprinting] if self.settings.imprint else []),
            Phase("boosting", self.settings.boosting, self.boosting),
            *([of_teacher] if self.settings.rebalance else []),
            Phase("compression", self.settings.compression, self.compression),
            *([rebalancing(lambda: self.network)] if self.settings.rebalance else []),
            self.herding(task, by=lambda: self.boosted.backbone),
        ]

    def imprint_all_heads(self, pooled_by_class: list[Tensor]) -> None:
        """Imprint all three heads from one pass, since their backbones are still identical."""
        point_at_means(self.network.head, pooled_by_class)
        point_at_means(self.branch_head, pooled_by_class)
        point_at_means(self.boosted.head, [pooled.repeat(1, 2) for pooled in pooled_by_class])

    def also_evaluated(self) -> Mapping[str, Classifier]:
        return {"teacher": self.boosted}

    def boosting(self, task: Task) -> Objective:
        settings = self.settings
        weights = self.class_weights(task, settings.boosting_beta)

        def loss(batch: Batch) -> Loss:
            old, old_logits = batch.frozen["previous"]
            new = self.new_branch(batch.images).pooled
            logits = self.boosted.head(torch.cat([old, new], 1))
            kd_loss = distillation(logits[:, : task.old_classes], old_logits, settings.temperature)
            return {
                "classification": F.cross_entropy(logits / weights, batch.labels),
                "branch": F.cross_entropy(self.branch_head(new), batch.labels),
                "distillation": settings.distillation_weight * kd_loss,
            }

        previous = Frozen(self.previous, lambda output: [output.pooled, output.logits])
        trained = nn.ModuleList([self.boosted, self.branch_head])
        return Objective(trained, loss, {"previous": previous}, head=self.boosted.head)

    def compression(self, task: Task) -> Objective:
        weights = self.class_weights(task, self.settings.compression_beta)

        def loss(batch: Batch) -> Loss:
            logits, (target,) = self.network(batch.images).logits, batch.frozen["teacher"]
            kd_loss = distillation(logits, target, self.settings.temperature, weights)
            return {"distillation": kd_loss}

        teacher = Frozen(self.boosted, lambda output: [output.logits], Lifetime.PHASE)
        return Objective(self.network, loss, {"teacher": teacher})

    def class_weights(self, task: Task, beta: float) -> Tensor:
        old = [self.budget.quota(task.old_classes)] * task.old_classes
        new = [n if self.settings.count_new_images else math.inf for n in task.new_image_counts]
        return balancing_weights([*old, *new], beta).to(next(self.branch_head.parameters()))
