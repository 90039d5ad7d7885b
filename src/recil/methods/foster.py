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
    FeatureStep,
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
        rebalance: bool = False  # refit the teacher's and the student's heads after their phases

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        boosting: Schedule = PRACTICAL_EXPANSION
        compression: Schedule = PRACTICAL_EXPANSION
        rebalance: bool = True
        # Class weights would correct a balanced head once more, until no new class is predicted.
        boosting_beta: float = Field(default=0, ge=0, lt=1)
        compression_beta: float = Field(default=0, ge=0, lt=1)

    settings: Settings
    transient = ("previous", "new_branch", "boosted", "branch_head")

    def grow(self, task: Task) -> None:
        """Build `boosted`, the two-branch teacher, and make `network` the student.

        The student is the old backbone with a larger head.
        """
        if task.is_joint:
            self.boosted = self.network
        else:
            self.previous = deepcopy(self.network)
            self.new_branch = deepcopy(self.network.backbone)
            branches = Branches([self.previous.backbone, self.new_branch])
            head = linear_head(branches.width, task.classes, grown_from=self.previous.head)
            self.boosted = Classifier(branches, head)
            self.branch_head = linear_head(self.new_branch.width, task.classes)
        super().grow(task)

    def plan(self, task: Task) -> Plan:
        settings = self.settings
        if task.is_joint:
            training = Phase("training", settings.first, self.cross_entropy)
            return [*self.imprinting(), training, self.herding(task)]

        plan: list[Phase | FeatureStep] = []
        if settings.imprint:
            plan.append(imprinting_linear(lambda: self.network.backbone, self.imprint_all_heads))

        plan.append(Phase("boosting", settings.boosting, self.boosting))
        if settings.rebalance:
            plan.append(rebalancing(lambda: self.boosted, "rebalancing the teacher"))

        plan.append(Phase("compression", settings.compression, self.compression))
        if settings.rebalance:
            plan.append(rebalancing(lambda: self.network))

        plan.append(self.herding(task, by=lambda: self.boosted.backbone))
        return plan

    def also_evaluated(self) -> Mapping[str, Classifier]:
        return {"teacher": self.boosted}

    def imprint_all_heads(self, pooled_by_class: list[Tensor]) -> None:
        """Imprint all three heads from one pass, since their backbones are still identical."""
        point_at_means(self.network.head, pooled_by_class)
        point_at_means(self.branch_head, pooled_by_class)
        point_at_means(self.boosted.head, [pooled.repeat(1, 2) for pooled in pooled_by_class])

    def boosting(self, task: Task) -> Objective:
        """Return the objective that trains the new branch beside the frozen previous model."""
        settings = self.settings
        class_weights = self.class_weights(task, settings.boosting_beta)

        def loss(batch: Batch) -> Loss:
            previous_features, previous_logits = batch.frozen["previous"]
            new_features = self.new_branch(batch.images).pooled
            logits = self.boosted.head(torch.cat([previous_features, new_features], 1))
            old_logits = logits[:, : task.old_classes]
            distillation_loss = distillation(old_logits, previous_logits, settings.temperature)
            return {
                "classification": F.cross_entropy(logits / class_weights, batch.labels),
                "branch": F.cross_entropy(self.branch_head(new_features), batch.labels),
                "distillation": settings.distillation_weight * distillation_loss,
            }

        previous = Frozen(self.previous, lambda output: [output.pooled, output.logits])
        trained = nn.ModuleList([self.boosted, self.branch_head])
        return Objective(trained, loss, frozen={"previous": previous}, head=self.boosted.head)

    def compression(self, task: Task) -> Objective:
        """Return the objective that distils the two-branch teacher into the student."""
        temperature = self.settings.temperature
        class_weights = self.class_weights(task, self.settings.compression_beta)

        def loss(batch: Batch) -> Loss:
            logits = self.network(batch.images).logits
            (teacher_logits,) = batch.frozen["teacher"]
            distillation_loss = distillation(logits, teacher_logits, temperature, class_weights)
            return {"distillation": distillation_loss}

        teacher = Frozen(self.boosted, lambda output: [output.logits], Lifetime.PHASE)
        return Objective(self.network, loss, frozen={"teacher": teacher})

    def class_weights(self, task: Task, beta: float) -> Tensor:
        """Return a weight for each class, which is higher if it has few training images."""
        image_counts: list[float] = [self.budget.quota(task.old_classes)] * task.old_classes
        if self.settings.count_new_images:
            image_counts += task.new_image_counts
        else:
            image_counts += [math.inf] * task.new_classes
        return balancing_weights(image_counts, beta).to(self.branch_head.weight)
