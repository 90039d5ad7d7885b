"""BiC (Wu et al., CVPR 2019): distil the old model, then correct the new classes' logits.

As in the authors' code, only the latest task's classes are corrected, and the next task distils the
corrected model. PyCIL keeps a correction for every task.
"""

from copy import deepcopy
from statistics import fmean

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    Backbone,
    Batch,
    Classifier,
    Data,
    Frozen,
    Lifetime,
    LinearHeadMethod,
    Loss,
    Objective,
    Phase,
    Plan,
    Schedule,
    Task,
    classifying,
    distilling,
    linear_head,
)


class BiasCorrection(nn.Module):
    """Maps the logits of the classes from `first_label` on to scale · logit + shift."""

    def __init__(self, first_label: int) -> None:
        super().__init__()
        self.first_label = first_label
        self.scale = nn.Parameter(torch.ones(()))
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, logits: Tensor) -> Tensor:
        corrected = self.scale * logits[:, self.first_label :] + self.shift
        return torch.cat([logits[:, : self.first_label], corrected], 1)


class BiC(LinearHeadMethod):
    class Settings(LinearHeadMethod.Settings):  # PyCIL, models/bic.py
        first: Schedule = Schedule(epochs=170, milestones=(60, 100, 140), weight_decay=2e-4)
        later: Schedule = first
        correction: Schedule = Schedule(epochs=170, milestones=(60, 100, 140), weight_decay=0)
        temperature: PositiveFloat = 2
        held_out_share: float = Field(default=0.1, gt=0, le=0.5)  # of a class's exemplars
        shift_penalty: NonNegativeFloat = 0.1  # the authors'

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK
        # Under `practical`, 60 steps. Two parameters need a far higher rate than a network.
        correction: Schedule = Schedule(
            epochs=10, least_steps=600, optimiser="adam", lr=0.1, weight_decay=0
        )

    settings: Settings
    transient = ("teacher",)

    def build(self, backbone: Backbone) -> Classifier:
        self.learner = super().build(backbone)  # the network without its correction
        return super().build(backbone)

    def grow(self, task: Task) -> None:
        self.teacher = deepcopy(self.network)
        width = self.network.backbone.width
        self.learner.head = linear_head(width, task.classes, grown_from=self.learner.head)
        self.correction = BiasCorrection(task.old_classes)
        self.network.head = nn.Sequential(self.learner.head, self.correction)

    def plan(self, task: Task) -> Plan:
        settings = self.settings
        if task.is_joint:
            training = Phase("training", settings.first, self.objective)
            return [*self.imprinting(self.learner), training, self.herding(task)]

        quota = self.budget.quota(task.old_classes)
        exemplars = fmean(min(count, quota) for count in task.image_counts[: task.old_classes])
        per_class = max(1, int(settings.held_out_share * exemplars))
        trained, held_out = Data.NEW_AND_EXEMPLARS.split(per_class)
        return [
            *self.imprinting(self.learner),
            Phase("training", settings.later, self.objective, trained),
            Phase("bias correction", settings.correction, self.bias_correction, held_out),
            self.herding(task),
        ]

    def objective(self, task: Task) -> Objective:
        if task.is_joint:
            return classifying(self.learner)
        old_share = task.old_classes / task.classes
        return distilling(
            self.learner,
            self.teacher,
            self.settings.temperature,
            label_weight=1 - old_share,
            teacher_weight=old_share,
        )

    def bias_correction(self, task: Task) -> Objective:
        """Return the objective that fits the correction, with all else frozen."""

        def loss(batch: Batch) -> Loss:
            (logits,) = batch.frozen["uncorrected"]
            return {
                "classification": F.cross_entropy(self.correction(logits.float()), batch.labels),
                "shift": self.settings.shift_penalty / 2 * self.correction.shift.square(),
            }

        uncorrected = Frozen(self.learner, lambda output: [output.logits], Lifetime.PHASE)
        return Objective(self.correction, loss, {"uncorrected": uncorrected}, head=self.correction)
