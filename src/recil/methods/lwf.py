"""LwF, Learning without Forgetting (Li and Hoiem, ECCV 2016): distil the old model on new images.

As in PyCIL, one growing head stands for the paper's head per task, and there is no warm-up phase.
"""

from copy import deepcopy

import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from recil.learning import (
    PRACTICAL_FIRST_TASK,
    PRACTICAL_LATER_TASK,
    Batch,
    Frozen,
    Loss,
    NewClassesOnly,
    Objective,
    Schedule,
    Task,
    distillation,
)
from recil.methods.finetune import Finetune


class LwF(Finetune):
    class Settings(Finetune.Settings):  # PyCIL, models/lwf.py
        first: Schedule = Schedule(epochs=200, milestones=(60, 120, 160))
        later: Schedule = Schedule(epochs=250, milestones=(60, 120, 180, 220), weight_decay=2e-4)
        distillation_weight: NonNegativeFloat = 3
        temperature: PositiveFloat = 2

    class Practical(Settings):
        frozen_stages: NonNegativeInt = 2
        imprint: bool = True
        first: Schedule = PRACTICAL_FIRST_TASK
        later: Schedule = PRACTICAL_LATER_TASK

    settings: Settings
    transient = ("teacher",)

    def grow(self, task: Task) -> None:
        self.teacher = deepcopy(self.network)
        super().grow(task)

    def objective(self, task: Task) -> Objective:
        if task.is_joint:
            return self.cross_entropy(task)
        settings = self.settings
        new_only = None if settings.all_logits else NewClassesOnly(task)

        def loss(batch: Batch) -> Loss:
            logits = self.network(batch.images).logits
            (teacher_logits,) = batch.frozen["teacher"]
            old_logits = logits[:, : task.old_classes]
            distillation_loss = distillation(old_logits, teacher_logits, settings.temperature)
            compared = new_only(logits) if new_only else logits
            return {
                "classification": F.cross_entropy(compared, batch.labels),
                "distillation": settings.distillation_weight * distillation_loss,
            }

        teacher = Frozen(self.teacher, lambda output: [output.logits])
        return Objective(self.network, loss, frozen={"teacher": teacher}, head=new_only)
